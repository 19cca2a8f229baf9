//! What the journal holds: decisions already taken. New variants go last.

use std::time::Duration;

use keylane_model::{
    Digest, Fence, Member, Rules, Seq, Step, TenureId, Text, Time,
    wire::{Capacity, Target},
};
use serde::{Deserialize, Serialize};

use super::state::{Ending, KeyMemory, Offer, Phase, Position, Record, RouteId, Wait};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fact {
    /// The time of the facts that follow.
    Timed(Time),
    Claimed {
        coordinator: Text,
        fence: Fence,
    },
    Resigned,
    Read {
        inbox: Position,
        control: Position,
    },
    Configured {
        rules: Box<Rules>,
        capacity: Capacity,
    },
    Noticed {
        kind: IncidentKind,
        detail: String,
    },
    /// The broker lost writes, so no tenure's tasks are known for sure.
    Distrusted {
        quiet: Duration,
    },
    Recovered,

    Opened(RouteId),
    Descended {
        root: u64,
    },
    Remembered {
        digest: Digest,
        memory: Box<KeyMemory>,
    },
    /// A command was carried out, or a body's object was taken in.
    Handled {
        nonce: u64,
    },
    Fought {
        route: RouteId,
        key: Text,
        writers: Vec<Text>,
    },
    /// It got the next seq and joined its lane.
    Admitted(Record),
    /// It got the next seq and ended at intake.
    TurnedAway(Record, Ending),
    Awaited {
        seq: Seq,
        wait: Wait,
    },

    Joined {
        tenure: TenureId,
        pool: Text,
        slot: u32,
        name: Text,
        offer: Offer,
    },
    Offered {
        tenure: TenureId,
        offer: Offer,
    },
    /// Its tasks have returned before this.
    Left(TenureId),

    /// With the next fence and the tenure's next number. `batch` counts the events behind it.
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
    /// An operator had it run now, with its attempts renewed.
    Retried(Seq),
    Cancelling(Seq),
    Ended(Seq, Ending),

    /// Their inputs are the items of one object, in this order.
    MovedAside {
        object: u64,
        seqs: Vec<Seq>,
    },
    InputLost(Seq),
    Published {
        count: u64,
        history_seq: u64,
    },
    Swept,

    Paused {
        target: Target,
        paused: bool,
    },
    Recalled(Seq),
    /// A dead letter was dropped or replayed.
    Cleared(Seq),

    Desired {
        group: Text,
        count: u32,
        version: Text,
    },
    Resumed {
        group: Text,
    },
    Condemned {
        group: Text,
        index: u32,
    },
    /// The event admitted next performs the step.
    Stepped {
        member: Member,
        step: Step,
    },
    Settled {
        group: Text,
    },
}

/// How a dispatch came back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Return {
    Reported,
    Failed,
    /// Its executor said that it stopped the action.
    Interrupted,
    /// Its tenure ended without a word of it, so a late result still counts.
    Lost,
    Untouched,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum IncidentKind {
    WritesLost,
    LeaseLost,
    StaleResult,
    Unreadable,
    Cap,
}

impl IncidentKind {
    pub const ALL: [Self; 5] =
        [Self::WritesLost, Self::LeaseLost, Self::StaleResult, Self::Unreadable, Self::Cap];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::WritesLost => "writes_lost",
            Self::LeaseLost => "lease_lost",
            Self::StaleResult => "stale_result",
            Self::Unreadable => "unreadable",
            Self::Cap => "cap",
        }
    }
}
