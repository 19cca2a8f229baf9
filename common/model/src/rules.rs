//! The part of a config that the coordinator decides by. Templates are held as their source.
//!
//! Rules are stored as JSON. A new field must be read as its default when it is missing, and be
//! left out at its default. No default may ever change, since stored rules rely on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    Protocol, Text,
    codec::is_default,
    flow::{BreakerRule, LimitRule, Rate},
    follow_up::{FollowUpRule, STUCK},
};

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
    /// Rules never replace those with a higher one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: BTreeMap<Text, LimitRule>,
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
            revision: 0,
            limits: BTreeMap::new(),
        }
    }
}

impl Rules {
    pub fn longest_keep(&self) -> Option<Duration> {
        self.routes.values().filter_map(|rule| rule.keep).max()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RouteRule {
    #[serde(skip_serializing_if = "is_default")]
    pub source: Text,
    /// Expression.
    #[serde(skip_serializing_if = "is_default")]
    pub split: Option<String>,
    /// Expression.
    #[serde(skip_serializing_if = "is_default")]
    pub when: Option<String>,
    /// Template.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<String>,
    /// Template.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    /// Expression.
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<String>,
    /// Template.
    #[serde(skip_serializing_if = "is_default")]
    pub changed: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub skip_first: bool,
    /// `None` takes the pipeline's.
    #[serde(skip_serializing_if = "is_default")]
    pub dedupe_window: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub dedupe: DedupeRule,
    #[serde(skip_serializing_if = "is_default")]
    pub shared: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub coalesce: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub debounce: Option<Debounce>,
    #[serde(skip_serializing_if = "is_default")]
    pub batch: Option<Batch>,
    #[serde(skip_serializing_if = "is_default")]
    pub concurrency: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub rate: Option<Rate>,
    #[serde(skip_serializing_if = "is_default")]
    pub cooldown: Option<Duration>,
    /// Template.
    #[serde(skip_serializing_if = "is_default")]
    pub delay: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub expire: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub contention: Option<Contention>,
    #[serde(skip_serializing_if = "is_default")]
    pub pinned: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub run: RunRule,
    /// `on_failure = "block"`.
    #[serde(skip_serializing_if = "is_default")]
    pub block: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub on_done: Option<FollowUpRule>,
    #[serde(skip_serializing_if = "is_default")]
    pub on_dead: Option<FollowUpRule>,
    /// The route's action, if it is `group`: the coordinator performs that itself.
    #[serde(skip_serializing_if = "is_default")]
    pub signal: Option<SignalRule>,
    /// The oldest protocol of an executor that may be sent this route's tasks.
    #[serde(skip_serializing_if = "is_default")]
    pub executor_protocol: Protocol,
    /// The named limits that its events are under.
    #[serde(skip_serializing_if = "is_default")]
    pub limits: Vec<Text>,
    /// How many starts may come at once under `rate`. `None` is 1.
    #[serde(skip_serializing_if = "is_default")]
    pub burst: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub breaker: Option<BreakerRule>,
    /// Template.
    #[serde(skip_serializing_if = "is_default")]
    pub tenant: Option<String>,
    /// Expression.
    #[serde(skip_serializing_if = "is_default")]
    pub weight: Option<String>,
    /// Expression.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub backlog: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub interrupt: bool,
    /// How many of a key's chained events may have started with no stored result. `None` is 1.
    #[serde(skip_serializing_if = "is_default")]
    pub run_ahead: Option<u32>,
    /// Whether the action's whole result is kept.
    #[serde(skip_serializing_if = "is_default")]
    pub result: bool,
    /// How long its ended events can be replayed.
    #[serde(skip_serializing_if = "is_default")]
    pub keep: Option<Duration>,
    /// Those that it reads beside `source`.
    #[serde(skip_serializing_if = "is_default")]
    pub more_sources: Vec<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub join: Option<JoinRule>,
    #[serde(skip_serializing_if = "is_default")]
    pub approve: Option<ApproveRule>,
    #[serde(skip_serializing_if = "is_default")]
    pub on_stuck: Option<FollowUpRule>,
}

impl RouteRule {
    pub fn sources(&self) -> impl Iterator<Item = &Text> + Clone {
        std::iter::once(&self.source).chain(&self.more_sources)
    }

    pub fn reads(&self, source: &str) -> bool {
        self.sources().any(|own| &**own == source)
    }

    /// Its `on_done`, `on_dead` and `on_stuck`, each with what it follows.
    pub fn follow_ups(&self) -> impl Iterator<Item = (&'static str, &FollowUpRule)> {
        let all = [("done", &self.on_done), ("dead", &self.on_dead), (STUCK, &self.on_stuck)];
        all.into_iter().filter_map(|(kind, rule)| Some((kind, rule.as_ref()?)))
    }

    /// The first of its keys, if any, under which a key's events cannot be sent to an executor
    /// ahead of their turn. Most need a decision at each start.
    pub fn prevents_chains(&self) -> Option<&'static str> {
        let keys = [
            (!self.run.idempotent, "idempotent = false"),
            (self.run.grace.is_some(), "grace"),
            (self.shared, "lock = \"shared\""),
            (self.debounce.is_some(), "debounce"),
            (self.interrupt, "interrupt"),
            (self.coalesce, "coalesce"),
            (self.batch.is_some(), "batch"),
            (self.cooldown.is_some(), "cooldown"),
            (self.expire.is_some(), "expire"),
            (self.concurrency.is_some(), "concurrency"),
            (self.rate.is_some(), "rate"),
            (self.breaker.is_some(), "breaker"),
            (!self.limits.is_empty(), "limits"),
            (self.result, "result"),
            (self.approve.is_some(), "approve"),
        ];
        keys.into_iter().find_map(|(is_set, key)| is_set.then_some(key))
    }

    /// Whether only the newest of a key's waiting events runs.
    pub fn supersedes(&self) -> bool {
        self.coalesce || self.debounce.is_some() || self.interrupt
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinRule {
    /// Template. Without it, a key has one open join.
    pub on: Option<String>,
    /// Template.
    pub part: String,
    pub needs: Vec<Text>,
    pub wait: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApproveRule {
    /// Expression. Without it, every event needs approval.
    pub when: Option<String>,
    pub expire: Duration,
}

/// Where an id counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DedupeRule {
    #[default]
    Route,
    Key,
    /// Only Keylane's own redeliveries are duplicates.
    Off,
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
    /// How long a stopped action has to end. If it is set, that holds after a lost lease too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grace: Option<Duration>,
}

impl RunRule {
    /// The oldest protocol of an executor that can keep this rule.
    pub fn executor_protocol(&self) -> Protocol {
        if self.grace.is_some() { Protocol::CURRENT } else { Protocol::FIRST }
    }
}

impl Default for RunRule {
    fn default() -> Self {
        Self {
            pool: DEFAULT_POOL.into(),
            attempts: Some(5),
            backoff_min: Duration::from_secs(1),
            backoff_max: Duration::from_secs(300),
            idempotent: true,
            grace: None,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub health: Option<HealthRule>,
    /// `on_failure = "rollback"`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollback: bool,
    /// A source, like `on_settled`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_halted: Option<Text>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_settled: Option<Text>,
}

impl GroupRule {
    pub fn run(&self, step: Step) -> Option<&RunRule> {
        match step {
            Step::Start => Some(&self.start),
            Step::Stop => Some(&self.stop),
            Step::Check => self.health.as_ref().map(|health| &health.run),
        }
    }

    /// The actions that it has.
    pub fn runs(&self) -> impl Iterator<Item = (Step, &RunRule)> {
        Step::ALL.into_iter().filter_map(|step| Some((step, self.run(step)?)))
    }

    /// The sources that its reports go to.
    pub fn reports_to(&self) -> impl Iterator<Item = &Text> {
        self.on_halted.iter().chain(&self.on_settled)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HealthRule {
    pub run: RunRule,
    pub every: Duration,
    pub failures: u32,
}

/// The actions of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Start,
    Stop,
    Check,
}

impl Step {
    pub const ALL: [Self; 3] = [Self::Start, Self::Stop, Self::Check];
    /// How the route and the key of a check end.
    pub const CHECK_SUFFIX: &str = ":health";

    /// The route that this step's tasks run under. No configured route has a colon.
    pub fn route(self, group: &str) -> Text {
        match self {
            Self::Start => format!("{group}:start").into(),
            Self::Stop => format!("{group}:stop").into(),
            Self::Check => format!("{group}{}", Self::CHECK_SUFFIX).into(),
        }
    }
}

/// The member that a start, stop or check acts on. Its templates see these four names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub group: Text,
    pub index: u32,
    pub version: Text,
    pub host: Option<Text>,
}
