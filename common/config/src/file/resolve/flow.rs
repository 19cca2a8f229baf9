//! `[limits.*]`, and the keys of a route that say which of several ready events goes first.

use std::time::Duration;

use keylane_model::{BreakerRule, LimitRule, Protocol, Rate, RouteRule, Text};

use super::{resolver::Resolver, templates::ScopeKind};
use crate::{
    file::{
        entry::{Entry, Location},
        keys::{BreakerKeys, LaneKeys, LimitKeys},
        suggestions::suggest,
    },
    template::Template,
};

/// Each of an event's limits is checked at each of its dispatches, and may be stored with it.
const LIMITS_OF_A_ROUTE: usize = 16;

impl Resolver<'_> {
    pub(super) fn limit(&self, at: &Location, keys: &LimitKeys) -> LimitRule {
        if !(keys.concurrency.is_given() || keys.rate.is_given() || keys.breaker.is_given()) {
            let message = format!("the limit {:?} limits nothing", at.name);
            self.wrong_key(at, message, "add `concurrency`, `rate` or `breaker`");
        }
        self.needs(&keys.burst, &[&keys.rate]);
        LimitRule {
            per: self.selector(&keys.per, ScopeKind::Element),
            concurrency: keys.concurrency.get(),
            rate: self.rate(&keys.rate),
            burst: keys.burst.get(),
            breaker: keys.breaker.value().map(breaker),
        }
    }

    /// The route's other keys must already be in `rule`.
    pub(super) fn flow(&self, lane: &LaneKeys, scope: ScopeKind, rule: &mut RouteRule) {
        rule.concurrency = lane.concurrency.get();
        rule.rate = self.rate(&lane.rate);
        rule.burst = lane.burst.get();
        rule.breaker = lane.breaker.value().map(breaker);
        rule.tenant = self.selector(&lane.tenant, scope);
        rule.weight = self.expression(&lane.weight, scope);
        rule.priority = self.expression(&lane.priority, scope);
        rule.backlog = lane.backlog.get();
        rule.interrupt = lane.interrupt.get().unwrap_or(false);
        rule.limits = self.limits_of(lane, scope);
        self.needs(&lane.burst, &[&lane.rate]);
        self.needs(&lane.weight, &[&lane.tenant]);
        if lane
            .weight
            .text()
            .and_then(|text| text.trim().parse().ok())
            .is_some_and(|it: f64| !(1.0..=1000.0).contains(&it))
        {
            self.wrong_value(&lane.weight, "`weight` is out of range", "give 1 to 1000");
        }
        if rule.tenant.is_some() {
            // An executor of the first release would run the action without telling it the tenant.
            rule.executor_protocol = rule.executor_protocol.max(Protocol::CURRENT);
        }
        rule.run_ahead = lane.run_ahead.get().filter(|&most| most > 1);
        if rule.run_ahead.is_some() && !rule.run.idempotent {
            let hint = "after a lost executor, events that ran ahead run again; keep one";
            self.refuse(&lane.run_ahead, "`idempotent = false`", hint);
        }
        if rule.interrupt {
            let conflicts = [
                (!rule.run.idempotent, "`idempotent = false`", "such an action is never cut short"),
                (rule.batch.is_some(), "`batch`", "a batch runs every event"),
                (
                    rule.shared,
                    r#"`lock = "shared"`"#,
                    "the newer event would not wait for the older",
                ),
            ];
            for (_, other, why) in conflicts.into_iter().filter(|(is_set, ..)| *is_set) {
                self.refuse(&lane.interrupt, other, &format!("{why}; keep one"));
            }
        }
    }

    fn limits_of(&self, lane: &LaneKeys, scope: ScopeKind) -> Vec<Text> {
        let (named, known) = (lane.limits.items(), self.top.limits.items());
        if named.len() > LIMITS_OF_A_ROUTE {
            let hint = format!("name at most {LIMITS_OF_A_ROUTE}");
            self.wrong_key(&lane.limits, "the route has too many `limits`", hint);
        }
        let mut names = Vec::new();
        for (entry, name) in named.iter().filter_map(|entry| Some((entry, entry.text()?))) {
            names.push(Text::from(name));
            let Some(limit) = known.iter().find(|limit| limit.name == name) else {
                let others = known.iter().map(|limit| limit.name.as_str());
                let hint = suggest(name, others, format!("add [limits.{name}]"));
                self.wrong_value(entry, format!("there is no limit {name:?}"), hint);
                continue;
            };
            let per = limit.value().and_then(|keys| Template::compile(keys.per.text()?).ok());
            let lacking = [
                ("tenant", "tenant", !lane.tenant.is_given()),
                ("item", "split", scope != ScopeKind::Element),
            ];
            for (used, key, lacks) in lacking {
                if lacks && per.as_ref().is_some_and(|per| per.uses(used)) {
                    let message = format!("the `per` of the limit {name:?} uses `{used}`");
                    self.wrong_value(entry, message, format!("give this route a `{key}`"));
                }
            }
        }
        names.sort();
        names.dedup();
        names
    }

    fn rate(&self, key: &Entry<String>) -> Option<Rate> {
        let rate = parse_rate(key.text()?);
        if rate.is_none() {
            let hint = r#"give 1 to 1000000 starts in 1ms to 31d: "10/s", "100/5m", "1000/h""#;
            self.wrong_value(key, "`rate` is not a rate", hint);
        }
        rate
    }
}

fn breaker(keys: &BreakerKeys) -> BreakerRule {
    BreakerRule {
        failures: keys.failures.get().unwrap_or(20),
        probe: keys.probe.get().unwrap_or(Duration::from_secs(10)),
    }
}

fn parse_rate(text: &str) -> Option<Rate> {
    let (count, period) = text.split_once('/')?;
    let (count, period) = (count.trim().parse().ok()?, period.trim());
    let one = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
    let per = humantime::parse_duration(&format!("{one}{period}")).ok()?;
    let periods = Duration::from_millis(1)..=Duration::from_secs(31 * 24 * 3600);
    ((1..=1_000_000).contains(&count) && periods.contains(&per)).then_some(Rate { count, per })
}
