//! Carries out each command once, and answers it.

use std::collections::BTreeSet;

use keylane_model::wire::Command;

use super::{dead_letters, events, groups, ids, keys, limits, replay::Replies};
use crate::{decider::Decider, dedupe::ids::DedupeFact, effect::Effect};

/// `lost` are the segments of ids that the broker no longer has.
pub fn handle_command(
    decider: &mut Decider,
    replays: &mut Replies,
    lost: &BTreeSet<u64>,
    token: u64,
    command: Command,
) {
    if decider.state().dedupe().is_handled(token, decider.now) {
        return;
    }
    decider.record(DedupeFact::Handled { nonce: token });
    let reply = match command {
        Command::Pause(target) => keys::pause(decider, target, true),
        Command::Resume(target) => keys::pause(decider, target, false),
        Command::Forget { key } => keys::forget(decider, &key),
        Command::ForgetLostIds {} => ids::forget_lost(decider, lost),
        Command::Cancel { id } => events::cancel(decider, &id),
        Command::Retry { key } => events::retry(decider, &key),
        Command::Unlock { key, settlement } => events::unlock(decider, &key, settlement),
        Command::Replay(filter) => return replays.replay(decider, token, filter),
        Command::Drop(filter) => dead_letters::discard(decider, filter),
        Command::ResetLimit { name } => limits::reset(decider, &name),
        Command::Group { group, command } => groups::command(decider, &group, command),
    };
    decider.emit([Effect::Reply { token, reply }]);
}
