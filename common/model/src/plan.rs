//! An event with its templates rendered: all that the core needs to admit it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Cause, Digest, Item, Text, Time, wire::Scale};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub cause: Option<Cause>,
    /// One per route and element, a route's together and in order. Never empty: without a route
    /// there is one, under [`NO_ROUTE`](crate::NO_ROUTE).
    pub candidates: Vec<Candidate>,
}

/// An event on one route. Its id and key are always within their limits: where they cannot be
/// rendered, the sender's are used.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub route: Text,
    pub id: Text,
    pub key: Text,
    /// Always inline here.
    pub item: Option<Item>,
    pub fit: Fit,
}

/// Whether the event matches its route. If not, the text says why, in at most `OUTPUT_BYTES`.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "most match, and a box would slow those")]
pub enum Fit {
    Matched(RuleValues),
    Filtered(String),
    Invalid(String),
    Unrouted(String),
}

impl Fit {
    /// What the rules' templates gave, if the event matched its route.
    pub fn values(&self) -> Option<&RuleValues> {
        match self {
            Self::Matched(values) => Some(values),
            Self::Filtered(_) | Self::Invalid(_) | Self::Unrouted(_) => None,
        }
    }
}

/// What the route's templates gave. Each field is set only if the route has that rule.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleValues {
    /// Only if `pool` is a template and not plain text.
    pub pool: Option<Text>,
    pub version: Option<Version>,
    pub changed: Option<Digest>,
    pub delay: Option<Delay>,
    pub write: Option<Write>,
    pub signal: Option<Signal>,
    pub tenant: Option<Text>,
    pub weight: Option<u32>,
    pub priority: Option<i64>,
    /// The name of each of its limits that has `per`, and what that gave.
    pub limits: Vec<(Text, Text)>,
    /// If the id is a known sender's delivery id: a hash of the sender's key, or [`NO_URL_KEY`].
    pub delivery_scope: Option<u64>,
    /// Under `dedupe = "off"`: a hash that is new for each message, and the same when Keylane
    /// redelivers it.
    pub arrival_scope: Option<u64>,
    /// The id as release 0.1 remembered it, if that kept the quotes of an `Idempotency-Key`.
    pub quoted_id: Option<Text>,
    /// The `when` of `approve` is false.
    pub needs_no_approval: bool,
    /// A part has only this and what its id needs. The rest is rendered for the joined event.
    pub part: Option<Box<PartName>>,
}

/// What a `join`'s templates gave.
#[derive(Clone, Debug, PartialEq)]
pub struct PartName {
    pub on: Text,
    pub name: Text,
}

/// The scope of a delivery that names no key. Its `Idempotency-Key` is that of an id with no scope.
pub const NO_URL_KEY: u64 = 0;

/// A number, or a timestamp's seconds since 1970, times 10^9.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub i128);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delay {
    For(Duration),
    Until(Time),
}

/// Who wrote what, for `contention`. A writer's name holds at most `KEY_BYTES`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub writer: Text,
    pub value: Digest,
}

/// A change to a group's desired state. A version holds at most `KEY_BYTES`.
#[derive(Clone, Debug, PartialEq)]
pub struct Signal {
    pub scale: Option<Scale>,
    pub deploy: Option<Text>,
}
