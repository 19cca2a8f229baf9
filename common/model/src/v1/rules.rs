//! Rules in format 1.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::Text;

#[derive(Serialize, Deserialize)]
pub struct Rules {
    routes: BTreeMap<Text, RouteRule>,
    groups: BTreeMap<Text, GroupRule>,
    pools: BTreeMap<Text, Option<u32>>,
    sealed: BTreeSet<Text>,
    dedupe_window: Duration,
    loop_depth: u32,
    loop_events: u32,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RouteRule {
    source: Text,
    split: Option<String>,
    when: Option<String>,
    key: Option<String>,
    id: Option<String>,
    version: Option<String>,
    changed: Option<String>,
    skip_first: bool,
    dedupe_window: Option<Duration>,
    shared: bool,
    coalesce: bool,
    debounce: Option<Debounce>,
    batch: Option<Batch>,
    concurrency: Option<u32>,
    rate: Option<Rate>,
    cooldown: Option<Duration>,
    delay: Option<String>,
    expire: Option<Duration>,
    contention: Option<Contention>,
    pinned: bool,
    run: RunRule,
    block: bool,
    on_done: Option<Text>,
    on_dead: Option<Text>,
    signal: Option<SignalRule>,
}

#[derive(Clone, Serialize, Deserialize)]
struct RunRule {
    pool: String,
    attempts: Option<u32>,
    backoff_min: Duration,
    backoff_max: Duration,
    idempotent: bool,
}

/// What later formats mean by a route with no `run`.
impl Default for RunRule {
    fn default() -> Self {
        Self {
            pool: "default".into(),
            attempts: Some(5),
            backoff_min: Duration::from_secs(1),
            backoff_max: Duration::from_secs(300),
            idempotent: true,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Debounce {
    quiet: Duration,
    max: Option<Duration>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Batch {
    size: u32,
    wait: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
struct Rate {
    count: u32,
    per: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
struct Contention {
    writer: String,
    value: String,
    limit: u32,
    window: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
struct SignalRule {
    group: Text,
    scale_by: Option<String>,
    scale_to: Option<String>,
    deploy: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct GroupRule {
    min: u32,
    max: u32,
    count: u32,
    version: Text,
    hosts: Vec<Text>,
    parallel: u32,
    start: RunRule,
    stop: RunRule,
}
