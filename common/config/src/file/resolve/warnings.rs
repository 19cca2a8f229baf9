//! Rules that are each valid, but together keep events from ever running.
//!
//! A warning is given only where that is certain from the file, so that none needs silencing.

use std::{collections::BTreeSet, time::Duration};

use humantime::format_duration;
use keylane_model::{RouteRule, Rules, RunRule, Text, plan::Delay};

use super::{resolver::Resolver, templates::literal};
use crate::{file::keys::RouteKeys, routing::parse_delay};

/// The bytes of route names that fit in a message under NATS's default `max_payload`.
const ROUTE_NAME_BYTES: usize = 1000 << 10;

impl Resolver<'_> {
    pub(super) fn warnings(&self, rules: &Rules) {
        self.too_many_names();
        let endless = sources_of_long_chains(rules);
        for route in self.top.routes.items() {
            let (Some(keys), Some(rule)) = (route.value(), rules.routes.get(&*route.name)) else {
                continue;
            };
            Resolver { route: Some(route), ..*self }.route_warnings(keys, rule, rules, &endless);
        }
        let named: BTreeSet<&str> =
            rules.routes.values().flat_map(|it| &it.limits).map(|it| &**it).collect();
        for limit in self.top.limits.items().iter().filter(|own| !named.contains(&*own.name)) {
            let name = &limit.name;
            let message = format!("no route is under the limit {name:?}, so it limits nothing");
            self.warn(limit, message, format!("add limits = [{name:?}] to a route"));
        }
        let sources = self.top.sources.items().iter();
        for source in sources.filter(|own| !self.readers.contains_key(&*own.name)) {
            let name = &source.name;
            let message = format!("no route reads the source {name:?}, so it runs nothing");
            self.warn(source, message, format!("add a route with source = {name:?}"));
        }
    }

    fn route_warnings(
        &self,
        keys: &RouteKeys,
        rule: &RouteRule,
        rules: &Rules,
        endless: &BTreeSet<&Text>,
    ) {
        self.constants(keys);
        self.reports_that_wait(keys, rule, rules);
        if let Some(expire) = rule.expire {
            self.expires_before_start(keys, rule, expire);
            self.expires_between_runs(keys, rule, expire);
            self.expires_before_retry(keys, rule, expire);
        }
        if rule.batch.is_some_and(|batch| batch.size == 1 && !batch.wait.is_zero()) {
            let message = "`batch.wait` does nothing, since a batch of 1 is always full";
            self.warn(&keys.lane.batch, message, "remove `wait`, or raise `size`");
        }
        if rule.block {
            let message = "with `on_failure = \"block\"`, `backlog` does not bound the waiting \
                           events: one that overflows stays, and blocks its key";
            let hint = match keys.lane.backlog.is_inherited {
                true => r#"unset = ["backlog"] on the route drops the default"#,
                false => "remove `backlog`, or let the route's failures be dead letters",
            };
            self.warn(&keys.lane.backlog, message, hint);
        }
        if let Some(key) = rule.run_ahead.and(rule.prevents_chains())
            && !keys.lane.run_ahead.is_inherited
        {
            let message = format!(
                "`run_ahead` does nothing, since under `{key}` a key's events are sent one at a time"
            );
            self.warn(&keys.lane.run_ahead, message, "keep one");
        }
        if rule.on_done.as_ref().is_some_and(|next| endless.contains(&next.source)) {
            let depth = rules.loop_depth;
            let message = format!(
                "the follow-ups from here go past `loop.depth` ({depth}), and the last is dead"
            );
            let hint = "end the chain with a `when`, or if it has an end raise `loop.depth`";
            self.warn(&keys.admission.on_done, message, hint);
        }
    }

    /// A held action keeps its place under a limit, and a report must not wait for what it reports.
    fn reports_that_wait(&self, keys: &RouteKeys, rule: &RouteRule, rules: &Rules) {
        let Some(report) = &rule.on_stuck else { return };
        let readers = self.readers.get(&*report.source).into_iter().flatten();
        for (name, reader) in readers.filter_map(|name| rules.routes.get_key_value(*name)) {
            let shared = reader.limits.iter().find(|limit| rule.limits.contains(limit));
            let wait = match (shared, &reader.approve) {
                (Some(limit), _) => format!("the limit {limit:?}, which this route is under too"),
                (None, Some(approve)) if approve.when.is_none() => "approval".into(),
                (None, _) => continue,
            };
            let message = format!("on the route {name:?}, a report can wait for {wait}");
            self.warn(&keys.lane.on_stuck, message, "send reports to a route without that");
        }
    }

    /// An executor lists all its routes in the one message with which it joins.
    fn too_many_names(&self) {
        let mut bytes = 0;
        let first_beyond = self.top.routes.items().iter().find(|route| {
            bytes += route.name.len() + 1;
            bytes > ROUTE_NAME_BYTES
        });
        if let Some(route) = first_beyond {
            let message = "from here the routes' names pass 1000 KiB, so no executor can join \
                           under the broker's default `max_payload`";
            self.warn(route, message, "shorten the names, split the pipeline, or raise that limit");
        }
    }

    /// Templates that are there to tell events apart, but are the same for all.
    fn constants(&self, route: &RouteKeys) {
        let mut keys = vec![
            (&route.admission.id, "all but the first are duplicates"),
            (&route.admission.changed, "all but a key's first are unchanged"),
        ];
        if let Some(contention) = route.lane.contention.value() {
            keys.extend([&contention.writer, &contention.value].map(|key| (key, "none conflicts")));
        }
        for (key, effect) in keys.into_iter().filter(|(key, _)| literal(key).is_some()) {
            let message = format!("`{}` is the same for every event, so {effect}", key.name);
            self.warn(key, message, "take it from the event, as in {{ body.name }}");
        }
    }

    fn expires_before_start(&self, route: &RouteKeys, rule: &RouteRule, expire: Duration) {
        // These waits count from the arrival, but `expire` from the end of the delay.
        let life = match literal(&route.lane.delay).map(|text| parse_delay(&text)) {
            Some(Ok(Delay::For(delay))) => expire.saturating_add(delay),
            None if rule.delay.is_none() => expire,
            None | Some(Ok(Delay::Until(_)) | Err(_)) => return,
        };
        if let Some(debounce) = rule.debounce.filter(|debounce| life <= debounce.quiet) {
            let message = "an event expires before `debounce.quiet` has passed";
            self.too_short(route, message, debounce.quiet, "lower `quiet`");
        }
        if let Some(batch) = rule.batch.filter(|batch| batch.size > 1 && life <= batch.wait) {
            let message = "an event expires before `batch.wait` has passed, unless its batch fills";
            self.too_short(route, message, batch.wait, "lower `wait`");
        }
    }

    /// A short `expire` beside `cooldown` or `rate` sheds load, which may well be meant. It is not
    /// meant where the newest event stands for all before it.
    fn expires_between_runs(&self, route: &RouteKeys, rule: &RouteRule, expire: Duration) {
        if !rule.supersedes() || rule.delay.is_some() {
            return;
        }
        for (name, pause) in [("cooldown", rule.cooldown), ("rate", start_spacing(rule))] {
            if let Some(pause) = pause.filter(|&pause| expire < pause) {
                let message = format!(
                    "an event can expire while `{name}` holds it, so a key's last change may never run"
                );
                self.too_short(route, &message, pause, &format!("relax `{name}`"));
            }
        }
    }

    fn expires_before_retry(&self, route: &RouteKeys, rule: &RouteRule, expire: Duration) {
        // Of the attempts that nobody asked for, only the second must be within reach.
        let attempts = match rule.run.attempts {
            Some(attempts) if route.run.attempts.is_given() => attempts,
            Some(attempts) => attempts.min(2),
            None => 2,
        };
        let spacing = start_spacing(rule).unwrap_or_default();
        let pause = |failures| shortest_backoff(&rule.run, failures).max(spacing);
        // From the 64th on the pauses are all alike, so a million need not be added up.
        let growing: Duration = (1..attempts.min(64)).map(pause).sum();
        let needed = growing.saturating_add(pause(64).saturating_mul(attempts.saturating_sub(64)));
        if attempts > 1 && expire <= needed {
            let message = format!(
                "an event that keeps failing expires before attempt {attempts}, and is never dead"
            );
            let pauses = if spacing > rule.run.backoff_min { "rate" } else { "backoff" };
            self.too_short(
                route,
                &message,
                needed,
                &format!("lower `attempts` or relax `{pauses}`"),
            );
        }
    }

    fn too_short(&self, route: &RouteKeys, message: &str, needed: Duration, otherwise: &str) {
        let hint = format!("raise `expire` well above {}, or {otherwise}", format_duration(needed));
        self.warn(&route.lane.expire, message, hint);
    }
}

