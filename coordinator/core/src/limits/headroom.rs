//! Whether a limit lets a task start now, and if not, why. Dispatch and `why` both go by this.

use keylane_model::{RouteRule, Time};

use super::{key::LimitKey, size::LimitSize};
use crate::{lanes::record::Record, state::State};

/// The headroom of a limit that holds nothing back.
pub const UNLIMITED: u32 = u32::MAX;

/// Why nothing can start under a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    RouteRemoved,
    RoutePaused,
    /// Too many results wait for HISTORY or for their follow-ups.
    Results,
    /// The breaker is open, with a probe due at this time or else running.
    Breaker(Option<Time>),
    /// The breaker has closed, and allows only this many at once so far.
    Ramp(u32),
    Concurrency(u32),
    Rate(Time),
}

impl Hold {
    /// When it ends by itself.
    pub fn until(self) -> Option<Time> {
        match self {
            Self::Breaker(probe) => probe,
            Self::Rate(at) => Some(at),
            Self::RouteRemoved
            | Self::RoutePaused
            | Self::Results
            | Self::Ramp(_)
            | Self::Concurrency(_) => None,
        }
    }

    /// Whether the limit is merely busy, so that an event which waits for it gets its turn.
    pub fn is_moving(self) -> bool {
        match self {
            Self::Ramp(_) | Self::Concurrency(_) | Self::Rate(_) => true,
            Self::RouteRemoved | Self::RoutePaused | Self::Results | Self::Breaker(_) => false,
        }
    }
}

/// The named limits that the event is under by the rules in force, in order.
pub fn named_limits(state: &State, record: &Record) -> Vec<LimitKey> {
    let routes = state.routes();
    let mut keys = Vec::from_iter(routes[record.route].rule.limits.iter().filter_map(|limit| {
        let rendered = record.details().limit_values.iter().find(|(own, _)| own == limit);
        Some(match routes.rules().limits.get(limit)?.per {
            // Events that arrived before the limit had `per` share the empty value.
            Some(_) => LimitKey::Value {
                limit: limit.clone(),
                value: rendered.map(|(_, value)| value.clone()).unwrap_or_default(),
            },
            None => LimitKey::Whole(limit.clone()),
        })
    }));
    keys.sort();
    keys.dedup();
    keys
}

/// How many tasks count against the limit's `concurrency`.
pub fn tasks(state: &State, key: &LimitKey) -> u32 {
    match key {
        LimitKey::Route(id) => state.routes()[*id].load.concurrent(),
        LimitKey::Value { .. } | LimitKey::Whole(_) => {
            state.limits().get(key).map_or(0, |allowance| allowance.tasks)
        }
    }
}

/// A route that reads follow-ups is never held back: the results are kept for follow-ups, and those
/// may be waiting for the room that it frees.
fn waits_for_results(state: &State, rule: &RouteRule) -> bool {
    let routes = state.routes();
    let mut follow_ups = routes.iter().flat_map(|route| route.rule.follow_ups());
    rule.result
        && state.results().is_crowded(routes.capacity())
        && follow_ups.all(|(_, follow_up)| !rule.reads(&follow_up.source))
}

/// How many tasks are sure to be allowed to start now. It is never 0.
pub fn headroom(state: &State, key: &LimitKey, now: Time) -> Result<u32, Hold> {
    let Some(size) = LimitSize::of(key, state.routes()) else { return Ok(UNLIMITED) };
    let allowance = state.limits().get(key);
    let limiter = match key {
        LimitKey::Route(id) if state.routes()[*id].removed => return Err(Hold::RouteRemoved),
        LimitKey::Route(id) if state.routes()[*id].paused => return Err(Hold::RoutePaused),
        LimitKey::Route(id) if waits_for_results(state, &state.routes()[*id].rule) => {
            return Err(Hold::Results);
        }
        LimitKey::Route(id) => Some(&state.routes()[*id].limiter),
        LimitKey::Value { .. } | LimitKey::Whole(_) => allowance.map(|it| &it.limiter),
    };
    let (tasks, mut free) = (tasks(state, key), UNLIMITED);
    let below = |most: u32, hold| most.checked_sub(tasks).filter(|&free| free > 0).ok_or(hold);
    if let Some((rule, allowance)) = size.breaker.zip(allowance) {
        if let Some(open) = allowance.breaker.open {
            let next_probe = open.probe.is_none().then(|| open.next_probe(rule));
            if next_probe.is_none_or(|at| at > now) {
                return Err(Hold::Breaker(next_probe));
            }
            free = 1;
        } else if let Some(most) = allowance.breaker.ramp {
            free = below(most, Hold::Ramp(most))?;
        }
    }
    if let Some(most) = size.concurrency {
        free = free.min(below(most, Hold::Concurrency(most))?);
    }
    if let Some(rate) = size.rate {
        match limiter.map(|limiter| limiter.next(rate, size.burst, now)) {
            Some(at) if at > now => return Err(Hold::Rate(at)),
            Some(_) | None => free = 1,
        }
    }
    Ok(free)
}
