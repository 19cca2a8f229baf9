//! `debounce`: the newest event of a burst runs once the key is quiet, or the burst too long.

use keylane_model::{Debounce, Time};

use crate::lanes::{
    all::Lanes,
    record::{Burst, Record},
};

pub fn burst(lanes: &Lanes, rule: Debounce, record: &Record, now: Time) -> Burst {
    let newest = lanes.lane(&record.key).and_then(|lane| lanes.event(lane.newest(record.route)?));
    let waiting = newest.filter(|record| record.progress.is_none());
    let began = waiting.and_then(|record| record.details().burst).map_or(now, |burst| burst.began);
    let quiet = now + rule.quiet;
    Burst { began, ends: rule.max.map_or(quiet, |max| quiet.min(began + max)) }
}
