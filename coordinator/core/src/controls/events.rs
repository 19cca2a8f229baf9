//! `cancel`, `retry` and `unlock`.

use keylane_model::{Reason, Seq, Text, view::Reply, wire::Settlement};

use super::reply::{count, did, refused};
use crate::{
    decider::Decider,
    dedupe::seen::SeenAt,
    fact::EventFact,
    lanes::record::{Phase, Record},
    outcomes::ending::Ending,
    state::State,
    tasks::results::end,
    views::sightings::sightings,
};

pub fn cancel(decider: &mut Decider, id: &Text) -> Reply {
    let (mut ended, mut stopping, mut held) = (0, 0, None);
    for sighting in sightings(decider.state(), id, decider.now) {
        let SeenAt::Unfinished(seq) = sighting.at else { continue };
        let Some((seq, record)) = decider.state().lanes().task_of(seq) else { continue };
        let events = record.task_size() as usize;
        match record.phase() {
            Some(Phase::Held) => held = Some(record.key.clone()),
            Some(Phase::Running) => {
                stopping += events;
                decider.record(EventFact::Cancelling(seq));
            }
            Some(Phase::Retrying { .. } | Phase::Blocked) | None => {
                ended += events;
                end(decider, seq, Ending::cancelled());
            }
        }
    }
    let parts = [
        (ended > 0).then(|| format!("cancelled {}", count(ended, "waiting event"))),
        (stopping > 0)
            .then(|| format!("stopping the action of {}", count(stopping, "running event"))),
        held.map(|key| {
            format!("its action on the held key {key:?} is out of reach; use `keylane unlock`")
        }),
    ];
    let message = parts.into_iter().flatten().collect::<Vec<_>>().join("; ");
    match ended + stopping {
        0 if message.is_empty() => refused(format!("no unfinished event has the id {id:?}")),
        0 => refused(message),
        changed => did(changed, message),
    }
}

/// The key's dispatched events, or a group's step on it, that are in a wanted phase.
fn in_phase(state: &State, key: &Text, wanted: impl Fn(Phase) -> bool) -> Vec<Seq> {
    let in_lane = state.lanes().lane(key).into_iter().flat_map(|lane| lane.started());
    let phase = |seq| state.lanes().event(seq).and_then(Record::phase);
    let dispatched = in_lane.chain(state.groups().step_on(key));
    dispatched.filter(|&seq| phase(seq).is_some_and(&wanted)).collect()
}

pub fn retry(decider: &mut Decider, key: &Text) -> Reply {
    let can_retry = |phase| matches!(phase, Phase::Retrying { .. } | Phase::Blocked);
    let seqs = in_phase(decider.state(), key, can_retry);
    if seqs.is_empty() {
        return refused(format!(
            "key {key:?} has nothing blocked or in backoff; see `keylane why`"
        ));
    }
    seqs.iter().for_each(|&seq| decider.record(EventFact::Retried(seq)));
    did(seqs.len(), format!("retrying {} of key {key:?} now", count(seqs.len(), "event")))
}

pub fn unlock(decider: &mut Decider, key: &Text, settlement: Settlement) -> Reply {
    let seqs = in_phase(decider.state(), key, Phase::is_stuck);
    if seqs.is_empty() {
        return refused(format!("key {key:?} is not held; see `keylane why`"));
    }
    let (reason, word) = match settlement {
        Settlement::Done => (None, "done"),
        Settlement::Failed => (Some(Reason::Failed), "failed"),
        Settlement::Retry => (None, "to run again"),
    };
    for &seq in &seqs {
        match settlement {
            Settlement::Retry => decider.record(EventFact::Retried(seq)),
            Settlement::Done | Settlement::Failed => {
                let detail = Some(format!("an operator unlocked it as {word}"));
                end(decider, seq, Ending { reason, detail });
            }
        }
    }
    did(seqs.len(), format!("unlocked key {key:?}: {} {word}", count(seqs.len(), "event")))
}