/// The time that `rate` puts between two starts.
fn start_spacing(rule: &RouteRule) -> Option<Duration> {
    rule.rate.map(|rate| rate.per / rate.count)
}

/// The pause after this many failures. Jitter shortens it only at `max`, by up to a fifth.
fn shortest_backoff(run: &RunRule, failures: u32) -> Duration {
    let doubled = run.backoff_min.saturating_mul(2_u32.saturating_pow(failures - 1));
    doubled.min(run.backoff_max - run.backoff_max / 5).max(run.backoff_min)
}

/// The sources at which a follow-up is sure to cause `loop.depth` more, one after another.
fn sources_of_long_chains(rules: &Rules) -> BTreeSet<&Text> {
    let takes_all = |rule: &&RouteRule| {
        let filters = [&rule.when, &rule.split, &rule.id, &rule.version, &rule.changed];
        filters.iter().all(|filter| filter.is_none())
            && rule.contention.is_none()
            && rule.join.is_none()
    };
    let links = rules.routes.values().filter(takes_all);
    let links = Vec::from_iter(links.flat_map(|rule| {
        rule.sources().filter_map(|from| Some((from, &rule.on_done.as_ref()?.source)))
    }));
    let mut sources: BTreeSet<&Text> = links.iter().map(|&(from, _)| from).collect();
    for _ in 1..rules.loop_depth {
        let longer = links.iter().filter(|(_, to)| sources.contains(to));
        sources = longer.map(|&(from, _)| from).collect();
    }
    sources
}
