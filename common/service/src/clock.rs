//! The time of day.

use std::time::SystemTime;

use keylane_model::Time;

use crate::host;

/// The time on this machine's clock, which may jump in either direction.
pub fn wall_clock() -> Time {
    match host::simulated() {
        Some(host) => host.wall_clock(),
        None => Time(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
    }
}
