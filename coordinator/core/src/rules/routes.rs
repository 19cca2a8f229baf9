//! The part of the state that holds the rules in force, and every route that there has been.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Index,
    sync::Arc,
    time::Duration,
};

use keylane_model::{
    DEFAULT_POOL, NO_ROUTE, OutcomeKind, Protocol, RouteRule, Rules, Step, Text, Time,
    codec::json::Json, stored_record, wire::Capacity,
};
use serde::{Deserialize, Serialize};

use super::route::{Load, Route, RouteId};

const UNLIMITED: Capacity = Capacity {
    ids: u64::MAX,
    keys: u64::MAX,
    waiting_bytes: u64::MAX,
    dead_letters: u64::MAX,
    dead_bytes: u64::MAX,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RouteFact {
    /// It had its first message.
    Opened(RouteId),
    Paused {
        route: Text,
        paused: bool,
    },
    /// Its rules have `split`, for the first time.
    Splits(RouteId),
    /// Its rules have `changed`, for the first time.
    Compares(RouteId),
    /// Its `rate` has changed, and the new one counts from this start under the old.
    LastStarted(RouteId, Time),
}

#[derive(Clone, Debug)]
pub struct Routes {
    rules: Json<Arc<Rules>>,
    /// `None` until the first rules come.
    capacity: Json<Option<Capacity>>,
    all: Vec<Route>,
    /// Pools that were once configured, or ever had an executor.
    known_pools: BTreeSet<Text>,
    ids: BTreeMap<Text, RouteId>,
}

stored_record!(Routes { rules, capacity, all, known_pools } derived { ids });

impl Default for Routes {
    fn default() -> Self {
        let all = vec![Route::new(NO_ROUTE.into())];
        Self::restore(Rules::default(), None, all, [DEFAULT_POOL.into()].into())
    }
}

impl Index<RouteId> for Routes {
    type Output = Route;

    fn index(&self, id: RouteId) -> &Route {
        &self.all[id.0 as usize]
    }
}

impl Routes {
    pub(crate) fn restore(
        rules: Rules,
        capacity: Option<Capacity>,
        all: Vec<Route>,
        known_pools: BTreeSet<Text>,
    ) -> Self {
        let (rules, capacity) = (Json(Arc::new(rules)), Json(capacity));
        Self { rules, capacity, all, known_pools, ids: BTreeMap::new() }
    }

    /// The same `Arc` for as long as the rules stay the same.
    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    pub fn is_configured(&self) -> bool {
        self.capacity.is_some()
    }

    pub fn capacity(&self) -> Capacity {
        self.capacity.unwrap_or(UNLIMITED)
    }

    pub fn name(&self, id: RouteId) -> &Text {
        &self[id].name
    }

    pub fn find(&self, name: &str) -> Option<RouteId> {
        self.ids.get(name).copied()
    }

    pub fn id(&self, name: &str) -> RouteId {
        self.find(name).unwrap_or(RouteId::NONE)
    }

    /// Every route, including that of events which have none.
    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.all.iter()
    }

    /// The routes that were ever configured, in the order of their names.
    pub fn by_name(&self) -> impl Iterator<Item = &Route> {
        self.ids.values().map(|&id| &self[id])
    }

    pub fn known_pools(&self) -> &BTreeSet<Text> {
        &self.known_pools
    }

    /// The pool's `slots`, if it is configured with them.
    pub fn slots(&self, pool: &str) -> Option<u32> {
        self.rules.pools.get(pool).copied().flatten()
    }

    pub fn dedupe_window(&self, id: RouteId) -> Duration {
        self[id].rule.dedupe_window.unwrap_or(self.rules.dedupe_window)
    }

    pub(crate) fn apply(&mut self, fact: &RouteFact) {
        match fact {
            RouteFact::Opened(id) => self.route(*id).opened = true,
            RouteFact::Splits(id) => self.route(*id).has_split = true,
            RouteFact::Compares(id) => self.route(*id).has_changed = true,
            RouteFact::LastStarted(id, at) => {
                let route = self.route(*id);
                route.rule.rate.into_iter().for_each(|rate| route.limiter.start(rate, 1, *at));
            }
            RouteFact::Paused { route, paused } => self.route(self.id(route)).paused = *paused,
        }
    }

    pub(crate) fn configure(&mut self, rules: &Rules, capacity: Capacity) {
        self.all.iter_mut().for_each(|route| route.removed = true);
        for (name, rule) in &rules.routes {
            self.configure_route(name.clone(), rule.clone());
        }
        for (name, rule) in &rules.groups {
            for (step, run) in rule.runs() {
                let executor_protocol = match step {
                    Step::Start | Step::Stop => run.executor_protocol(),
                    // Release 0.1 knows a member's task only as a start or a stop.
                    Step::Check => Protocol::CURRENT,
                };
                let rule =
                    RouteRule { run: run.clone(), executor_protocol, ..RouteRule::default() };
                self.configure_route(step.route(name), rule);
            }
        }
        self.known_pools.extend(rules.pools.keys().cloned());
        (self.rules, self.capacity) = (Json(Arc::new(rules.clone())), Json(Some(capacity)));
    }

    fn configure_route(&mut self, name: Text, rule: RouteRule) {
        let id = *self.ids.entry(name.clone()).or_insert_with(|| {
            self.all.push(Route::new(name));
            RouteId(self.all.len() as u32 - 1)
        });
        self.route(id).configure(rule);
    }

    pub(crate) fn note_pool(&mut self, pool: &Text) {
        self.known_pools.insert(pool.clone());
    }

    pub(crate) fn note_admitted(&mut self, id: RouteId) {
        self.route(id).load.unfinished += 1;
    }

    pub(crate) fn note_removed(&mut self, id: RouteId) {
        self.route(id).load.unfinished -= 1;
    }

    pub(crate) fn note_dispatched(&mut self, id: RouteId, events: u64, now: Time) {
        let route = self.route(id);
        route.load.tasks += 1;
        route.load.running += events;
        if let Some(rate) = route.rule.rate {
            route.limiter.start(rate, route.rule.burst.unwrap_or(1), now);
        }
    }

    pub(crate) fn note_returned(&mut self, id: RouteId, events: u64) {
        let load = &mut self.route(id).load;
        load.tasks -= 1;
        load.running -= events;
    }

    /// A held task's action may now still be running, or no longer.
    pub(crate) fn note_unaccounted(&mut self, id: RouteId, is_unaccounted: bool) {
        let count = &mut self.route(id).load.unaccounted;
        *count = if is_unaccounted { *count + 1 } else { *count - 1 };
    }

    pub(crate) fn rewind(&mut self, now: Time) {
        self.all.iter_mut().for_each(|route| route.limiter.rewind(now));
    }

    pub(crate) fn note_outcome(&mut self, id: RouteId, kind: OutcomeKind) {
        let route = self.route(id);
        match kind {
            OutcomeKind::Done => route.done += 1,
            OutcomeKind::Dead => route.dead += 1,
            OutcomeKind::Skipped => route.skipped += 1,
        }
    }

    /// `events` gives each unfinished event's route, and the size of its task if it leads one that
    /// is running.
    pub(crate) fn rebuild(&mut self, events: impl Iterator<Item = (RouteId, Option<u64>)>) {
        let ids = self.all.iter().zip(0..).skip(1).map(|(it, id)| (it.name.clone(), RouteId(id)));
        self.ids = ids.collect();
        self.all.iter_mut().for_each(|route| route.load = Load::default());
        for (id, running) in events {
            let load = &mut self.route(id).load;
            load.unfinished += 1;
            load.tasks += u32::from(running.is_some());
            load.running += running.unwrap_or(0);
        }
    }

    pub(crate) fn derived(&self) -> impl PartialEq + std::fmt::Debug {
        (&self.ids, Vec::from_iter(self.all.iter().map(|route| route.load)))
    }

    fn route(&mut self, id: RouteId) -> &mut Route {
        &mut self.all[id.0 as usize]
    }
}
