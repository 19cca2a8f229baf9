//! `debounce`: the newest event of a burst runs once the key is quiet, or the burst too long.

use keylane_model::{Debounce, RouteRule, Time};

use crate::lanes::{all::Lanes, details::Burst, record::Record};

/// The burst that an arriving event belongs to. An event that has started, or is kept so that it
/// will, has ended its burst.
pub fn burst(lanes: &Lanes, rule: Debounce, record: &Record, now: Time) -> Burst {
    let waiting = lanes.lane(&record.key).and_then(|lane| {
        let kept = lane.turn(record.route).and_then(|turn| turn.kept);
        lanes.event(lane.newest(record.route).filter(|&newest| Some(newest) != kept)?)
    });
    let waiting = waiting.filter(|record| record.progress.is_none());
    let began = waiting.and_then(|record| record.details().burst).map_or(now, |burst| burst.began);
    Burst { began, ends: ends(rule, began, now) }
}

/// Until when the event waits, by the rule in force.
pub fn until(rule: &RouteRule, record: &Record) -> Option<Time> {
    let (rule, details) = (rule.debounce?, record.details());
    match (details.burst, details.quiet_from) {
        (Some(burst), Some(quiet_from)) => Some(ends(rule, burst.began, quiet_from)),
        // Release 0.1 stored only the end.
        (Some(burst), None) => Some(burst.ends.min(ends(rule, burst.began, burst.ends))),
        // A replay is no part of a burst.
        (None, _) if details.age.is_some() => None,
        (None, _) => Some(ends(rule, record.received, record.received)),
    }
}

fn ends(rule: Debounce, began: Time, quiet_from: Time) -> Time {
    let quiet = quiet_from + rule.quiet;
    rule.max.map_or(quiet, |max| quiet.min(began + max))
}
