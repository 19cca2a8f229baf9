//! Carries out each command once, answers it, and notes both in the audit.

use std::{collections::BTreeSet, time::Duration};

use keylane_model::wire::{Command, Request, Selection};

use super::{
    approvals, dead_letters, events, groups, ids, keys, limits, pauses, replay::Replies,
    reply::answer, reruns,
};
use crate::{audit::AuditFact, decider::Decider, dedupe::ids::DedupeFact};

/// `lost` are the segments of ids that the broker no longer has.
pub fn handle_request(
    decider: &mut Decider,
    replays: &mut Replies,
    lost: &BTreeSet<u64>,
    token: u64,
    Request { command, author, run }: Request,
) {
    if decider.state().dedupe().is_handled(token, decider.now) {
        return;
    }
    decider.record(DedupeFact::Handled { nonce: token });
    let author = author.bounded();
    if !matches!(&command, Command::Replay(filter) if filter.dry_run) {
        let (control, target) = (command.name().into(), command.target());
        decider.record(AuditFact::Given { token, run, author: author.clone(), control, target });
    }
    let reply = match command {
        Command::Pause(target) => pauses::pause(decider, target.selection(), author, None),
        Command::PauseFor { target, millis } => {
            pauses::pause(decider, target.selection(), author, Some(Duration::from_millis(millis)))
        }
        Command::Resume(target) => pauses::resume(decider, target.selection()),
        Command::Forget { key } => keys::forget(decider, &key),
        Command::ForgetLostIds {} => ids::forget_lost(decider, lost),
        Command::Cancel { id } => events::cancel(decider, &id, &Selection::default()),
        Command::CancelSelected { id: Some(id), selection, .. } => {
            events::cancel(decider, &id, &selection)
        }
        Command::CancelSelected { id: None, selection, before } => {
            events::cancel_selected(decider, selection, before)
        }
        Command::Retry { key } => events::retry(decider, &key),
        Command::RetrySelected { selection, before } => {
            events::retry_selected(decider, selection, before)
        }
        Command::Unlock { key, settlement } => events::unlock(decider, &key, settlement),
        Command::Replay(filter) => return replays.replay(decider, token, filter),
        Command::Rerun(rerun) => return reruns::ask(decider, token, rerun),
        Command::Approve(event) => approvals::approve(decider, &event, author),
        Command::Reject(event) => approvals::reject(decider, &event, author),
        Command::Drop(filter) => dead_letters::discard(decider, filter),
        Command::ResetLimit { name } => limits::reset(decider, &name),
        Command::Group { group, command } => groups::command(decider, &group, command),
    };
    answer(decider, token, reply);
}
