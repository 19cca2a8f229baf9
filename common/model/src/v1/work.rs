//! WORK in format 1.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Cause, Fence, Member, Protocol, Seq, TenureId, Text, wire::work as current};

#[derive(Serialize, Deserialize)]
pub struct Work {
    tenure: TenureId,
    orders: Vec<Order>,
}

#[derive(Serialize, Deserialize)]
enum Order {
    Run(Box<Task>),
    Cancel { number: u64, seq: Seq, fence: Fence },
}

#[derive(Serialize, Deserialize)]
struct Task {
    number: u64,
    route: Text,
    key: Text,
    id: Text,
    seq: Seq,
    attempt: u32,
    fence: Fence,
    idempotent: bool,
    cause: Cause,
    member: Option<Member>,
    batch: bool,
    inputs: Vec<Bytes>,
}

impl From<Work> for current::Work {
    fn from(Work { tenure, orders }: Work) -> Self {
        let orders = orders.into_iter().map(|order| match order {
            Order::Run(task) => current::Order::Run(Box::new((*task).into())),
            Order::Cancel { number, seq, fence } => current::Order::Cancel { number, seq, fence },
        });
        Self { tenure, protocol: Protocol::FIRST, orders: orders.collect() }
    }
}

impl From<current::Work> for Work {
    fn from(current::Work { tenure, protocol: _, orders }: current::Work) -> Self {
        let orders = orders.into_iter().filter_map(|order| match order {
            current::Order::Run(task) => Some(Order::Run(Box::new((*task).into()))),
            current::Order::Cancel { number, seq, fence } => {
                Some(Order::Cancel { number, seq, fence })
            }
            // A reader of format 1 is given no chain.
            current::Order::Recall { .. } => None,
        });
        Self { tenure, orders: orders.collect() }
    }
}

impl From<Task> for current::Task {
    fn from(old: Task) -> Self {
        Self {
            number: old.number,
            route: old.route,
            key: old.key,
            id: old.id,
            seq: old.seq,
            attempt: old.attempt,
            fence: old.fence,
            idempotent: old.idempotent,
            cause: old.cause,
            member: old.member,
            batch: old.batch,
            batch_ids: None,
            id_scope: None,
            inputs: old.inputs,
            tenant: None,
            grace: None,
            previous: None,
            keeps_result: false,
            after: None,
        }
    }
}

/// Newer fields are dropped. A route that cannot do without one sets its `executor_protocol`.
impl From<current::Task> for Task {
    fn from(new: current::Task) -> Self {
        Self {
            number: new.number,
            route: new.route,
            key: new.key,
            id: new.id,
            seq: new.seq,
            attempt: new.attempt,
            fence: new.fence,
            idempotent: new.idempotent,
            cause: new.cause,
            member: new.member,
            batch: new.batch,
            inputs: new.inputs,
        }
    }
}
