//! Whether an event may start, and if not, why. Dispatch and `why` both go by this.

use keylane_model::{Reason, Seq, Text, Time};

use super::{
    rules::{batch, coalesce, cooldown, expire},
    slots::home_slot,
    state::{Ending, Lane, Phase, Place, Record, Route, RouteId, State},
};

#[derive(Debug)]
pub enum Standing {
    /// Only its route's limits and an executor's room stand in its way.
    Ready(Queue),
    Waiting(Hindrance),
    /// It must end without running.
    Over(Ending),
}

/// What keeps one event from being ready.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hindrance {
    Running,
    /// It runs with the first of its batch.
    InBatch,
    Held,
    Blocked,
    KeyPaused,
    GroupHalted,
    Behind,
    Until(Timer, Time),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timer {
    Backoff,
    Delay,
    Debounce,
    Cooldown,
    Batch,
}

/// Ready events that the same things keep from starting.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue {
    pub pool: Text,
    pub route: RouteId,
    /// The home slot, if the route is pinned.
    pub slot: Option<u32>,
}

/// What keeps all of a route's ready events from starting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Removed,
    Paused,
    Concurrency(u32),
    Rate(Time),
}

impl Route {
    pub fn limit(&self, now: Time) -> Option<Limit> {
        let full = self.rule.concurrency.filter(|&most| self.tasks >= most);
        let paced = || self.rule.rate.map(|rate| self.pace.next(rate, now)).filter(|&at| at > now);
        match () {
            () if self.removed => Some(Limit::Removed),
            () if self.paused => Some(Limit::Paused),
            () => full.map(Limit::Concurrency).or_else(|| paced().map(Limit::Rate)),
        }
    }
}

impl Hindrance {
    /// Whether the event still counts as waiting, and so can expire.
    pub fn can_expire(self) -> bool {
        match self {
            Self::Running | Self::InBatch | Self::Held | Self::Blocked => false,
            Self::KeyPaused | Self::GroupHalted | Self::Behind | Self::Until(..) => true,
        }
    }
}

impl State {
    pub fn standing(&self, seq: Seq, record: &Record, now: Time) -> Standing {
        self.hindrance(seq, record, now).map_or_else(Standing::Over, |hindrance| {
            hindrance.map_or_else(|| Standing::Ready(self.queue(record)), Standing::Waiting)
        })
    }

    fn queue(&self, record: &Record) -> Queue {
        let pool = self.pool_of(record);
        let pinned = self.route(record.route).rule.pinned;
        let slots = pinned.then(|| *self.rules.pools.get(pool)?).flatten();
        let slot = slots.and_then(|slots| home_slot(&record.key, slots));
        Queue { pool: pool.clone(), route: record.route, slot }
    }

    fn hindrance(&self, seq: Seq, record: &Record, now: Time) -> Result<Option<Hindrance>, Ending> {
        let until = |timer, at: Option<Time>| {
            at.filter(|&at| at > now).map(|at| Hindrance::Until(timer, at))
        };
        let backoff = match record.phase() {
            Some(Phase::Running) => return Ok(Some(Hindrance::Running)),
            Some(Phase::Held) => return Ok(Some(Hindrance::Held)),
            Some(Phase::Blocked) => return Ok(Some(Hindrance::Blocked)),
            Some(Phase::Retrying { at }) => Some(until(Timer::Backoff, Some(at))),
            None => None,
        };
        if let Some(member) = &record.details().member {
            self.check_input(record)?;
            let group = &self.groups[&member.group];
            group.check_step(member.index, record.is_touched())?;
            let halted = group.halted.as_ref().map(|_| Hindrance::GroupHalted);
            let paused = self.paused_keys.get(&record.key).map(|()| Hindrance::KeyPaused);
            return Ok(halted.or(paused).or(backoff.flatten()));
        }

        let lane = self.lane(record);
        if backoff.is_none() && lane.has_started(seq) {
            return Ok(Some(Hindrance::InBatch));
        }
        self.check_input(record)?;
        let rule = &self.route(record.route).rule;
        coalesce::check(rule, lane, seq, record)?;
        if expire::deadline(rule, record).is_some_and(|at| at <= now) {
            return Err(Ending::because(Reason::Expired, "it waited longer than `expire`"));
        }
        if backoff.is_none() && !(lane.next() == Some(seq) && lane.admits(rule.shared)) {
            return Ok(Some(Hindrance::Behind));
        }
        if self.paused_keys.get(&record.key).is_some() {
            return Ok(Some(Hindrance::KeyPaused));
        }
        Ok(backoff.unwrap_or_else(|| {
            let details = record.details();
            until(Timer::Delay, details.delayed_until)
                .or_else(|| until(Timer::Debounce, details.burst.map(|burst| burst.ends)))
                .or_else(|| until(Timer::Cooldown, cooldown::until(self, record, now)))
                .or_else(|| until(Timer::Batch, batch::until(self, rule.batch?, lane, record)))
        }))
    }

    pub fn lane(&self, record: &Record) -> &Lane {
        self.lanes.get(&record.key).expect("every event but a group's step is in its key's lane")
    }

    fn check_input(&self, record: &Record) -> Result<(), Ending> {
        let batch = record.batch().iter().filter_map(|seq| self.events.get(seq));
        match batch.chain([record]).any(|record| record.place == Place::Gone) {
            true => Err(Ending::because(Reason::Lost, "the broker lost its body")),
            false => Ok(()),
        }
    }
}
