//! The pipeline at a glance, as `keylane status` shows it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    controls::{ApprovalView, PauseView},
    flow::LimitView,
    groups::GroupView,
    routes::RouteView,
    services::{Refusal, ScheduleView, ServiceView},
};
use crate::{Text, Time, stall::Stall};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub name: String,
    /// The active coordinator.
    pub coordinator: Text,
    pub now: Time,
    /// Unfinished events that are not running, held and blocked ones included.
    pub waiting: u64,
    pub running: u64,
    pub dead: u64,
    /// Dead letters that were ever dropped to make room.
    #[serde(default)]
    pub dead_dropped: u64,
    pub held: u64,
    pub blocked: u64,
    pub keys: u64,
    /// Messages in INBOX that are not yet admitted.
    pub unread: u64,
    pub oldest_waiting: Option<Time>,
    pub remembered_ids: u64,
    #[serde(default)]
    pub ids: IdOutlook,
    pub stale_results: u64,
    pub takeovers: u64,
    pub slots: Vec<SlotView>,
    pub pools: Vec<PoolView>,
    pub routes: Vec<RouteView>,
    /// Without their members past the first hundred.
    pub groups: Vec<GroupView>,
    /// The first hundred.
    pub held_keys: Vec<Text>,
    /// The first hundred.
    pub paused_keys: Vec<Text>,
    /// The latest, one per route and key.
    pub fights: Vec<Fight>,
    /// The latest: lost writes, lost leases, stale results, caps that were hit.
    pub incidents: Vec<Incident>,
    /// What holds the pipeline back right now.
    pub warnings: Vec<String>,
    /// What has stood still for some seconds, with the cause and the cure.
    #[serde(default)]
    pub stalls: Vec<Stall>,
    /// What the running ingests have refused lately, the latest first.
    #[serde(default)]
    pub refusals: Vec<Refusal>,
    /// The fingerprint of the rules in force.
    pub config: String,
    /// Their `revision`.
    #[serde(default)]
    pub revision: u32,
    pub services: Vec<ServiceView>,
    pub storage: Vec<StorageView>,
    /// Without their values.
    #[serde(default)]
    pub limits: Vec<LimitView>,
    /// How many tenants have unfinished events.
    #[serde(default)]
    pub tenants: u64,
    /// Those of routes and selections, and of the first hundred keys.
    #[serde(default)]
    pub pauses: Vec<PauseView>,
    /// Those that the running ingests have.
    #[serde(default)]
    pub schedules: Vec<ScheduleView>,
    /// How many events await approval.
    #[serde(default)]
    pub awaiting_approval: u64,
    /// The oldest hundred of them.
    #[serde(default)]
    pub approvals: Vec<ApprovalView>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct IdOutlook {
    /// How many ids can be remembered, over all routes.
    pub cap: u64,
    /// How many have come in each second of the last minute.
    pub per_second: f64,
    /// The dedupe window that the cap holds at that rate, unless none have come.
    pub window_held_seconds: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SlotView {
    pub pool: Text,
    pub slot: u32,
    pub name: Text,
    pub running: u32,
    /// 0 while it drains.
    pub room: u32,
    pub since: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolView {
    /// `_unknown` sums the pools that are not configured and never had an executor.
    pub pool: Text,
    pub slots: Option<u32>,
    pub executors: u32,
    /// Events that could start now, given an executor with room.
    pub runnable: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fight {
    pub route: Text,
    pub key: Text,
    pub writers: Vec<Text>,
    pub skipped: u64,
    pub last: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Incident {
    /// `writes_lost`, `lease_lost`, `stale_result`, `unreadable`, `cap` or `breaker`.
    pub kind: String,
    pub detail: String,
    pub at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StorageView {
    pub stream: String,
    pub bytes: u64,
    pub cap: u64,
}
