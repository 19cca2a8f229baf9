//! The running services, and what the ingests among them report.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Protocol, Text, Time};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServiceView {
    pub service: String,
    pub name: String,
    pub config_differs: bool,
    /// `None` from a coordinator of release 0.1, which does not know it.
    #[serde(default)]
    pub version: Option<String>,
    #[serde(default)]
    pub protocol: Option<Protocol>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleView {
    pub source: Text,
    pub cron: String,
    pub timezone: String,
    pub next: Option<Time>,
}

/// The requests to one source that were refused with one HTTP status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    /// `_unknown` sums the sources that the config does not name.
    pub source: Text,
    pub status: u16,
    pub count: u64,
    /// What the latest of them was told.
    pub reason: String,
    pub last: Time,
}
