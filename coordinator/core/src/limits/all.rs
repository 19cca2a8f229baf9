//! The part of the state that knows how much of each limit is in use.

use std::time::Duration;

use keylane_model::{Seq, Time, stored_record};
use serde::{Deserialize, Serialize};

use super::{breaker::Breaker, key::LimitKey, size::LimitSize};
use crate::{
    collections::CowMap,
    lanes::record::Record,
    rules::{rate::RateLimiter, routes::Routes},
};

/// A breaker that has had no event for this long is forgotten.
const BREAKER_KEPT: Duration = Duration::from_secs(600);
/// A full pass of [`Limits::sweep`] takes at most this many calls.
const SWEEPS_PER_PASS: usize = 10;
const LEAST_SWEEP: usize = 4096;
/// About what an allowance takes in a snapshot, apart from its names.
const ALLOWANCE_BYTES: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LimitFact {
    Breaker { key: LimitKey, breaker: Breaker },
}

/// The state of one limit, or of one of its values. It is dropped once it has no tasks, and neither
/// its rate nor its breaker remembers anything.
#[derive(Clone, Debug, Default)]
pub struct Allowance {
    pub limiter: RateLimiter,
    pub breaker: Breaker,
    last_used: Time,
    /// The tasks that count against `concurrency`.
    pub tasks: u32,
}

stored_record!(Allowance { last_used } optional { 1: limiter, 2: breaker } derived { tasks });

#[derive(Clone, Debug, Default)]
pub struct Limits {
    allowances: CowMap<LimitKey, Allowance>,
    swept_to: Option<LimitKey>,
    open_breakers: CowMap<LimitKey, ()>,
    /// Their share of a snapshot, in bytes.
    weight: u64,
}

stored_record!(Limits { allowances, swept_to } derived { open_breakers, weight });

fn weight(key: &LimitKey) -> u64 {
    let names = key.limit().into_iter().chain(key.value());
    (ALLOWANCE_BYTES + names.map(|name| name.len()).sum::<usize>()) as u64
}

impl Limits {
    pub fn get(&self, key: &LimitKey) -> Option<&Allowance> {
        self.allowances.get(key)
    }

    pub fn allowances(&self) -> &CowMap<LimitKey, Allowance> {
        &self.allowances
    }

    pub fn open_breakers(&self) -> impl Iterator<Item = &LimitKey> {
        self.open_breakers.iter().map(|(key, ())| key)
    }

    pub fn weight(&self) -> u64 {
        self.weight
    }

    pub(crate) fn apply(&mut self, fact: &LimitFact, now: Time) {
        let LimitFact::Breaker { key, breaker } = fact;
        self.update(key, now, |allowance| allowance.breaker = breaker.clone());
    }

    /// The task of the event `seq` starts under this limit.
    pub(crate) fn take(&mut self, key: &LimitKey, seq: Seq, routes: &Routes, now: Time) {
        // A route keeps the state of its own `rate` itself.
        let size = LimitSize::of(key, routes).filter(|_| key.limit().is_some());
        self.update(key, now, |allowance| {
            allowance.tasks += 1;
            if let Some(LimitSize { rate: Some(rate), burst, .. }) = size {
                allowance.limiter.start(rate, burst, now);
            }
            if let Some(open) = &mut allowance.breaker.open {
                open.probe = Some(seq);
            }
        });
    }

    /// A task that had come back counts again, because its action may still be running.
    pub(crate) fn take_again(&mut self, record: &Record, now: Time) {
        for key in record.limits() {
            self.update(key, now, |allowance| allowance.tasks += 1);
        }
    }

    /// The clock went back, so whatever lies in the future happened now.
    pub(crate) fn rewind(&mut self, now: Time) {
        self.allowances.for_each_mut(|allowance| {
            allowance.last_used = allowance.last_used.min(now);
            allowance.limiter.rewind(now);
            allowance.breaker.rewind(now);
        });
    }

