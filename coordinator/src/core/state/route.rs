//! A route as the core has known it. One that leaves the config stays, for its waiting events.

use std::sync::Arc;

use keylane_model::{DEFAULT_POOL, RouteRule, Text, text};
use serde::{Deserialize, Serialize};

use crate::core::rules::rate::Pace;

/// An index into the routes, which are never removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RouteId(pub u32);

impl RouteId {
    /// The route of events that have none.
    pub const NONE: Self = Self(0);
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Route {
    pub name: Text,
    pub rule: Arc<RouteRule>,
    /// For events that rendered none: the last `pool` that was plain text.
    pub pool: Text,
    pub removed: bool,
    pub paused: bool,
    /// It has had its first message.
    pub opened: bool,
    pub pace: Pace,
    /// Running tasks, and the events in them.
    pub tasks: u32,
    pub running: u64,
    pub unfinished: u64,
    pub done: u64,
    pub dead: u64,
    pub skipped: u64,
}

impl Route {
    pub fn new(name: Text) -> Self {
        Self {
            name,
            rule: Arc::default(),
            pool: DEFAULT_POOL.into(),
            removed: true,
            paused: false,
            opened: false,
            pace: Pace::default(),
            tasks: 0,
            running: 0,
            unfinished: 0,
            done: 0,
            dead: 0,
            skipped: 0,
        }
    }

    pub fn configure(&mut self, rule: RouteRule) {
        if text::is_pool(&rule.run.pool) {
            self.pool = rule.run.pool.as_str().into();
        }
        if rule.rate != self.rule.rate {
            self.pace = Pace::default();
        }
        self.rule = Arc::new(rule);
        self.removed = false;
    }
}
