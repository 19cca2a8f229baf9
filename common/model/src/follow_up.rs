//! A route's follow-ups, and how the event that one of them makes holds its outcome.
//!
//! An [`Event`] cannot gain fields, so a follow-up has [headers](crate::header::is_internal) that no sender
//! can set. What its body already holds is not repeated there.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Event, Outcome, Text, codec::is_default};

/// The [`origin`] of a follow-up.
pub const ORIGIN: &str = ":origin";
/// The outcome as JSON, or [`IN_BODY`].
pub const OUTCOME: &str = ":outcome";
/// Set to [`IN_BODY`] if the outcome's result is the event's body, and so is not in its JSON.
pub const RESULT: &str = ":result";
pub const IN_BODY: &str = "body";
/// What `on_stuck` follows, and the `outcome` in its report.
pub const STUCK: &str = "stuck";
/// In a report of `on_stuck`: the stuck key. The report must not wait in that key's lane.
pub const STUCK_KEY: &str = ":stuck";
/// In a group's report: the group. The report must not wait in the lane of one of its members.
pub const GROUP: &str = ":group";
/// In the event that a join has made: the one route that it is for.
pub const JOINED: &str = ":joined";

/// An `on_done`, `on_dead` or `on_stuck`. A rule with only a source is stored as that name, which
/// format 1 can read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredRule", into = "StoredRule")]
pub struct FollowUpRule {
    pub source: Text,
    pub send: Sent,
    /// Template.
    pub key: Option<String>,
}

/// What a follow-up has as its body.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sent {
    #[default]
    Outcome,
    Result,
    /// The body or element of the event that ended.
    Event,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredRule {
    Source(Text),
    Table {
        source: Text,
        #[serde(default, skip_serializing_if = "is_default")]
        send: Sent,
        #[serde(default, skip_serializing_if = "is_default")]
        key: Option<String>,
    },
}

impl From<&str> for FollowUpRule {
    fn from(source: &str) -> Self {
        Self { source: source.into(), ..Self::default() }
    }
}

impl From<StoredRule> for FollowUpRule {
    fn from(stored: StoredRule) -> Self {
        match stored {
            StoredRule::Source(source) => Self { source, ..Self::default() },
            StoredRule::Table { source, send, key } => Self { source, send, key },
        }
    }
}

impl From<FollowUpRule> for StoredRule {
    fn from(rule: FollowUpRule) -> Self {
        match rule {
            FollowUpRule { source, send: Sent::Outcome, key: None } => Self::Source(source),
            FollowUpRule { source, send, key } => Self::Table { source, send, key },
        }
    }
}

/// Names the rule that made a follow-up, as its key in the config's `routes`: `deploy.on_dead`.
pub fn origin(route: &str, kind: &str) -> String {
    format!("{route}.on_{kind}")
}

/// Whether [`outcome_json`] needs the event's body.
pub fn outcome_needs_body(event: &Event) -> bool {
    [OUTCOME, RESULT].into_iter().any(|name| event.header(name) == Some(IN_BODY))
}

/// The outcome that a follow-up follows. `None` for any other event.
pub fn outcome_json(event: &Event, body: &Bytes) -> Option<Bytes> {
    match (event.header(OUTCOME)?, event.header(RESULT)) {
        (IN_BODY, _) => Some(body.clone()),
        (json, None) => Some(Bytes::copy_from_slice(json.as_bytes())),
        (json, Some(_)) => {
            let mut outcome: Outcome = serde_json::from_str(json).ok()?;
            outcome.set_result(body);
            Some(serde_json::to_vec(&outcome).expect("plain data").into())
        }
    }
}
