//! Reports what was dropped at a cap: ids, keys' memory, dead letters and events to be kept.

use std::time::Duration;

use keylane_model::Time;

use crate::{decider::Decider, incidents::IncidentKind, state::State};

/// How often a cap that goes on being hit is reported.
const REPORT_EVERY: Duration = Duration::from_secs(600);

/// For each cap: how much it has ever dropped, and the words that follow that number.
fn losses(state: &State) -> [(u64, &'static str); 4] {
    [
        (
            state.segments().evicted(),
            "ids were forgotten within their dedupe window, so their duplicates would run",
        ),
        (state.memory().evicted_keys(), "keys' versions and previous values were forgotten"),
        (state.dead_letters().evicted(), "of the oldest dead letters were dropped"),
        (
            state.keeping().missed(),
            "ended events were not kept for `replay`, since KEPT took them too slowly",
        ),
    ]
}

/// For each cap: its count at the last report, and when this leader made that.
pub struct CapReports([(u64, Option<Time>); 4]);

impl CapReports {
    /// What was dropped before this state is not reported.
    pub fn new(state: &State) -> Self {
        Self(losses(state).map(|(count, _)| (count, None)))
    }

    /// The clock went back, so the next report need not wait.
    pub fn rewind(&mut self) {
        self.0.iter_mut().for_each(|(_, when)| *when = None);
    }

    pub fn report_due(&mut self, decider: &mut Decider) {
        let now = decider.now;
        for ((reported, when), (count, loss)) in self.0.iter_mut().zip(losses(decider.state())) {
            if count > *reported && when.is_none_or(|when| now.since(when) > REPORT_EVERY) {
                let detail = format!("at their cap, {} {loss}", count - *reported);
                decider.notice(IncidentKind::Cap, detail);
                (*reported, *when) = (count, Some(now));
            }
        }
    }
}
