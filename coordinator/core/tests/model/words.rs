//! What the core and the reference are told, and what they answer.

use keylane_model::{Reason, Time};
use serde::Serialize;

#[derive(Clone, Debug)]
pub struct Message {
    pub source: String,
    pub key: String,
    pub id: String,
    pub body: Body,
}

/// One field for each rule that looks at the event. A field that is left out has the default that
/// its template in [`LINES`](crate::config::LINES) gives it.
#[derive(Clone, Debug, Serialize)]
pub struct Body {
    pub parts: Vec<u8>,
    pub unwanted: bool,
    /// `None` is sent as null, which is no version, so the event is invalid under `version`.
    pub version: Option<u8>,
    pub value: u8,
    pub writer: u8,
    /// In seconds.
    pub delay: u64,
    /// An outcome has a `tenant` too, which a follow-up's templates must not find.
    #[serde(rename = "owner")]
    pub tenant: u8,
    pub weight: u32,
    pub priority: i64,
    /// What a limit's `per` reads.
    pub account: u8,
}

impl Default for Body {
    fn default() -> Self {
        Self {
            parts: vec![0],
            unwanted: false,
            version: Some(0),
            value: 0,
            writer: 0,
            delay: 1,
            tenant: 0,
            weight: 1,
            priority: 0,
            account: 0,
        }
    }
}

/// An attempt that begins.
#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub route: String,
    pub key: String,
    pub id: String,
    /// The seq of its event, or of each event of its batch.
    pub seqs: Vec<u64>,
    pub attempt: u32,
    /// An index into [`EXECUTORS`](crate::config::EXECUTORS).
    pub executor: usize,
}

/// An outcome. With no reason it is `done`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct End {
    pub seq: u64,
    pub route: String,
    pub key: String,
    pub id: String,
    pub reason: Option<Reason>,
}

/// What one commit of the core did.
#[derive(Debug, Default)]
pub struct Commit {
    pub starts: Vec<Start>,
    pub ends: Vec<End>,
    /// The runs whose executors were told to stop them, each by its first seq.
    pub stops: Vec<u64>,
    /// The dead letters that there are afterwards.
    pub dead: Vec<u64>,
    /// The events that await approval afterwards.
    pub asked: Vec<u64>,
    /// How many things a control says that it changed.
    pub changed: Option<u64>,
}

impl Commit {
    pub fn has_ended(&self, seq: u64, reason: Reason) -> bool {
        self.ends.iter().any(|end| end.seq == seq && end.reason == Some(reason))
    }
}

/// When every case begins.
pub const EPOCH: Time = Time(1_900_000_000_000_000);
