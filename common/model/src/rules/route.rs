//! A route's rules.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    flow::{BreakerRule, Rate},
    run::RunRule,
};
use crate::{
    Protocol, Text,
    codec::is_default,
    follow_up::{FollowUpRule, STUCK},
};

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
    /// The sources that it reads besides `source`.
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

    /// The first setting, if any, that keeps a key's events from being sent to an executor ahead of
    /// their turn. Most such settings need a decision at each start.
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
