//! What facts call for, as data. The shell acts on it only once those facts are committed.

use std::sync::Arc;

use bytes::Bytes;
use keylane_model::{Cause, ObjectRef, Seq, TenureId, Text, view::Reply, wire::Order};

use super::{
    fact::IncidentKind,
    state::{Finished, Place, Record, RouteId, State},
};

#[derive(Debug)]
pub enum Effect {
    /// A new event, with its input unless that is aside, so that it need not be read again.
    Arrived {
        seq: Seq,
        input: Option<Bytes>,
    },
    /// A task's `inputs` are empty, to be loaded from `sources`.
    Order {
        to: Address,
        order: Order,
        sources: Vec<Source>,
    },
    Left(TenureId),
    Finished {
        finished: Arc<Finished>,
        place: Place,
    },
    Reply {
        token: u64,
        reply: Reply,
    },
    /// Nothing refers to it any more.
    Delete(ObjectRef),
    Noticed {
        kind: IncidentKind,
        detail: String,
    },
}

#[derive(Clone, Debug)]
pub struct Address {
    pub tenure: TenureId,
    pub pool: Text,
    pub slot: u32,
}

/// Where to load an event's input.
#[derive(Clone, Debug)]
pub struct Source {
    pub seq: Seq,
    pub place: Place,
    /// The input itself, where it is at hand.
    pub input: Option<Bytes>,
}

impl Source {
    pub fn of(seq: Seq, record: &Record) -> Self {
        Self { seq, place: record.place, input: record.details().input.clone() }
    }
}

/// What applying facts tells the one who decides. A standby throws it away.
#[derive(Default)]
pub struct Changes {
    pub effects: Vec<Effect>,
    /// Events whose standing may have changed.
    pub touched: Vec<Seq>,
    /// Objects that lost their last reference, unless a later fact gave them another.
    pub released: Vec<ObjectRef>,
    /// Outcomes that a route hands on, with the lineage that they carry.
    pub follow_ups: Vec<(Text, Arc<Finished>, Cause)>,
    /// Every event's standing may have changed.
    pub reconfigured: bool,
}

impl State {
    /// The order that runs the latest dispatch of `seq`, and the one that cancels it.
    pub fn orders(&self, seq: Seq, record: &Record) -> Option<(Effect, Option<Effect>)> {
        let progress = record.progress.as_ref()?;
        let tenure = self.tenures.get(&progress.tenure)?;
        let to = Address { tenure: progress.tenure, pool: tenure.pool.clone(), slot: tenure.slot };
        let (number, fence) = (progress.number, progress.last.fence);
        let cancel = progress.cancelling.then(|| Effect::Order {
            to: to.clone(),
            order: Order::Cancel { number, seq, fence },
            sources: Vec::new(),
        });
        let route = self.route_name(record.route);
        let task = keylane_model::wire::Task {
            number,
            route: route.clone(),
            key: record.key.clone(),
            id: record.id.clone(),
            seq,
            attempt: progress.last.attempt,
            fence,
            idempotent: progress.idempotent,
            cause: record.lineage(seq, route),
            member: record.details().member.clone(),
            batch: progress.batch.is_some(),
            inputs: Vec::new(),
        };
        let batch = record.batch().iter();
        let batch = batch.filter_map(|&seq| Some(Source::of(seq, self.events.get(&seq)?)));
        let sources = std::iter::once(Source::of(seq, record)).chain(batch).collect();
        Some((Effect::Order { to, order: Order::Run(Box::new(task)), sources }, cancel))
    }

    pub fn route_name(&self, route: RouteId) -> &Text {
        &self.route(route).name
    }
}
