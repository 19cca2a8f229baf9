//! The executor's metrics.

use std::time::Duration;

use keylane_model::wire::Verdict;
use metrics::{
    Counter, Gauge, Histogram, Unit, counter, describe_counter, describe_gauge, describe_histogram,
    gauge, histogram,
};

const LEASES_LOST: &str = "keylane_leases_lost_total";
const GUARDS_LOST: &str = "keylane_guards_lost_total";
const WORKER_PROCESSES: &str = "keylane_worker_processes";
const WORKER_FAILURES: &str = "keylane_worker_failures_total";
const SLOT_HELD: &str = "keylane_executor_slot_held";
const TASKS: &str = "keylane_executor_tasks";
const CHAINED_TASKS: &str = "keylane_executor_chained_tasks";
const ACTIONS: &str = "keylane_actions_total";
const ACTION_TIME: &str = "keylane_action_duration_seconds";

pub(crate) fn describe() {
    describe_counter!(LEASES_LOST, "Leases lost while this executor kept running.");
    describe_counter!(GUARDS_LOST, "Guard processes that died while their command ran.");
    describe_gauge!(WORKER_PROCESSES, "Running worker processes, by route.");
    describe_counter!(
        WORKER_FAILURES,
        "Worker processes that failed or could not start, by route."
    );
    describe_gauge!(SLOT_HELD, "1 while this executor holds a slot, else 0.");
    describe_gauge!(TASKS, "Tasks that have reached this executor and have no stored result yet.");
    describe_gauge!(CHAINED_TASKS, "Further tasks that wait here behind another of their key.");
    describe_counter!(ACTIONS, "Attempts that this executor made, by route and result.");
    describe_histogram!(ACTION_TIME, Unit::Seconds, "How long attempts ran, by route.");
    // An alert on an increase needs the zero before it.
    leases_lost().increment(0);
    guards_lost().increment(0);
    slot_held().set(0);
    tasks().set(0);
    chained_tasks().set(0);
}

pub(crate) fn leases_lost() -> Counter {
    counter!(LEASES_LOST)
}

pub(crate) fn guards_lost() -> Counter {
    counter!(GUARDS_LOST)
}

pub(crate) fn worker_processes(route: &str) -> Gauge {
    gauge!(WORKER_PROCESSES, "route" => route.to_owned())
}

pub(crate) fn worker_failures(route: &str) -> Counter {
    counter!(WORKER_FAILURES, "route" => route.to_owned())
}

pub(crate) fn slot_held() -> Gauge {
    gauge!(SLOT_HELD)
}

pub(crate) fn tasks() -> Gauge {
    gauge!(TASKS)
}

/// These are not among [`tasks`], or an autoscaler would add executors for one busy key.
pub(crate) fn chained_tasks() -> Gauge {
    gauge!(CHAINED_TASKS)
}

/// One route's metrics, looked up once rather than for each task.
pub(crate) struct RouteMetrics {
    done: Counter,
    failed: Counter,
    stopped: Counter,
    time: Histogram,
}

impl RouteMetrics {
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
