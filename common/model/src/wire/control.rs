//! The messages in CONTROL: results, leases, commands and rules. The leader reads them in one
//! order.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{command::Command, request::Request};
use crate::{ActionResult, Fence, Protocol, Rules, Seq, TenureId, Text, codec, stored_record};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Control {
    /// May be stored twice.
    Results {
        tenure: TenureId,
        results: Vec<TaskResult>,
    },
    Lease(Lease),
    /// Runs once per token, and is answered with a [`Reply`](crate::view::Reply) on its subject.
    Command {
        token: u64,
        #[serde(with = "codec::json")]
        command: Command,
    },
    Rules {
        #[serde(with = "codec::json")]
        rules: Rules,
        #[serde(with = "codec::json")]
        capacity: Capacity,
    },
    /// A `Command` that says who gave it.
    Request {
        token: u64,
        #[serde(with = "codec::json")]
        request: Box<Request>,
    },
}

/// How much the coordinator may remember, so that its snapshots always fit their store.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    pub ids: u64,
    /// Keys with a version, a previous value, a cooldown or contention.
    pub keys: u64,
    pub waiting_bytes: u64,
    pub dead_letters: u64,
    pub dead_bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TaskResult {
    pub number: u64,
    pub seq: Seq,
    pub fence: Fence,
    pub verdict: Verdict,
    /// Why it did not succeed, or empty. This and `output` hold at most `OUTPUT_BYTES` each.
    pub error: String,
    pub output: String,
    /// It failed by running into its route's `timeout`.
    pub timed_out: bool,
    /// Only if the task asked for it.
    pub result: Option<Arc<ActionResult>>,
    /// It succeeded within [`QUICK_ACTION`](crate::limits::QUICK_ACTION).
    pub quick: bool,
}

stored_record!(
    TaskResult { number, seq, fence, verdict }
    optional { 1: error, 2: output, 3: timed_out, 4: result, 5: quick }
);

impl TaskResult {
    /// One that says nothing but its verdict.
    pub fn bare(number: u64, seq: Seq, fence: Fence, verdict: Verdict) -> Self {
        let (error, output, timed_out, result, quick) = Default::default();
        Self { number, seq, fence, verdict, error, output, timed_out, result, quick }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Verdict {
    Done,
    /// Worth another attempt, not before `retry_after`.
    Failed {
        retry_after: Option<Duration>,
    },
    FailedForGood,
    /// A template of the action cannot be rendered for this event.
    Invalid,
    /// Stopped, or never started, on [`Order::Cancel`](super::Order::Cancel).
    Cancelled,
    /// Handed back untouched: no attempt and no loss.
    NotStarted,
    /// Stopped by a second signal or with the lease; or not idempotent, and sent with no known
    /// result. It counts as a loss.
    Interrupted,
}

/// One entry on a slot's lease subject, written by compare-and-set on that subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub pool: Text,
    pub slot: u32,
    pub tenure: TenureId,
    /// The executor's name, kept after the tenure so that the name finds its slot again.
    pub name: Text,
    pub state: LeaseState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LeaseState {
    Held(Holding),
    /// By the holder, once its idempotent actions have stopped and its results are stored. Tasks
    /// without a result are lost if numbered below `started_below`, and else never started.
    Released {
        started_below: u64,
    },
    /// By the coordinator.
    Revoked,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// The newest protocol that the executor can read.
    pub protocol: Protocol,
    pub duration: Duration,
    /// Tasks that it runs at once; 0 while it drains.
    pub room: u32,
    /// The routes that it can run, sorted. Read them with [`Holding::routes`].
    pub routes: Vec<Text>,
    /// Every task numbered below this has arrived. The coordinator sends the rest again.
    pub received_below: u64,
    /// Every task numbered below this had its result acked before this entry was sent.
    pub reported_below: u64,
}

/// Listed in place of the routes when they have not changed, since format 1 cannot leave them out.
/// No route has this name.
const SAME_ROUTES: &str = "?same";

impl Holding {
    /// `None` if they are the ones that this tenure listed last.
    pub fn routes(&self) -> Option<&[Text]> {
        (!matches!(&self.routes[..], [only] if &**only == SAME_ROUTES)).then_some(&self.routes)
    }

    /// A leader of release 0.1 would take this to mean that the executor can run nothing.
    pub fn leave_out_routes(&mut self) {
        self.routes = vec![SAME_ROUTES.into()];
    }
}
