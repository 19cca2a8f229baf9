//! The log line for each attempt. Under a breaker, a target that is down does not flood the log.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use keylane_model::{
    text,
    wire::{Task, TaskResult, Verdict},
};
use tokio::time::Instant;
use tracing::{debug, info, warn};

/// How much of an action's output a log line shows.
const LOGGED_OUTPUT: usize = 300;
/// Past this many retryable failures on a route with a breaker, the rest of that minute's are debug
/// lines. Its breakers say when an outage begins and ends.
const FAILURES_A_MINUTE: u64 = 20;
const MINUTE: Duration = Duration::from_secs(60);

/// The log of one route.
pub(super) struct AttemptLog {
    /// A command that succeeds is worth a line. A request or a handler may run too often for that.
    logs_success: bool,
    has_breaker: bool,
    /// When the current minute began, and the failures since.
    failures: Mutex<(Instant, u64)>,
}

impl AttemptLog {
    pub fn new(logs_success: bool, has_breaker: bool) -> Self {
        Self { logs_success, has_breaker, failures: Mutex::new((Instant::now(), 0)) }
    }

    pub fn write(&self, task: &Task, result: &TaskResult, took: Duration) {
        let (route, key, id, attempt) = (&*task.route, &*task.key, &*task.id, task.attempt);
        let output = Some(text::tail(result.output.trim_end(), LOGGED_OUTPUT))
            .filter(|_| !result.output.is_empty());
        let (error, took) = (result.error.as_str(), format_args!("{took:.1?}"));
        match result.verdict {
            Verdict::Done if self.logs_success => {
                info!(route, key, id, attempt, took, output, "action done");
            }
            Verdict::Done => debug!(route, key, id, attempt, took, output, "action done"),
            Verdict::Failed { .. } => {
                let earlier = if self.has_breaker { self.count_failure(Instant::now()) } else { 0 };
                if earlier < FAILURES_A_MINUTE {
                    warn!(route, key, id, attempt, took, error, output, "action failed");
                } else {
                    debug!(route, key, id, attempt, took, error, output, "action failed");
                }
                if earlier == FAILURES_A_MINUTE {
                    warn!(route, "more failures this minute; KEYLANE_LOG=debug shows each");
                }
            }
            Verdict::FailedForGood | Verdict::Invalid => {
                warn!(route, key, id, attempt, took, error, output, "action failed for good");
            }
            Verdict::Cancelled | Verdict::Interrupted => {
                warn!(route, key, id, attempt, took, error, "action stopped");
            }
            Verdict::NotStarted => debug!(route, key, id, "task handed back"),
        }
    }

    /// Returns how many came before it in this minute.
    fn count_failure(&self, now: Instant) -> u64 {
        let mut failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        let (since, count) = &mut *failures;
        if *count == 0 || now.duration_since(*since) >= MINUTE {
            (*since, *count) = (now, 0);
        }
        *count += 1;
        *count - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_are_counted_anew_each_minute() {
        let (log, start) = (AttemptLog::new(false, true), Instant::now());
        let counts = [30, 31, 89, 90].map(|at| log.count_failure(start + Duration::from_secs(at)));
        assert_eq!(counts, [0, 1, 2, 0]);
    }
}
