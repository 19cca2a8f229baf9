//! `interrupt`: a newer event stops the one that is running.

use keylane_model::{Seq, Time};

use super::{approve, coalesce};
use crate::{lanes::record::Record, state::State};

/// Whether this running event should now be told to stop.
pub fn is_due(state: &State, seq: Seq, record: &Record, now: Time) -> bool {
    // An action that began as not idempotent is never cut short, whatever the rules are now.
    let can_stop = record.progress.as_ref().is_some_and(|it| it.idempotent && !it.cancelling);
    let (lanes, rule) = (state.lanes(), &state.routes()[record.route].rule);
    // An event that may yet be rejected stops nothing.
    let newest = || lanes.event(lanes.lane_of(record).newest(record.route)?);
    rule.interrupt
        && can_stop
        && !newest().is_some_and(|newest| approve::is_needed(rule, newest))
        && coalesce::check(state, state.lanes().lane_of(record), seq, record, now).is_err()
}
