//! Why an event is not running, in words, with the command that clears it.

use keylane_model::{
    Seq, Time,
    view::Obstacle,
    wire::{Selection, still_running},
};

use super::context::Views;
use crate::{
    lanes::record::Record,
    limits::{
        headroom::{Hold, headroom},
        key::LimitKey,
        outage::describe,
    },
    rules::{approve, expire, join},
    scheduler::{
        gate::Gate,
        readiness::{Queue, Readiness, Timer, WaitReason, readiness},
        seats::{SeatNeed, free_route_rooms},
    },
    shell::{self, argument},
    tasks::{grace, suspects::Isolation, tenure::Tenure},
};

fn obstacle(kind: &str, detail: impl Into<String>) -> Obstacle {
    Obstacle { kind: kind.into(), detail: detail.into(), until: None, remedy: None }
}

fn until(at: Time, obstacle: Obstacle) -> Obstacle {
    Obstacle { until: Some(at), ..obstacle }
}

fn cleared_by(command: String, obstacle: Obstacle) -> Obstacle {
    Obstacle { remedy: Some(format!("keylane {command}")), ..obstacle }
}

/// `key` is already an [`argument`].
fn unlock(key: &str, settlement: &str) -> String {
    match key.strip_prefix("-- ") {
        Some(_) => format!("unlock --as {settlement} {key}"),
        None => format!("unlock {key} --as {settlement}"),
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

impl Views<'_> {
    /// `None` while it runs.
    pub(super) fn obstacle(&self, seq: Seq) -> Option<Obstacle> {
        let record = self.state.lanes().event(seq)?;
        let key = argument(&record.key);
        let (attempt, error) =
            record.progress.as_ref().map_or((0, ""), |it| (it.last.attempt, &it.last.error));
        let reason = match readiness(self.state, seq, record, self.now) {
            Readiness::Ready(queue) => return Some(self.queue_obstacle(seq, &queue)),
            Readiness::Over(_) => {
                return Some(obstacle("ready", "it is about to end without running"));
            }
            Readiness::Waiting(reason) => reason,
        };
        Some(match reason {
            WaitReason::Running => {
                let tenure = self.state.tenures().get(record.progress.as_ref()?.tenure)?;
                let ends = tenure.revoked?.at + grace::of_task(self.state, seq);
                let detail =
                    format!("{}, and its action may still be using its `grace`", tenure.loss());
                until(ends, obstacle("grace", detail))
            }
            WaitReason::InBatch => return None,
            WaitReason::Chained => match self.state.lanes().lane(&record.key)?.events().front() {
                Some(&first) if first != seq => self.behind(first)?,
                _ => obstacle(
                    "behind",
                    "its key's executor is handing back the events that it was sent ahead",
                ),
            },
            WaitReason::Held if self.witness(record).is_some() => {
                let detail = format!(
                    "its action outlived its executor and is still running; {:?} will report its end",
                    self.witness(record)?.name
                );
                obstacle("still_running", detail)
            }
            WaitReason::Held => {
                let detail = format!(
                    "held: it is not idempotent, and how it ended is unknown ({error}); \
                     find out, then settle it as done, failed or retry"
                );
                cleared_by(unlock(&key, "done"), obstacle("held", detail))
            }
            WaitReason::Blocked if record.is_flawed() => {
                let why = record.details().flaw.as_ref().map_or("", |flaw| &flaw.detail);
                let detail = format!("it blocks its key, since it cannot run: {why}");
                cleared_by(unlock(&key, "failed"), obstacle("blocked", detail))
            }
            WaitReason::Blocked => {
                let detail =
                    format!("it blocks its key, since attempt {attempt} was its last: {error}");
                cleared_by(format!("retry {key}"), obstacle("blocked", detail))
            }
            WaitReason::Paused if self.state.lanes().is_paused(&record.key) => {
                self.paused("its key", Selection::of_key(record.key.clone()))
            }
            WaitReason::Paused => {
                let selection = self.state.pauses().holding(record, self.state.routes()).next()?;
                self.paused(&selection.to_string(), selection.clone())
            }
            WaitReason::GroupHalted => {
                let group = record.details().member.as_ref().map_or("", |member| &member.group);
                cleared_by(
                    format!("group rollback {group}"),
                    obstacle("halted", "its group is halted"),
                )
            }
            WaitReason::Approval => {
                let route = &self.state.routes()[record.route];
                let deadlines =
                    [approve::deadline(&route.rule, record), expire::deadline(&route.rule, record)];
                Obstacle {
                    until: deadlines.into_iter().flatten().min(),
                    remedy: Some(shell::approve(seq, record, route)),
                    ..obstacle("approval", "it awaits approval, and expires without it")
                }
            }
            WaitReason::Join => self.join_obstacle(record)?,
            WaitReason::Behind(other) => self.behind(other)?,
            WaitReason::Until(timer, at) => until(
                at,
                match timer {
                    Timer::Backoff => {
                        let detail = format!("in backoff after attempt {attempt} failed: {error}");
                        cleared_by(format!("retry {key}"), obstacle("backoff", detail))
                    }
                    Timer::Delay => obstacle("delay", "its route delays it"),
                    Timer::Debounce => obstacle("debounce", "it waits for its key to go quiet"),
                    Timer::Cooldown => {
                        obstacle("cooldown", "its key is cooling down after the last event")
                    }
                    Timer::Batch => obstacle("batch", "it waits for its batch to fill"),
                },
            ),
        })
    }

    fn join_obstacle(&self, record: &Record) -> Option<Obstacle> {
        let part = record.marks().part.as_ref()?;
        let rule = self.state.routes()[record.route].rule.join.as_ref();
        let Some(open) = rule.and_then(|rule| join::of_part(self.state, rule, record, self.now))
        else {
            return Some(obstacle("join", "its join is complete, and is about to enter its lane"));
        };
        let on = if part.on.is_empty() { String::new() } else { format!(" on {:?}", part.on) };
        let (name, missing) = (&part.name, open.missing.join(", "));
        let detail = format!("it is the part {name} of a join{on}; missing: {missing}");
        Some(Obstacle { until: join::deadline(self.state, record), ..obstacle("join", detail) })
    }

    fn paused(&self, what: &str, selection: Selection) -> Obstacle {
        let pause = self.pause(selection);
        let by = pause.author.map(|author| format!(" by {author}")).unwrap_or_default();
        let found = obstacle("paused", format!("{what} is paused{by}"));
        Obstacle { until: pause.until, remedy: Some(pause.remedy), ..found }
    }

    /// The executor that says that a held event's action is still running.
    pub(super) fn witness(&self, record: &Record) -> Option<&Tenure> {
        let fence = record.progress.as_ref().filter(|_| record.is_unaccounted())?.last.fence;
        self.state.tenures().values().find(|it| still_running::is_listed(&it.offer.routes, fence))
    }

    fn behind(&self, seq: Seq) -> Option<Obstacle> {
        let first = self.state.lanes().event(seq)?;
        let detail = format!(
            "behind event {:?} (route {})",
            first.id,
            self.state.routes().name(first.route)
        );
        let detail = match first.progress.as_ref().is_some_and(|progress| progress.interrupted) {
            true => format!(
                "{detail}, which is being stopped for it; under `interrupt`, a key that never stops \
                 changing never finishes a run"
            ),
            false => detail,
        };
        let ahead = self.obstacle(seq);
        if let Some(approval) = ahead.as_ref().filter(|it| it.kind == "approval") {
            let detail = format!("{detail}, which awaits approval");
            return Some(Obstacle { kind: "behind".into(), detail, ..approval.clone() });
        }
        if let Some(pause) = ahead.as_ref().filter(|it| it.kind == "paused") {
            let detail = format!("{detail}, and {}", pause.detail);
            return Some(Obstacle { kind: "behind".into(), detail, ..pause.clone() });
        }
        let remedy = match ahead {
            // These end by themselves, and no command ends them sooner.
            Some(Obstacle { kind, .. }) if matches!(&*kind, "grace" | "still_running") => None,
            Some(Obstacle { remedy: Some(remedy), .. }) => Some(remedy),
            Some(_) | None => Some(format!("keylane cancel {}", argument(&first.id))),
        };
        Some(Obstacle { remedy, ..obstacle("behind", detail) })
    }

    fn queue_obstacle(&self, seq: Seq, queue: &Queue) -> Obstacle {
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
            let detail = "the broker lost writes, so dispatch waits for the old leases to run out";
            (obstacle("recovering", detail), None)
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
