//! What services tell each other over plain NATS. It is JSON, and fields are only ever added.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Outcome, Protocol, Text,
    stall::Stall,
    view::{Refusal, ScheduleView},
};

/// What every service publishes about itself, every few seconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Presence {
    /// `ingest`, `coordinator` or `executor`.
    pub service: String,
    pub name: String,
    pub instance: u64,
    /// The fingerprint of its rules.
    pub config: String,
    #[serde(default)]
    pub revision: u32,
    /// Of an ingest whose spool does not drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall: Option<Stall>,
    #[serde(default = "first_release")]
    pub version: String,
    #[serde(default)]
    pub protocol: Protocol,
    /// The sources that an ingest bridges. The leader answers with [`BridgeRoutes`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bridges: Vec<Text>,
    /// What an ingest has refused lately.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schedules: Vec<ScheduleView>,
    /// An executor's routes or an ingest's sources; the first hundred.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_secrets: Vec<MissingSecret>,
}

/// A route or source with a secret that a service cannot read or use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MissingSecret {
    pub name: Text,
    /// It names the variable or file, never a value.
    pub cause: String,
    /// Whether it goes on as it was before. If not, it is held back.
    pub keeps_former: bool,
}

/// The only release that does not announce its version.
fn first_release() -> String {
    "0.1.0".into()
}

/// The leader tells all ingests whether the rules in force have a route for these sources.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BridgeRoutes {
    pub routed: BTreeMap<Text, bool>,
}

/// One of the outcomes that a sender waits for. It may be sent twice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Awaited {
    pub index: u32,
    pub total: u32,
    pub outcome: Outcome,
}
