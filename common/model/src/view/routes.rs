//! A route, with its figures and its rules.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Text;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RouteView {
    pub route: Text,
    /// Several have a comma and a space between them.
    pub source: Text,
    pub waiting: u64,
    pub running: u64,
    /// Outcomes so far.
    pub done: u64,
    pub dead: u64,
    pub skipped: u64,
    pub paused: bool,
    /// No longer in the config; listed while events wait for it.
    pub removed: bool,
    /// Executors that can run it.
    pub executors: u32,
    /// Whether it has `keep`, so that its ended events can be replayed.
    #[serde(default)]
    pub keeps: bool,
}

/// A route with its rules in force. Its action is known only to executors.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RouteDetail {
    #[serde(flatten)]
    pub figures: RouteView,
    pub rules: Vec<RuleView>,
}

/// A key of the config, with its value as TOML.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RuleView {
    pub key: String,
    pub value: String,
}
