//! Limits and tenants.

use std::{cmp::Reverse, collections::BTreeMap};

use keylane_model::{
    Text,
    view::{BreakerView, LimitValueView, LimitView, PAGE_ROWS, Page, TenantView},
};

use super::context::Views;
use crate::{
    limits::{headroom::tasks, key::LimitKey, size::LimitSize},
    rules::route::Route,
};

/// How many of a limit's values are listed.
const VALUES_LISTED: usize = 100;

impl Views<'_> {
    /// Every limit, or with `name` only the limit and the route of that name. Unlike the other
    /// views, this reads every value that is in use.
    pub fn limits(&self, name: Option<&str>) -> Vec<LimitView> {
        let mut waiting = BTreeMap::<LimitKey, u64>::new();
        for (_, queue, len) in self.schedule.queues.iter() {
            queue.limits().for_each(|key| *waiting.entry(key).or_default() += len);
        }
        for (key, _) in self.state.limits().allowances().iter() {
            waiting.entry(key.clone()).or_default();
        }
        let mut values = BTreeMap::<LimitKey, Vec<LimitValueView>>::new();
        for (key, waiting) in waiting {
            values.entry(whole(&key)).or_default().push(self.limit_value(&key, waiting));
        }
        let limits =
            self.limit_summaries().filter(|(_, it)| name.is_none_or(|name| *it.name == *name));
        Vec::from_iter(limits.map(|(key, limit)| {
            let mut values = values.remove(&key).unwrap_or_default();
            if values.is_empty() && limit.per.is_none() {
                values.push(self.limit_value(&key, 0));
            }
            let is_open =
                |it: &LimitValueView| it.breaker.as_ref().is_some_and(|it| it.opened.is_some());
            values.sort_by_key(|value| Reverse((is_open(value), value.waiting, value.running)));
            let more = values.len() > VALUES_LISTED;
            values.truncate(VALUES_LISTED);
            LimitView { values, more, ..limit }
        }))
    }

    /// Each limit without its values, and the key that stands for all of them.
    pub(super) fn limit_summaries(&self) -> impl Iterator<Item = (LimitKey, LimitView)> {
        let routes = self.state.routes();
        let mut open = BTreeMap::<LimitKey, u64>::new();
        self.state
            .limits()
            .open_breakers()
            .for_each(|key| *open.entry(whole(key)).or_default() += 1);
        let mut users = BTreeMap::<LimitKey, (&Text, Vec<&Route>)>::new();
        for name in routes.rules().limits.keys() {
            users.insert(LimitKey::Whole(name.clone()), (name, Vec::new()));
        }
        for route in routes.by_name().filter(|route| !route.removed) {
            let rule = &route.rule;
            if rule.concurrency.is_some() || rule.rate.is_some() || rule.breaker.is_some() {
                users.insert(LimitKey::Route(routes.id(&route.name)), (&route.name, vec![route]));
            }
            for limit in &rule.limits {
                users.entry(LimitKey::Whole(limit.clone())).and_modify(|(_, all)| all.push(route));
            }
        }
        users.into_iter().map(move |(key, (name, users))| {
            let size = LimitSize::of(&key, routes).unwrap_or_default();
            let per = key.limit().and_then(|name| routes.rules().limits.get(name)?.per.clone());
            let view = LimitView {
                name: name.clone(),
                kind: if key.limit().is_some() { "limit" } else { "route" }.into(),
                running: match per {
                    Some(_) => users.iter().map(|route| u64::from(route.load.concurrent())).sum(),
                    None => tasks(self.state, &key).into(),
                },
                per,
                concurrency: size.concurrency,
                rate: size.rate.map(|rate| format!("{}/{:?}", rate.count, rate.per)),
                burst: size.rate.map(|_| size.burst),
                has_breaker: size.breaker.is_some(),
                waiting: users.iter().map(|it| it.load.unfinished - it.load.running).sum(),
                open_breakers: open
                    .get(&key)
                    .copied()
                    .filter(|_| size.breaker.is_some())
                    .unwrap_or(0),
                values: Vec::new(),
                more: false,
            };
            (key, view)
        })
    }

    fn limit_value(&self, key: &LimitKey, waiting: u64) -> LimitValueView {
        let rule = LimitSize::of(key, self.state.routes()).and_then(|size| size.breaker);
        let breaker = self.state.limits().get(key).map(|it| it.breaker.clone()).unwrap_or_default();
        LimitValueView {
            value: key.value().cloned(),
            running: tasks(self.state, key).into(),
            waiting,
            breaker: rule.map(|rule| BreakerView {
                state: String::from(match (breaker.open, breaker.ramp) {
                    (Some(_), _) => "open",
                    (None, Some(_)) => "ramping",
                    (None, None) => "closed",
                }),
                failures: breaker.failures,
                opened: breaker.open.map(|open| open.since),
                next_probe: (breaker.open.filter(|open| open.probe.is_none()))
                    .map(|open| open.next_probe(rule)),
            }),
        }
    }

    /// Those with the most unfinished events first. It reads every tenant that has any.
    pub fn tenants(&self, limit: usize) -> Page<TenantView> {
        let mut tenants = Vec::from_iter(self.state.tenants().by_name().iter());
        let rows = limit.min(PAGE_ROWS);
        let more = tenants.len() > rows;
        if more {
            tenants.select_nth_unstable_by_key(rows, |(name, it)| (Reverse(it.unfinished), name));
            tenants.truncate(rows);
        }
        tenants.sort_by_key(|(name, it)| (Reverse(it.unfinished), name));
        let rows = tenants.into_iter().map(|(name, tenant)| TenantView {
            tenant: name.clone(),
            weight: tenant.weight,
            waiting: tenant.waiting(),
            running: tenant.running,
        });
        Page { rows: rows.collect(), more }
    }
}

fn whole(key: &LimitKey) -> LimitKey {
    key.limit().map_or_else(|| key.clone(), |name| LimitKey::Whole(name.clone()))
}
