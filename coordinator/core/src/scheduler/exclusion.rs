//! Which other event of its key an event must wait for (P3).

use keylane_model::Seq;

use crate::{
    lanes::{lane::Lane, progress::Phase, record::Record},
    state::State,
};

/// The event that must end, or stop running, before this one is dispatched. `lane` is `None` for a
/// group's step.
pub fn event_ahead(state: &State, lane: Option<&Lane>, seq: Seq, record: &Record) -> Option<Seq> {
    match lane {
        Some(lane) => {
            step_ahead(state, seq, record).or_else(|| ahead_in_lane(state, lane, seq, record))
        }
        None => ahead_of_step(state, seq, record),
    }
}

fn may_be_running(state: &State, seq: Seq) -> bool {
    let phase = state.lanes().event(seq).and_then(Record::phase);
    matches!(phase, Some(Phase::Running | Phase::Held))
}

fn ahead_in_lane(state: &State, lane: &Lane, seq: Seq, record: &Record) -> Option<Seq> {
    let is_shared = |record: &Record| state.routes()[record.route].rule.shared;
    let first = *lane.events().front()?;
    if record.progress.is_none() && !(lane.next() == Some(seq) && lane.admits(is_shared(record))) {
        return Some(first);
    }
    if !lane.is_shared() {
        return None;
    }
    // These events started as shared ones, but a reload may since have made some exclusive.
    if seq != first {
        let both_shared = is_shared(record) && state.lanes().event(first).is_some_and(is_shared);
        (!both_shared).then_some(first)
    } else if is_shared(record) {
        None
    } else {
        lane.started().find(|&other| may_be_running(state, other))
    }
}

/// A group's step is in no lane, but takes its place by seq among the events of its key.
fn step_ahead(state: &State, seq: Seq, record: &Record) -> Option<Seq> {
    let step = state.groups().step_on(&record.key)?;
    let other = state.lanes().event(step).filter(|other| other.key == record.key)?;
    let is_ahead = match record.progress {
        None => step < seq || other.progress.is_some(),
        // Only release 0.1 could start both.
        Some(_) => may_be_running(state, step),
    };
    is_ahead.then_some(step)
}

fn ahead_of_step(state: &State, seq: Seq, step: &Record) -> Option<Seq> {
    let lane = state.lanes().lane(&step.key)?;
    match step.progress {
        None => lane.started().next().or(lane.next().filter(|&next| next < seq)),
        Some(_) => lane.started().find(|&other| may_be_running(state, other)),
    }
}
