//! The rules of a whole pipeline.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::{flow::LimitRule, group::GroupRule, route::RouteRule};
use crate::{Text, codec::is_default};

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
    /// Rules never replace others that have a higher revision.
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
