//! Groups and their members, as `keylane group status` shows them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::obstacle::Obstacle;
use crate::Text;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GroupView {
    pub name: Text,
    /// The desired count and version.
    pub count: u32,
    pub version: Text,
    pub settled: bool,
    /// Members that are up as desired, and not failing their checks.
    pub ready: u32,
    /// Which member halted the group, and why.
    pub halted: Option<String>,
    /// The end of the output of the action that halted it.
    #[serde(default)]
    pub halted_output: Option<String>,
    /// Where `rollback` goes.
    pub settled_version: Option<Text>,
    pub members: Vec<MemberView>,
    /// The members that are up and not failing their checks, by version.
    #[serde(default)]
    pub up: Vec<VersionCount>,
    /// Members whose last check failed.
    #[serde(default)]
    pub failing: u32,
    /// Why no failing member is replaced, if too few others pass their checks.
    #[serde(default)]
    pub healing_withheld: Option<String>,
    /// What failed, if the group went back to its settled version by itself.
    #[serde(default)]
    pub rolled_back: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VersionCount {
    pub version: Text,
    pub members: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MemberView {
    pub index: u32,
    pub version: Text,
    pub host: Option<Text>,
    /// `starting`, `up`, `stopping` or `failed`.
    pub state: String,
    /// Why its start or stop is not running.
    pub obstacle: Option<Obstacle>,
    /// The end of the output of that step's last attempt, if it failed.
    #[serde(default)]
    pub output: Option<String>,
    /// Only while it is up, in a group with `health`.
    #[serde(default)]
    pub health: Option<HealthView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HealthView {
    /// `passing`, `failing` or `unchecked`.
    pub state: String,
    /// Failed checks in a row.
    pub failures: u32,
    /// How often it was replaced since it was last healthy for a while.
    pub replaced: u32,
    /// Why its last check failed, or why its check is not running.
    pub detail: Option<String>,
}
