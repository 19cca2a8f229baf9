//! `backoff`: the pause before another attempt.

use std::time::Duration;

use keylane_model::{Fence, RunRule, Time};

use crate::lanes::progress::Progress;

/// A receiver cannot put an event off, or hold a breaker open, for longer than this at a time.
pub const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

/// When a backoff that was set to end `at` does end. A reload may have shortened it.
pub fn until(rule: &RunRule, progress: &Progress, at: Time) -> Time {
    match progress.asked {
        Some(_) => at.min(progress.last.ended + longest(rule, progress)),
        None => at,
    }
}

/// The longest that the event's current backoff can be.
pub fn longest(rule: &RunRule, progress: &Progress) -> Duration {
    // Release 0.1 did not store what the receiver had asked for.
    let asked = progress.asked.unwrap_or(LONGEST_RETRY_AFTER);
    pause(rule, progress.failures, progress.last.fence, Some(asked))
}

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
