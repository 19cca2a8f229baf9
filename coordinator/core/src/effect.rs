//! What facts call for, as data. The coordinator acts on it only once those facts are committed.

use std::sync::Arc;

use bytes::Bytes;
use keylane_model::{
    ObjectRef, Protocol, Seq, TenureId, Text,
    view::{AuditEntry, Reply},
    wire::Order,
};

use crate::{
    incidents::IncidentKind,
    lanes::{location::InputLocation, record::InputRef},
    limits::key::LimitKey,
    outcomes::{finished::Finished, follow_ups::FollowUpFact},
};

#[derive(Debug)]
pub enum Effect {
    /// A new event. Unless its input is in ASIDE, that comes along so that it need not be read again.
    Arrived {
        seq: Seq,
        input: Option<Bytes>,
    },
    /// The task in the order has no inputs yet. They are to be loaded from `inputs`.
    Order {
        to: Address,
        order: Order,
        inputs: Vec<InputRef>,
    },
    Left(TenureId),
    Finished {
        /// Finds its result in the state, until it is published.
        number: u64,
        finished: Arc<Finished>,
        location: InputLocation,
    },
    Reply {
        token: u64,
        reply: Reply,
    },
    /// Nothing refers to the object any more.
    Delete(ObjectRef),
    Noticed {
        kind: IncidentKind,
        detail: String,
    },
    /// A control, or one more of its steps, was answered.
    Audited(Box<AuditEntry>),
}

/// Where a tenure's orders go, and what its executor can read.
#[derive(Clone, Debug)]
pub struct Address {
    pub tenure: TenureId,
    pub pool: Text,
    pub slot: u32,
    pub protocol: Protocol,
}

/// What applying facts tells the code that decides. A standby throws it away.
#[derive(Default)]
pub struct Changes {
    pub effects: Vec<Effect>,
    /// Events whose readiness may have changed.
    pub(crate) touched: Vec<Seq>,
    /// Objects that lost their last reference, unless a later fact gave them another.
    pub(crate) released: Vec<ObjectRef>,
    /// The follow-ups that outcomes call for. Each is queued by a fact of its own.
    pub(crate) follow_ups: Vec<FollowUpFact>,
    pub(crate) openings: Openings,
}

/// What may now let ready events start, or stop them for long.
#[derive(Default)]
pub struct Openings {
    pub limits: Vec<LimitKey>,
    /// An executor came, went or changed its offer.
    pub executors: bool,
    /// A route was paused, or a breaker opened.
    pub stalled: bool,
}
