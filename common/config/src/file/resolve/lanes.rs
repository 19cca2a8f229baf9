//! The keys of a route that decide when an event may leave its lane.

use std::time::Duration;

use keylane_model::{Batch, Contention, Debounce, RouteRule};

use super::{
    resolver::Resolver,
    templates::{ScopeKind, literal},
};
use crate::{
    file::{
        entry::Entry,
        keys::{ContentionKeys, DebounceKeys, LockChoice, OnFailureChoice, PoolKeys, RouteKeys},
    },
    routing::parse_delay,
};

impl Resolver<'_> {
    /// `rule.run` must already be set.
    pub(super) fn lane(&self, route: &RouteKeys, scope: ScopeKind, rule: &mut RouteRule) {
        let lane = &route.lane;
        rule.shared = lane.lock.get() == Some(LockChoice::Shared);
        rule.coalesce = lane.coalesce.get().unwrap_or(false);
        rule.debounce = lane.debounce.value().and_then(|debounce| self.debounce(debounce));
        rule.batch = lane.batch.value().and_then(|batch| {
            Some(Batch { size: batch.size.get()?, wait: batch.wait.get().unwrap_or_default() })
        });
        rule.cooldown = lane.cooldown.get();
        rule.delay = self.delay(&lane.delay, scope);
        rule.expire = lane.expire.get();
        rule.keep = lane.keep.get();
        rule.contention = lane.contention.value().and_then(|keys| self.contention(keys, scope));
        rule.pinned = lane.pinned.get().unwrap_or(false);
        rule.block = lane.on_failure.get() == Some(OnFailureChoice::Block);

        let newest = "a batch runs every event, and that runs only the newest; keep one";
        if rule.coalesce {
            self.refuse(&lane.batch, "`coalesce`", newest);
        }
        if lane.debounce.is_given() {
            self.refuse(&lane.batch, "`debounce`", newest);
        }
        if rule.shared {
            let why = "shared events run side by side, not one run after another; keep one";
            self.refuse(&lane.batch, r#"`lock = "shared"`"#, why);
            self.refuse(&lane.cooldown, r#"`lock = "shared"`"#, why);
        }
        if rule.pinned {
            self.check_pinned(route, &rule.run.pool);
        }
    }

    fn check_pinned(&self, route: &RouteKeys, pool: &str) {
        let templated = route.run.pool.is_given() && literal(&route.run.pool).is_none();
        let fits = |own: &Entry<PoolKeys>| {
            (templated || own.name == pool) && own.value().is_some_and(|keys| keys.slots.is_given())
        };
        if !self.top.pools.items().iter().any(fits) {
            let pool = if templated { "NAME" } else { pool };
            let hint = format!(
                "a key's home must not move with the executors: add [pools.{pool}] with `slots`"
            );
            self.wrong_key(&route.lane.pinned, "`pinned` needs a pool with `slots`", hint);
        }
    }

    fn debounce(&self, debounce: &DebounceKeys) -> Option<Debounce> {
        let (quiet, max) = (debounce.quiet.get()?, debounce.max.get());
        if max.is_some_and(|max| max < quiet) {
            let hint = "`max` ends a burst that never goes quiet; raise it or leave it out";
            self.wrong_value(&debounce.max, "`max` is below `quiet`", hint);
        }
        Some(Debounce { quiet, max })
    }

    fn contention(&self, keys: &ContentionKeys, scope: ScopeKind) -> Option<Contention> {
        let [writer, value] = [&keys.writer, &keys.value].map(|key| self.selector(key, scope));
        Some(Contention {
            writer: writer?,
            value: value?,
            limit: keys.limit.get().unwrap_or(5),
            window: keys.window.get().unwrap_or(Duration::from_secs(60)),
        })
    }

    fn delay(&self, key: &Entry<String>, scope: ScopeKind) -> Option<String> {
        if literal(key).is_some_and(|delay| parse_delay(&delay).is_err()) {
            let hint = r#"write "30s", "2030-01-01T00:00:00Z" or "{{ body.due }}""#;
            self.wrong_value(key, "`delay` is neither a duration nor a time", hint);
        }
        self.template(key, scope)
    }
}
