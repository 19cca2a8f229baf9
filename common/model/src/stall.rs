//! Why a pipeline makes no progress, and what to do about it. This is public JSON, as views are.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Time, subjects::Asset};

/// How long something must stand still before it is reported.
pub const STALLED_AFTER: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stall {
    /// What stands still: `commit`, `intake`, `dispatch`, `history` or `spool`.
    pub kind: String,
    /// The cause for programs: `too_many_waiting`, `no_rules`, `lost_ids`, `broker_error`, `slow`,
    /// or a stream's name in lower case followed by `_full`.
    pub reason: String,
    /// The stream that is full, if one is. Raising its cap is always a cure.
    pub stream: Option<String>,
    /// This and `cure` are sentences for people.
    pub cause: String,
    pub cure: String,
    pub since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StallKind {
    /// The leader's decisions do not reach JOURNAL.
    Commit,
    /// No event is admitted.
    Intake,
    /// Tasks do not reach WORK.
    Dispatch,
    /// Outcomes do not reach HISTORY.
    History,
    /// An ingest's spool does not drain.
    Spool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StallReason {
    Full(Asset),
    TooManyWaiting,
    NoRules,
    LostIds,
    BrokerError,
    /// Nothing has failed, and yet nothing has been answered.
    Slow,
}

impl StallKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Commit => "commit",
            Self::Intake => "intake",
            Self::Dispatch => "dispatch",
            Self::History => "history",
            Self::Spool => "spool",
        }
    }
}

impl StallReason {
    pub fn name(self) -> String {
        match self {
            Self::Full(asset) => format!("{}_full", asset.label().to_lowercase()),
            Self::TooManyWaiting => "too_many_waiting".into(),
            Self::NoRules => "no_rules".into(),
            Self::LostIds => "lost_ids".into(),
            Self::BrokerError => "broker_error".into(),
            Self::Slow => "slow".into(),
        }
    }
}

impl Stall {
    pub fn new(
        kind: StallKind,
        reason: StallReason,
        cause: impl Into<String>,
        cure: impl Into<String>,
        since: Time,
    ) -> Self {
        let stream = if let StallReason::Full(asset) = reason { Some(asset.label()) } else { None };
        Self {
            kind: kind.as_str().into(),
            reason: reason.name(),
            stream: stream.map(Into::into),
            cause: cause.into(),
            cure: cure.into(),
            since,
        }
    }
}
