//! The part of a config that the coordinator decides by. Templates are held as their source.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{Digest, Text};

pub const DEFAULT_POOL: &str = "default";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub routes: BTreeMap<Text, RouteRule>,
    pub groups: BTreeMap<Text, GroupRule>,
    /// Configured pools, with their `slots`.
    pub pools: BTreeMap<Text, Option<u32>>,
    /// Sources with credentials, which a direct publish cannot reach.
    pub sealed: BTreeSet<Text>,
    pub dedupe_window: Duration,
    pub loop_depth: u32,
    pub loop_events: u32,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            routes: BTreeMap::new(),
            groups: BTreeMap::new(),
            pools: BTreeMap::new(),
            sealed: BTreeSet::new(),
            dedupe_window: Duration::from_secs(24 * 3600),
            loop_depth: 16,
            loop_events: 10_000,
        }
    }
}

impl Rules {
    /// Equal for equal rules, wherever they were loaded.
    pub fn fingerprint(&self) -> String {
        format!("{:012x}", Digest::of(&[&crate::codec::encode(self)]).0 >> 80)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RouteRule {
    pub source: Text,
    /// Expression.
    pub split: Option<String>,
    /// Expression.
    pub when: Option<String>,
    /// Template.
    pub key: Option<String>,
    /// Template.
    pub id: Option<String>,
    /// Expression.
    pub version: Option<String>,
    /// Template.
    pub changed: Option<String>,
    pub skip_first: bool,
    /// `None` takes the pipeline's.
    pub dedupe_window: Option<Duration>,
    pub shared: bool,
    pub coalesce: bool,
    pub debounce: Option<Debounce>,
    pub batch: Option<Batch>,
    pub concurrency: Option<u32>,
    pub rate: Option<Rate>,
    pub cooldown: Option<Duration>,
    /// Template.
    pub delay: Option<String>,
    pub expire: Option<Duration>,
    pub contention: Option<Contention>,
    pub pinned: bool,
    pub run: RunRule,
    /// `on_failure = "block"`.
    pub block: bool,
    pub on_done: Option<Text>,
    pub on_dead: Option<Text>,
    /// The route's action, if it is `group`: the coordinator performs that itself.
    pub signal: Option<SignalRule>,
}

/// Where and how often an action runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRule {
    /// Template.
    pub pool: String,
    /// `None` is unlimited.
    pub attempts: Option<u32>,
    pub backoff_min: Duration,
    pub backoff_max: Duration,
    pub idempotent: bool,
}

impl Default for RunRule {
    fn default() -> Self {
        Self {
            pool: DEFAULT_POOL.into(),
            attempts: Some(5),
            backoff_min: Duration::from_secs(1),
            backoff_max: Duration::from_secs(300),
            idempotent: true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Debounce {
    pub quiet: Duration,
    pub max: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub size: u32,
    pub wait: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub count: u32,
    pub per: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contention {
    /// Template.
    pub writer: String,
    /// Template.
    pub value: String,
    pub limit: u32,
    pub window: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignalRule {
    pub group: Text,
    /// Expression. At most one of `scale_by` and `scale_to` is set.
    pub scale_by: Option<String>,
    /// Expression.
    pub scale_to: Option<String>,
    /// Template.
    pub deploy: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupRule {
    pub min: u32,
    pub max: u32,
    /// On the first run only, like `version`.
    pub count: u32,
    pub version: Text,
    pub hosts: Vec<Text>,
    pub parallel: u32,
    pub start: RunRule,
    pub stop: RunRule,
}

/// The two actions of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Start,
    Stop,
}

impl Step {
    /// The route that this step's tasks run under. No configured route has a colon.
    pub fn route(self, group: &str) -> Text {
        match self {
            Self::Start => format!("{group}:start").into(),
            Self::Stop => format!("{group}:stop").into(),
        }
    }
}

/// The member that a start or stop acts on. Its templates see these four names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub group: Text,
    pub index: u32,
    pub version: Text,
    pub host: Option<Text>,
}
