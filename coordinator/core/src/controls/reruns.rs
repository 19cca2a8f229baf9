//! `replay`, of events in KEPT. A request waits in the state until the coordinator has read them,
//! and leaves in the commit that admits them, so a takeover neither loses nor repeats it.

use keylane_model::{
    Digest, OutcomeKind,
    codec::json::Json,
    view::Reply,
    wire::{
        RERUN_EVENTS, Rerun,
        replay::{ReplayCounts, Standing},
    },
};

use super::reply::{answer, refused};
use crate::{
    decider::Decider,
    outcomes::{
        dead_letters::DeadLetterFact,
        keeping::{Ended, KeepFact},
    },
    replays::{replayer, standing},
};

const MOST_ASKED: usize = 8;
/// How many of the events that it left alone a reply names, so that it fits in one message.
const LETTERS_NAMED: usize = 16;

pub fn ask(decider: &mut Decider, token: u64, rerun: Rerun) {
    let refusal = if !(1..=RERUN_EVENTS).contains(&rerun.events.len()) {
        format!("one step of a replay takes 1 to {RERUN_EVENTS} events")
    } else if decider.state().keeping().asked().len() >= MOST_ASKED {
        "too many replays are under way; try again once they have ended".into()
    } else if decider.state().is_full() {
        "too many events wait; replay the rest once some have ended".into()
    } else {
        return decider.record(KeepFact::Asked { token, rerun: Json(rerun) });
    };
    answer(decider, token, refused(refusal));
}

/// `read` holds the first few events that were asked for, each `None` if KEPT no longer has it whole.
pub fn admit(decider: &mut Decider, token: u64, read: Result<Vec<Option<Ended>>, String>) {
    for ended in read.iter().flatten().flatten() {
        decider.release(ended.record.objects());
    }
    let first = decider.state().keeping().asked().next().filter(|(own, _)| *own == token);
    let Some(force) = first.map(|(_, rerun)| rerun.force) else { return };
    decider.record(KeepFact::Answered);
    let events = match read {
        Ok(events) => events,
        Err(why) => return answer(decider, token, refused(why)),
    };
    let (mut counts, mut letters) = (ReplayCounts { kept: true, ..Default::default() }, Vec::new());
    for ended in events {
        let Some(ended) = ended else {
            counts.add(Standing::Lost, force);
            continue;
        };
        let view = standing::of_kept(decider.state(), &ended);
        counts.add(view.standing, force);
        if view.standing.runs(force) {
            run_again(decider, ended, force);
        } else if letters.len() < LETTERS_NAMED {
            letters.push(view);
        }
    }
    answer(decider, token, Reply { letters, ..Reply::default() }.with_counts(counts));
}

fn run_again(decider: &mut Decider, ended: Ended, force: bool) {
    let Ended { seq, route, outcome, mut record, .. } = ended;
    let (state, now) = (decider.state(), decider.now);
    let next = state.lanes().last_seq().next();
    record.route = state.routes().id(&route);
    if outcome == OutcomeKind::Done {
        // Its receiver would otherwise take it for a repeat, and do nothing.
        let scope = Digest::of(&[b"replay", &next.0.to_le_bytes(), &now.0.to_le_bytes()]);
        record.details.get_or_insert_default().id_scope = Some(scope.0 as u64 | 1);
    }
    let letter = state.dead_letters().get(seq);
    if letter.is_some_and(|it| (it.record.route, &it.record.id) == (record.route, &record.id)) {
        decider.record(DeadLetterFact::Cleared(seq));
    }
    let age = record.age(seq).min(next);
    replayer::admit_as_it_was(decider, record, age, force);
}
