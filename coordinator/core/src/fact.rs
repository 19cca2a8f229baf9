//! What the journal holds: decisions already taken.
//!
//! A new variant goes at the end of its enum, and a variant's fields never change.

use std::time::Duration;

use keylane_model::{Rules, Seq, TenureId, Text, Time, codec, wire::Capacity};
use serde::{Deserialize, Serialize};

use crate::{
    audit::AuditFact,
    charts::Point,
    dedupe::ids::DedupeFact,
    groups::all::GroupFact,
    incidents::IncidentFact,
    lanes::{
        chains::ChainFact,
        details::{Flaw, Wait},
        lane::Turn,
        marks::Marks,
        progress::{Phase, Return},
        record::Record,
    },
    leadership::LeadershipFact,
    limits::{all::LimitFact, key::LimitKey},
    outcomes::{
        dead_letters::DeadLetterFact, ending::Ending, follow_ups::FollowUpFact, keeping::KeepFact,
        reply_lists::ReplyListFact, results::ResultFact, unpublished::Published,
    },
    pauses::PauseFact,
    replays::ledger::ReplayFact,
    rules::{memory::MemoryFact, routes::RouteFact},
    segments::all::SegmentFact,
    tasks::tenures::TenureFact,
    tenants::TenantFact,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fact {
    /// The time of the facts that follow.
    Timed(Time),
    Configured {
        #[serde(with = "codec::json")]
        rules: Box<Rules>,
        #[serde(with = "codec::json")]
        capacity: Capacity,
    },
    /// A share of what has expired was freed.
    Swept,
    Event(EventFact),
    Leadership(LeadershipFact),
    Route(RouteFact),
    Memory(MemoryFact),
    Dedupe(DedupeFact),
    Tenure(TenureFact),
    Published(Published),
    FollowUp(FollowUpFact),
    DeadLetter(DeadLetterFact),
    Group(GroupFact),
    Incident(IncidentFact),
    Replay(ReplayFact),
    /// The clock went back, so stored times may lie in the future.
    Rewound,
    Limit(LimitFact),
    Tenant(TenantFact),
    Result(ResultFact),
    ReplyList(ReplyListFact),
    Segment(SegmentFact),
    Chain(ChainFact),
    Audit(AuditFact),
    Pause(PauseFact),
    Keep(KeepFact),
    /// One second's figures.
    Charted(Point),
}

/// A step in an event's life. Most of these change several parts of the state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum EventFact {
    /// It got the next seq and joined its lane.
    Admitted(Record),
    /// It got the next seq and ended at admission.
    TurnedAway(Record, Ending),
    /// The sender of a duplicate waits for this event's outcome.
    Awaited {
        seq: Seq,
        wait: Wait,
    },
    /// It got the next fence and the tenure's next number. `batch` counts the events behind it.
    Dispatched {
        seq: Seq,
        tenure: TenureId,
        batch: Option<u32>,
    },
    Returned {
        seq: Seq,
        how: Return,
        error: String,
        output: String,
    },
    Parked {
        seq: Seq,
        phase: Phase,
    },
    /// An operator told it to run now. If it was held or blocked, its attempts count from 0 again.
    Retried(Seq),
    Cancelling(Seq),
    Ended(Seq, Ending),
    /// Their inputs are now the items of one object in ASIDE, in this order. Only release 0.1 wrote
    /// this; later ones write `Moved`.
    Offloaded {
        object: u64,
        seqs: Vec<Seq>,
    },
    InputLost(Seq),
    KeyPaused {
        key: Text,
        paused: bool,
    },
    /// Each item of one object in ASIDE is now the input of all the events that are listed for it.
    Moved {
        object: u64,
        items: Vec<Vec<Seq>>,
    },
    /// Its earlier attempts were dropped to make room, and with `latest` the last one's output too.
    OutputShed {
        seq: Seq,
        latest: bool,
    },
    /// A route's turn on a key has begun or changed.
    Turned {
        key: Text,
        turn: Turn,
    },
    /// It is its route's newest event on its key, since a newer one has ended.
    Newest(Seq),
    /// It will block its key without having run.
    Flawed(Seq, Flaw),
    /// Its backoff is its route's, or what the receiver `asked` for if that is longer.
    BackedOff {
        seq: Seq,
        asked: Duration,
    },
    /// An operator asked for its next attempt, so it cannot expire or be superseded.
    Forced(Seq),
    Repooled {
        seq: Seq,
        pool: Text,
    },
    /// The task that was just dispatched counts against these limits.
    Limited {
        seq: Seq,
        limits: Vec<LimitKey>,
    },
    /// It is being cancelled for a newer event.
    Interrupting(Seq),
    /// The failure that was just returned was a time-out.
    TimedOut(Seq),
    /// These are now its marks.
    Marked(Seq, Marks),
}

macro_rules! from_parts {
    ($($variant:ident($part:ty)),*) => {$(
        impl From<$part> for Fact {
            fn from(fact: $part) -> Self {
                Self::$variant(fact)
            }
        }
    )*};
}

from_parts!(
    Audit(AuditFact),
    Pause(PauseFact),
    Keep(KeepFact),
    Segment(SegmentFact),
    Chain(ChainFact),
    Limit(LimitFact),
    Tenant(TenantFact),
    Event(EventFact),
    Leadership(LeadershipFact),
    Route(RouteFact),
    Memory(MemoryFact),
    Dedupe(DedupeFact),
    Tenure(TenureFact),
    Published(Published),
    FollowUp(FollowUpFact),
    DeadLetter(DeadLetterFact),
    Group(GroupFact),
    Incident(IncidentFact),
    Replay(ReplayFact),
    Result(ResultFact),
    ReplyList(ReplyListFact)
);
