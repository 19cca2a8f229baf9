//! `interrupt`: a newer event stops the one that is running.

use keylane_model::{Seq, Time};

use super::coalesce;
use crate::{lanes::record::Record, state::State};

/// Whether this running event should now be told to stop.
pub fn is_due(state: &State, seq: Seq, record: &Record, now: Time) -> bool {
    // An action that began as not idempotent is never cut short, whatever the rules are now.
    let can_stop = record.progress.as_ref().is_some_and(|it| it.idempotent && !it.cancelling);
    state.routes()[record.route].rule.interrupt
        && can_stop
        && coalesce::check(state, state.lanes().lane_of(record), seq, record, now).is_err()
}
