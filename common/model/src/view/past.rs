//! What has happened: outcomes, kept events and controls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Outcome, OutcomeKind, Seq, Time,
    wire::{Author, replay::LetterView},
};

/// One question reads only so much, so a page may be short or empty although more follow.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct HistoryPage {
    /// The newest first.
    pub rows: Vec<Outcome>,
    /// The `from` of the next page, unless the history has been read to its start.
    pub next: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeptPage {
    /// In no certain order. An event that was replayed has a row for each time that it ended.
    pub rows: Vec<KeptView>,
    /// The `from` of the next page, unless KEPT has been read to its end.
    pub next: Option<u64>,
    pub now: Time,
    /// When the oldest event ended that is still on its way to KEPT.
    pub unstored_since: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptView {
    pub event: LetterView,
    /// The message of KEPT that holds it.
    pub message: u64,
    /// The seq that it had before any replay.
    pub age: Seq,
    pub outcome: OutcomeKind,
}

/// One control.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    /// Counts the pipeline's controls, from 1.
    pub number: u64,
    pub time: Time,
    #[serde(flatten)]
    pub author: Author,
    pub control: String,
    pub target: String,
    /// These three are what its author was told.
    pub ok: bool,
    pub changed: u64,
    pub effect: String,
}
