//! The messages in WORK: orders from the leader to one tenure.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Cause, Digest, Fence, Member, Protocol, Seq, TenureId, Text, stored_record};

#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    pub tenure: TenureId,
    /// What the leader reads, and so what the results of these tasks may be written in.
    pub protocol: Protocol,
    pub orders: Vec<Order>,
}

stored_record!(Work { tenure, protocol, orders });

/// Any order may arrive again, also much later and in another [`Work`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Run(Box<Task>),
    /// Stop the task with this number and report [`super::Verdict::Cancelled`]. If the number was
    /// never seen, it counts as seen from now on.
    Cancel {
        number: u64,
        seq: Seq,
        fence: Fence,
    },
    /// Report [`super::Verdict::NotStarted`] for this chained task, unless it has started. If the
    /// number was never seen, it counts as seen from now on.
    Recall {
        number: u64,
        seq: Seq,
        fence: Fence,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// From 0 within the tenure, without gaps. Numbers may arrive out of order.
    pub number: u64,
    pub route: Text,
    pub key: Text,
    /// Of a batch, id and seq are those of its first event.
    pub id: Text,
    pub seq: Seq,
    pub attempt: u32,
    pub fence: Fence,
    /// From the coordinator's rules. It overrides the executor's config, because the coordinator
    /// decides whether a task is repeated.
    pub idempotent: bool,
    /// What events sent by this action carry.
    pub cause: Cause,
    pub member: Option<Member>,
    /// The action gets a JSON array of the inputs, even of one.
    pub batch: bool,
    /// A digest of the ids of the batch's other events, if it has any. See [`Task::digest_ids`].
    pub batch_ids: Option<Digest>,
    /// Each an encoded [`Input`](crate::Input). At least one.
    pub inputs: Vec<Bytes>,
    pub tenant: Option<Text>,
    /// Tells it from other events of its route that have the same id and are no duplicates.
    pub id_scope: Option<u64>,
    /// From the coordinator's rules, because it waits this long before it frees a lost task's key.
    pub grace: Option<Duration>,
    /// `None` on the first attempt.
    pub previous: Option<Previous>,
    /// Whether the action's whole result is wanted.
    pub keeps_result: bool,
    /// Set if it is chained behind another task of its key.
    pub after: Option<After>,
}

/// The tasks of the same tenure that a chained task waits for, by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct After {
    /// The one before it. If that ends in any other way, this one is handed back.
    pub succeeded: u64,
    /// The one whose result must be stored first. Without `run_ahead` it is the same.
    pub stored: Option<u64>,
}

stored_record!(
    Task { number, route, key, id, seq, attempt, fence, idempotent, cause, inputs }
    optional {
        1: member, 2: batch, 3: batch_ids, 4: tenant, 5: grace, 6: previous, 7: keeps_result,
        8: after, 9: id_scope,
    }
);

/// How the attempt before this one ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Previous {
    Failed,
    Timeout,
    /// With its executor, its lease or its guard.
    Lost,
}

impl Previous {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Timeout => "timeout",
            Self::Lost => "lost",
        }
    }
}

impl Task {
    /// The value of `batch_ids` for the events behind a batch's first.
    pub fn digest_ids<'a>(ids: impl Iterator<Item = &'a str>) -> Option<Digest> {
        let ids = Vec::from_iter(ids.map(str::as_bytes));
        (!ids.is_empty()).then(|| Digest::of(&ids))
    }
}
