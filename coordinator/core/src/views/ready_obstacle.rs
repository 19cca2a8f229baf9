//! Why an event that is ready has not started: a limit holds it back, or no executor can take it.

use keylane_model::{Seq, view::Obstacle, wire::Selection};

use super::{
    context::Views,
    obstacle_text::{RECOVERING, cleared_by, obstacle, until},
};
use crate::{
    limits::{
        headroom::{Hold, headroom},
        key::LimitKey,
        outage::describe,
    },
    scheduler::{
        gate::Gate,
        queue::Queue,
        seats::{SeatNeed, free_route_rooms},
    },
    shell::argument,
    tasks::{suspects::Isolation, tenure::Tenure},
};

impl Views<'_> {
    pub(super) fn ready_obstacle(&self, seq: Seq, queue: &Queue) -> Obstacle {
        let Queue { pool, need, .. } = queue;
        let (traffic, queues) = (&self.schedule.traffic, &self.schedule.queues);
        // The route comes first, since its pause or removal outweighs any limit.
        let mut limits =
            std::iter::once(LimitKey::Route(need.route)).chain(queue.named_limits.clone());
        let held = limits.find_map(|key| Some((headroom(self.state, &key, self.now).err()?, key)));
        let waits_at = queues.queue_of(seq).and_then(|id| traffic.gate_of(id));
        let (mut obstacle, next) = if let Some((hold, key)) = held {
            let next =
                traffic.first_at(&Gate::Limit(key.clone()), pool).filter(|_| hold.is_moving());
            (self.limit_obstacle(&key, hold), next)
        } else if self.state.tenures().recovering().is_some() {
            (obstacle("recovering", RECOVERING), None)
        } else {
            let mut found = self.executor_obstacle(pool, need);
            if let (Some(Gate::Limit(key)), "ready") = (waits_at, &*found.kind) {
                let limit = describe(self.state, key);
                let detail = format!("{limit} is kept for an event that has waited longer");
                found = obstacle("concurrency", detail);
            }
            let next = traffic.first(pool).filter(|_| found.kind == "no_room");
            (found, next)
        };
        if let Some(next) = next {
            let tenant = |seq| self.state.lanes().event(seq)?.tenant();
            let (priority, first) = (queues.get(next).priority, queues.events(next).next());
            if priority > queue.priority && priority != i64::MAX {
                obstacle.detail += &format!("; an event of priority {priority} is next");
            } else if let Some(other) = first.and_then(tenant).filter(|&it| Some(it) != tenant(seq))
            {
                obstacle.detail += &format!("; the tenant {other:?} is next");
            }
        }
        obstacle
    }

    fn limit_obstacle(&self, key: &LimitKey, hold: Hold) -> Obstacle {
        let limit = describe(self.state, key);
        let name = match key {
            LimitKey::Route(id) => self.state.routes().name(*id),
            LimitKey::Value { limit, .. } | LimitKey::Whole(limit) => limit,
        };
        let found = match hold {
            Hold::RouteRemoved => {
                let detail = format!("{limit} is no longer in the config; add it again, or cancel");
                obstacle("removed", detail)
            }
            Hold::RoutePaused => return self.paused(&limit, Selection::of_route(name.clone())),
            Hold::Results => {
                let detail = format!(
                    "{limit} waits, since too many results wait for HISTORY or for their follow-ups"
                );
                cleared_by("status".into(), obstacle("results", detail))
            }
            Hold::Breaker(_) => {
                let detail = format!("the breaker of {limit} is open, until a probe succeeds");
                cleared_by(format!("limits reset {}", argument(name)), obstacle("breaker", detail))
            }
            Hold::Ramp(most) => {
                let detail =
                    format!("the breaker of {limit} has closed, and allows {most} at once so far");
                obstacle("breaker", detail)
            }
            Hold::Concurrency(most) => {
                let mut detail = format!("{limit} has reached concurrency = {most}");
                if matches!(key, LimitKey::Route(id) if self.state.routes()[*id].load.unaccounted > 0)
                {
                    detail += ", counting held actions that may still run; see `keylane status`";
                } else {
                    detail += "; raise that to run more";
                }
                obstacle("concurrency", detail)
            }
            Hold::Rate(_) => obstacle(
                "rate",
                format!("{limit} has reached its `rate`; raise that to start more"),
            ),
        };
        Obstacle { until: hold.until(), ..found }
    }

    fn executor_obstacle(&self, pool: &str, need: &SeatNeed) -> Obstacle {
        let (route, slot) = (&self.state.routes()[need.route], need.slot);
        let mut in_grace = self.state.tenures().slots_in_grace();
        if let Some(((_, slot), ends)) =
            in_grace.find(|(own, _)| own.0 == pool && Some(own.1) == slot)
        {
            let detail = format!(
                "it is pinned to slot {slot} of pool {pool}, whose lost holder may still be using its `grace`"
            );
            return until(ends, obstacle("grace", detail));
        }
        let holders =
            self.state.tenures().values().filter(|it| &*it.pool == pool && it.offer.room > 0);
        let holders: Vec<_> =
            holders.filter(|it| slot.is_none_or(|slot| slot == it.slot)).collect();
        let mut able = holders.iter().filter(|it| it.offer.runs(route)).peekable();
        let (name, start) = (&route.name, format!("executor --pool {pool}"));
        let has_route_room =
            |it: &Tenure| free_route_rooms(self.state, it).get(&need.route) != Some(&0);
        if !able.clone().any(|it| has_route_room(it))
            && let Some(found) = worker_obstacle(&holders, name, &start)
        {
            return found;
        }
        match slot {
            Some(slot) if holders.is_empty() => {
                let detail = format!("it is pinned to slot {slot} of pool {pool}, which is vacant");
                cleared_by(format!("{start} --slot {slot}"), obstacle("vacant_slot", detail))
            }
            None if holders.is_empty() => {
                cleared_by(start, obstacle("no_executor", format!("pool {pool} has no executor")))
            }
            _ if able.peek().is_none() && holders.iter().any(|it| it.offer.has_route(name)) => {
                let detail = format!(
                    "the executors of pool {pool} are too old for the route {name}; upgrade one"
                );
                obstacle("no_executor", detail)
            }
            _ if able.peek().is_none() => {
                let detail = format!(
                    "no executor that it may use in pool {pool} has the route {name} and its secrets"
                );
                cleared_by(start, obstacle("no_executor", detail))
            }
            _ if need.isolation != Isolation::None => {
                let detail = "it may be what killed its executors, so it waits to run apart";
                cleared_by(start, obstacle("no_room", detail))
            }
            _ if able.any(|it| {
                it.free() > 0
                    && has_route_room(it)
                    && it.suspects.values().all(|&it| it != Isolation::Alone)
            }) =>
            {
                obstacle("ready", "it is about to start")
            }
            Some(slot) => obstacle(
                "no_room",
                format!("it is pinned to slot {slot} of pool {pool}, which is full"),
            ),
            None => cleared_by(
                start,
                obstacle("no_room", format!("every executor of pool {pool} is full")),
            ),
        }
    }
}

/// Why the route's workers on these executors take no task, if it has any.
fn worker_obstacle(holders: &[&Tenure], route: &str, start: &str) -> Option<Obstacle> {
    let rooms = holders.iter().filter_map(|it| Some((&it.name, it.offer.route_room(route)?)));
    let (executor, (_, trouble)) = rooms.min_by_key(|(_, (_, trouble))| trouble.is_empty())?;
    Some(if trouble.is_empty() {
        let detail = format!("every worker of route {route} is busy; raise `processes` or `tasks`");
        cleared_by(start.into(), obstacle("no_room", detail))
    } else {
        let detail = format!(
            "it waits, and spends no attempts, since on {executor:?} the worker of route {route} \
             {trouble}"
        );
        obstacle("worker", detail)
    })
}
