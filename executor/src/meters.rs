//! The executor's metrics.

use std::time::Duration;

use keylane_model::wire::Verdict;
use metrics::{
    Counter, Histogram, Unit, counter, describe_counter, describe_gauge, describe_histogram,
    histogram,
};

pub(crate) const LEASES_LOST: &str = "keylane_leases_lost_total";
pub(crate) const GUARDS_LOST: &str = "keylane_guards_lost_total";
pub(crate) const SLOT_HELD: &str = "keylane_executor_slot_held";
pub(crate) const TASKS: &str = "keylane_executor_tasks";
const ACTIONS: &str = "keylane_actions_total";
const ACTION_TIME: &str = "keylane_action_duration_seconds";

pub(crate) fn describe() {
    describe_counter!(LEASES_LOST, "Leases that this executor lost while it lived.");
    describe_counter!(GUARDS_LOST, "Guard processes that died while their command ran.");
    describe_gauge!(SLOT_HELD, "1 while this executor holds a slot, else 0.");
    describe_gauge!(TASKS, "Tasks that have reached this executor and have no stored result yet.");
    describe_counter!(ACTIONS, "Attempts that this executor made, by route and result.");
    describe_histogram!(ACTION_TIME, Unit::Seconds, "How long attempts ran, by route.");
    // An alert on an increase needs the zero before it.
    counter!(LEASES_LOST).increment(0);
    counter!(GUARDS_LOST).increment(0);
    metrics::gauge!(SLOT_HELD).set(0);
    metrics::gauge!(TASKS).set(0);
}

/// One route's metrics, looked up once rather than for each task.
pub(crate) struct RouteMeters {
    done: Counter,
    failed: Counter,
    stopped: Counter,
    time: Histogram,
}

impl RouteMeters {
    pub fn new(route: &str) -> Self {
        let count = |result| counter!(ACTIONS, "route" => route.to_owned(), "result" => result);
        Self {
            done: count("done"),
            failed: count("failed"),
            stopped: count("stopped"),
            time: histogram!(ACTION_TIME, "route" => route.to_owned()),
        }
    }

    pub fn record(&self, verdict: Verdict, took: Duration) {
        let counter = match verdict {
            Verdict::Done => &self.done,
            Verdict::Failed { .. } | Verdict::FailedForGood | Verdict::Invalid => &self.failed,
            Verdict::Cancelled | Verdict::Interrupted => &self.stopped,
            Verdict::NotStarted => return,
        };
        counter.increment(1);
        self.time.record(took);
    }
}
