//! `debounce`: the newest event of a burst runs once the key is quiet, or the burst too long.

use keylane_model::{Debounce, Time};

use crate::core::state::{Burst, RouteId, State};

pub fn burst(state: &State, rule: Debounce, route: RouteId, key: &str, now: Time) -> Burst {
    let newest = state.lanes.get(key).and_then(|lane| state.events.get(&lane.newest(route)?));
    let waiting = newest.filter(|record| record.progress.is_none());
    let began = waiting.and_then(|record| record.details().burst).map_or(now, |burst| burst.began);
    let quiet = now + rule.quiet;
    Burst { began, ends: rule.max.map_or(quiet, |max| quiet.min(began + max)) }
}
