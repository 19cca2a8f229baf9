//! `backoff`: the pause before another attempt.

use std::time::Duration;

use keylane_model::{Fence, RunRule};

/// A receiver cannot put an event off for longer than this at a time.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

/// Doubles from `min` with each failure, plus up to a quarter as jitter, and never passes `max`
/// unless the receiver asked for more.
pub fn pause(rule: &RunRule, failures: u32, fence: Fence, asked: Option<Duration>) -> Duration {
    let doubled = rule.backoff_min.saturating_mul(1 << failures.saturating_sub(1).min(31));
    let longest = doubled.saturating_add(doubled / 4).min(rule.backoff_max);
    let shortest = (longest - longest / 5).max(rule.backoff_min).min(longest);
    let jitter = (xxhash_rust::xxh3::xxh3_64(&fence.0.to_le_bytes()) % 1024) as u32;
    let pause = shortest + (longest - shortest) / 1024 * jitter;
    pause.max(asked.unwrap_or_default().min(LONGEST_RETRY_AFTER))
}
