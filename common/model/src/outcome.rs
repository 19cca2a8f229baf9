//! How an event ended on a route. This is public JSON: fields are only ever added.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fence, Seq, Text, Time, author::Author};

const BODY_BYTES: usize = 1 << 10;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum OutcomeKind {
    Done,
    Dead,
    Skipped,
}

impl OutcomeKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Dead => "dead",
            Self::Skipped => "skipped",
        }
    }
}

/// Why an event is not done.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    Failed,
    Lost,
    Unrouted,
    Invalid,
    Loop,
    Duplicate,
    Filtered,
    Stale,
    Unchanged,
    First,
    Superseded,
    Contended,
    Expired,
    Cancelled,
    Overflow,
    Rejected,
    Incomplete,
}

impl Reason {
    pub fn kind(self) -> OutcomeKind {
        use Reason::*;
        match self {
            Failed | Lost | Unrouted | Invalid | Loop | Overflow | Incomplete => OutcomeKind::Dead,
            Duplicate | Filtered | Stale | Unchanged | First | Superseded | Contended | Expired
            | Cancelled | Rejected => OutcomeKind::Skipped,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Lost => "lost",
            Self::Unrouted => "unrouted",
            Self::Invalid => "invalid",
            Self::Loop => "loop",
            Self::Duplicate => "duplicate",
            Self::Filtered => "filtered",
            Self::Stale => "stale",
            Self::Unchanged => "unchanged",
            Self::First => "first",
            Self::Superseded => "superseded",
            Self::Contended => "contended",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
            Self::Overflow => "overflow",
            Self::Rejected => "rejected",
            Self::Incomplete => "incomplete",
        }
    }
}

/// One dispatch that did not end its event.
// It is also stored by position, so it cannot gain fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    pub attempt: u32,
    pub slot: u32,
    pub fence: Fence,
    pub started: Time,
    pub ended: Time,
    pub error: String,
    pub output: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub id: Text,
    pub key: Text,
    pub route: Text,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Text>,
    pub seq: Seq,
    pub outcome: OutcomeKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
    /// Slot, fence, start and output are those of the last dispatch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fence: Option<Fence>,
    pub received: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Time>,
    pub finished: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The dispatches before the last, oldest first; only the latest few are kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Attempt>,
    /// The start of the body, as text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// Under `result = true`, at most one of these two holds the whole result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_base64: Option<String>,
    /// Why the result is missing, or is not what the action gave.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result_error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<Box<Author>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejected_by: Option<Box<Author>>,
}

impl Outcome {
    /// When its first dispatch began, as far as `earlier` reaches back.
    pub fn first_started(&self) -> Option<Time> {
        self.earlier.first().map(|first| first.started).or(self.started)
    }

    /// What `body` holds of an event's body or element.
    pub fn start_of_body(body: &[u8]) -> Cow<'_, str> {
        let start = &body[..body.len().min(BODY_BYTES)];
        // The strict check is much faster, and nearly always passes.
        str::from_utf8(start).map_or_else(|_| String::from_utf8_lossy(start), Into::into)
    }
}
