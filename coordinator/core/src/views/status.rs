//! The pipeline at a glance.

use std::collections::BTreeMap;

use keylane_model::view::{PoolView, RouteView, SlotView, Status};

use super::{context::Views, obstacle_text::RECOVERING};
use crate::{
    lanes::{progress::Phase, record::Record},
    limits::{headroom, key::LimitKey, size::LimitSize},
    scheduler::gate::Gate,
};

const LISTED: usize = 100;
const UNKNOWN_POOL: &str = "_unknown";
/// Bounds the search for events that could start beside their lane's next, and for the oldest.
const EVENTS_SCANNED: usize = 20_000;

impl Views<'_> {
    /// The caller adds what the state does not know: services, storage and what is unread.
    pub fn status(&self) -> Status {
        let state = self.state;
        let running = state.routes().iter().map(|route| route.load.running).sum();
        let mut slots = Vec::from_iter(state.tenures().values().map(|tenure| SlotView {
            pool: tenure.pool.clone(),
            slot: tenure.slot,
            name: tenure.name.clone(),
            running: tenure.running.len() as u32,
            room: tenure.offer.room,
            since: tenure.since,
        }));
        slots.sort_by_key(|slot| (slot.pool.clone(), slot.slot));
        let is_waiting = |seq| {
            state.lanes().task_of(seq).is_some_and(|(_, it)| it.phase() != Some(Phase::Running))
        };
        let oldest =
            state.lanes().events().iter().take(EVENTS_SCANNED).find(|(seq, _)| is_waiting(*seq));
        let held = state.lanes().held().iter().filter_map(|(seq, ())| state.lanes().event(*seq));
        let warnings = [
            state.is_full().then_some("too many events wait, so INBOX is not read until some end"),
            state.tenures().recovering().map(|_| RECOVERING),
        ];
        Status {
            coordinator: state.leadership().coordinator().clone(),
            now: self.now,
            waiting: (state.lanes().events().len() + state.follow_ups().len()) as u64 - running,
            running,
            dead: state.dead_letters().len() as u64,
            dead_dropped: state.dead_letters().evicted(),
            held: state.lanes().held().len() as u64,
            blocked: state.lanes().blocked(),
            keys: state.lanes().by_key().len() as u64,
            oldest_waiting: oldest.map(|(_, record)| record.received),
            remembered_ids: state.remembered_ids(),
            ids: self.id_outlook(),
            stale_results: state.incidents().stale_results(),
            takeovers: state.leadership().claims().saturating_sub(1),
            slots,
            pools: self.pools(),
            limits: self.limit_summaries().map(|(_, limit)| limit).collect(),
            tenants: state.tenants().by_name().len() as u64,
            routes: self.routes(),
            groups: state
                .routes()
                .rules()
                .groups
                .keys()
                .filter_map(|name| self.group(name, LISTED))
                .collect(),
            held_keys: held.take(LISTED).map(|record| record.key.clone()).collect(),
            paused_keys: state
                .lanes()
                .paused_keys()
                .iter()
                .take(LISTED)
                .map(|(key, ())| key.clone())
                .collect(),
            pauses: self.pauses(LISTED),
            awaiting_approval: state.lanes().marked().asked().len() as u64,
            approvals: self.approvals().take(LISTED).collect(),
            fights: state.incidents().fights().collect(),
            incidents: state.incidents().latest().collect(),
            warnings: (warnings.into_iter().flatten().map(String::from))
                .chain(self.crowded.iter().map(|holders| self.crowding(holders)))
                .chain(self.short_window())
                .chain(self.dropped_letters())
                .chain(self.groups_out_of_bounds())
                .collect(),
            config: state.routes().rules().fingerprint(),
            ..Status::default()
        }
    }

    /// A reload changes no count, so one above `max` may wait for a host that never comes.
    fn groups_out_of_bounds(&self) -> impl Iterator<Item = String> {
        self.state.routes().rules().groups.iter().filter_map(|(name, rule)| {
            let (count, min, max) = (self.state.groups()[name].count, rule.min, rule.max);
            (count < min || count > max).then(|| {
                format!(
                    "the group {name} still wants {count} members, outside its min {min} and \
                     max {max}; change that with `keylane group scale`"
                )
            })
        })
    }

    pub fn routes(&self) -> Vec<RouteView> {
        let routes = self.state.routes().by_name();
        let routes = routes.filter(|route| !route.removed || route.load.unfinished > 0);
        Vec::from_iter(routes.map(|route| RouteView {
            route: route.name.clone(),
            source: Vec::from_iter(route.rule.sources().cloned()).join(", ").into(),
            waiting: route.load.unfinished - route.load.running,
            running: route.load.running,
            done: route.done,
            dead: route.dead,
            skipped: route.skipped,
            paused: route.paused,
            removed: route.removed,
            keeps: route.rule.keep.is_some(),
            executors: self.state.tenures().values().filter(|it| it.offer.runs(route)).count()
                as u32,
        }))
    }

    fn pools(&self) -> Vec<PoolView> {
        let state = self.state;
        let known = state.routes().known_pools().iter().map(|pool| (&**pool, 0));
        let mut runnable: BTreeMap<&str, u64> = known.collect();
        let mut allowed = BTreeMap::<LimitKey, u64>::new();
        let mut budget = EVENTS_SCANNED;
        for (id, queue, mut ready) in self.schedule.queues.iter() {
            let (pool, route) = (&queue.pool, &state.routes()[queue.need.route]);
            if budget == 0 && matches!(self.schedule.traffic.gate_of(id), Some(Gate::Limit(_))) {
                continue;
            }
            if route.rule.shared {
                let events = self.schedule.queues.events(id).take(budget);
                for record in events.filter_map(|seq| state.lanes().event(seq)) {
                    let beside = self.shared_behind(record, budget);
                    budget = budget.saturating_sub(1 + beside);
                    ready += beside as u64;
                }
            }
            // More executors would not start what a limit holds back.
            let limits = queue.limits().filter(|key| budget > 0 || key.value().is_none());
            let limits = Vec::from_iter(limits);
            for key in &limits {
                ready = ready.min(*allowed.entry(key.clone()).or_insert_with(|| self.allowed(key)));
            }
            limits.into_iter().for_each(|key| *allowed.entry(key).or_default() -= ready);
            budget = budget.saturating_sub(1);
            let label =
                if state.routes().known_pools().contains(pool) { pool } else { UNKNOWN_POOL };
            *runnable.entry(label).or_default() += ready;
        }
        Vec::from_iter(runnable.into_iter().map(|(pool, runnable)| PoolView {
            pool: pool.into(),
            slots: state.routes().slots(pool),
            executors: state.tenures().values().filter(|tenure| &*tenure.pool == pool).count()
                as u32,
            runnable,
        }))
    }

    /// How many more tasks the limit would let run, given executors for them.
    fn allowed(&self, key: &LimitKey) -> u64 {
        let size = LimitSize::of(key, self.state.routes()).unwrap_or_default();
        let Ok(sure) = headroom::headroom(self.state, key, self.now) else { return 0 };
        let is_broken = self.state.limits().get(key).is_some_and(|it| it.breaker.open.is_some());
        let Some(rate) = size.rate.filter(|_| !is_broken) else { return sure.into() };
        let tasks = headroom::tasks(self.state, key);
        size.concurrency
            .map_or(rate.count, |most| rate.count.min(most.saturating_sub(tasks)))
            .into()
    }

    fn shared_behind(&self, next: &Record, most: usize) -> usize {
        let behind = self.state.lanes().lane_of(next).waiting().skip(1).take(most);
        let behind = behind.map_while(|seq| self.state.lanes().event(seq));
        behind.take_while(|it| next.progress.is_none() && it.route == next.route).count()
    }
}
