//! Keys and events, as `keylane why` and `keylane show` show them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{controls::PauseView, obstacle::Obstacle};
use crate::{Attempt, Fence, Outcome, Seq, Text, Time};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyView {
    pub key: Text,
    pub waiting: u64,
    pub running: u64,
    pub paused: bool,
    /// Those that hold all of its events, or any of the listed ones.
    #[serde(default)]
    pub pauses: Vec<PauseView>,
    /// The front of its lane, in order.
    pub events: Vec<EventView>,
}

/// An unfinished event on one route.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EventView {
    pub id: Text,
    pub key: Text,
    pub route: Text,
    pub seq: Seq,
    pub received: Time,
    /// Set while it runs; else `obstacle` is.
    pub running: Option<RunningView>,
    pub obstacle: Option<Obstacle>,
    pub earlier: Vec<Attempt>,
    #[serde(default)]
    pub tenant: Option<Text>,
    #[serde(default)]
    pub priority: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunningView {
    pub attempt: u32,
    pub pool: Text,
    pub slot: u32,
    pub fence: Fence,
    pub started: Time,
}

/// One id's life over all routes. Both lists are empty for an id that is not known.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Life {
    pub id: Text,
    pub unfinished: Vec<EventView>,
    pub outcomes: Vec<Outcome>,
    /// Known while the event is unfinished or a dead letter; else see each outcome's `body`.
    pub arrival: Option<InputView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InputView {
    pub source: String,
    pub subject: Option<String>,
    pub headers: Vec<(String, String)>,
    /// The start of the body or element, as text.
    pub body: String,
    pub body_bytes: u64,
}
