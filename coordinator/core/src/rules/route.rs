//! One route. A route that leaves the config stays here, for the sake of its waiting events.

use std::sync::Arc;

use keylane_model::{
    DEFAULT_POOL, DedupeRule, RouteRule, Text, codec::json::Json, stored_record, text,
};
use serde::{Deserialize, Serialize};

use super::rate::RateLimiter;

/// An index into the routes, which are never removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RouteId(pub u32);

impl RouteId {
    /// The route of events that have none.
    pub const NONE: Self = Self(0);
}

#[derive(Clone, Debug)]
pub struct Route {
    pub name: Text,
    pub rule: Json<Arc<RouteRule>>,
    /// For events that rendered no pool: the last `pool` that was plain text.
    pub pool: Text,
    pub removed: bool,
    pub paused: bool,
    /// It has had its first message.
    pub opened: bool,
    /// It has or had `split`, so an id of the form `ID#N` may be an element's.
    pub has_split: bool,
    /// It has or had `changed`, so its keys may have a previous value.
    pub has_changed: bool,
    /// It has or had `dedupe = "key"`, so ids may be remembered for a key.
    pub has_key_dedupe: bool,
    pub limiter: RateLimiter,
    /// Its outcomes so far.
    pub done: u64,
    pub dead: u64,
    pub skipped: u64,
    pub load: Load,
}

stored_record!(
    Route { name, rule, pool, limiter, done, dead, skipped }
    optional { 1: removed, 2: paused, 3: opened, 4: has_split, 5: has_changed, 6: has_key_dedupe }
    derived { load }
);

/// A route's unfinished work.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub unfinished: u64,
    /// Running tasks, and the events in them.
    pub tasks: u32,
    pub running: u64,
    /// Held tasks whose action may still be running.
    pub unaccounted: u32,
}

impl Load {
    /// The tasks that count towards `concurrency`.
    pub fn concurrent(self) -> u32 {
        self.tasks + self.unaccounted
    }
}

impl Route {
    pub fn new(name: Text) -> Self {
        Self {
            name,
            rule: Json::default(),
            pool: DEFAULT_POOL.into(),
            removed: true,
            paused: false,
            opened: false,
            has_split: false,
            has_changed: false,
            has_key_dedupe: false,
            limiter: RateLimiter::default(),
            done: 0,
            dead: 0,
            skipped: 0,
            load: Load::default(),
        }
    }

    pub(super) fn configure(&mut self, rule: RouteRule) {
        if text::is_pool(&rule.run.pool) {
            self.pool = rule.run.pool.as_str().into();
        }
        if rule.rate != self.rule.rate {
            self.limiter = RateLimiter::default();
        }
        self.has_key_dedupe |= rule.dedupe == DedupeRule::Key;
        self.rule = Json(Arc::new(rule));
        self.removed = false;
    }
}