    /// The event's task no longer counts. Adds its limits and its route to `opened`.
    pub(crate) fn give_back(
        &mut self,
        seq: Seq,
        record: &Record,
        now: Time,
        opened: &mut Vec<LimitKey>,
    ) {
        let route = LimitKey::Route(record.route);
        if opened.last() != Some(&route) {
            opened.push(route);
        }
        for key in record.limits() {
            opened.push(key.clone());
            self.update(key, now, |allowance| {
                allowance.tasks -= 1;
                if let Some(open) = &mut allowance.breaker.open {
                    open.probe.take_if(|probe| *probe == seq);
                }
            });
        }
    }

    /// Frees a share of the allowances that have become idle, and returns their keys.
    pub(crate) fn sweep(&mut self, routes: &Routes, now: Time) -> Vec<LimitKey> {
        let first = self.allowances.iter().next().map(|(key, _)| key.clone());
        let Some(from) = self.swept_to.take().or(first) else { return Vec::new() };
        let share = LEAST_SWEEP.max(self.allowances.len() / SWEEPS_PER_PASS);
        let mut allowances = self.allowances.from(from);
        let idle = allowances.by_ref().take(share).filter(|(key, it)| it.is_idle(key, routes, now));
        let idle = Vec::from_iter(idle.map(|(key, _)| key.clone()));
        self.swept_to = allowances.next().map(|(key, _)| key.clone());
        drop(allowances);
        idle.iter().for_each(|key| self.remove(key));
        idle
    }

    fn update(&mut self, key: &LimitKey, now: Time, change: impl FnOnce(&mut Allowance)) {
        if self.allowances.get(key).is_none() {
            self.allowances.insert(key.clone(), Allowance::default());
            self.weight += weight(key);
        }
        let allowance = self.allowances.get_mut(key).expect("just made");
        let was_open = allowance.breaker.open.is_some();
        change(allowance);
        allowance.last_used = now;
        let Allowance { limiter, breaker, tasks, .. } = allowance;
        if *tasks == 0 && *limiter == RateLimiter::default() && *breaker == Breaker::default() {
            self.remove(key);
        } else if breaker.open.is_some() {
            self.open_breakers.insert(key.clone(), ());
        } else if was_open {
            self.open_breakers.remove(key);
        }
    }

    fn remove(&mut self, key: &LimitKey) {
        self.allowances.remove(key);
        self.open_breakers.remove(key);
        self.weight -= weight(key);
    }

    /// `taken` gives a key for each task that counts against it.
    pub(crate) fn rebuild<'a>(&mut self, taken: impl Iterator<Item = &'a LimitKey>) {
        self.allowances.for_each_mut(|allowance| allowance.tasks = 0);
        for key in taken {
            if let Some(allowance) = self.allowances.get_mut(key) {
                allowance.tasks += 1;
            }
        }
        (self.open_breakers, self.weight) = Default::default();
        for (key, allowance) in self.allowances.iter() {
            self.weight += weight(key);
            if allowance.breaker.open.is_some() {
                self.open_breakers.insert(key.clone(), ());
            }
        }
    }

    pub(crate) fn derived(&self) -> impl PartialEq + std::fmt::Debug {
        let tasks = Vec::from_iter(self.allowances.iter().map(|(_, allowance)| allowance.tasks));
        (tasks, Vec::from_iter(self.open_breakers()), self.weight)
    }
}

impl Allowance {
    /// Whether forgetting it would change nothing that matters.
    fn is_idle(&self, key: &LimitKey, routes: &Routes, now: Time) -> bool {
        let size = LimitSize::of(key, routes).unwrap_or_default();
        let breaker_matters = size.breaker.filter(|_| self.breaker != Breaker::default());
        let breaker_matters = breaker_matters.is_some_and(|rule| {
            let next_probe = self.breaker.open.map(|open| open.next_probe(rule));
            now < self.last_used.max(next_probe.unwrap_or_default()) + BREAKER_KEPT
        });
        let rate_matters =
            size.rate.is_some_and(|rate| !self.limiter.is_idle(rate, size.burst, now));
        self.tasks == 0 && !breaker_matters && !rate_matters
    }
}
