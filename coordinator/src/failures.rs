//! The latest error of each job that is being retried, so that a stall can name its cause.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use keylane_model::stall::STALLED_AFTER;
use keylane_service::broker::BrokerError;
use tokio::time::Instant;

/// A job that keeps failing does so again within this time: a pause, and then a time-out.
const CURRENT_FOR: Duration = Duration::from_secs(11);

#[derive(Clone)]
pub struct JobFailure {
    /// The job's log message, such as "cannot write to ASIDE".
    pub job: &'static str,
    pub error: BrokerError,
    at: Instant,
    /// When the job began to fail without a break.
    since: Instant,
}

impl JobFailure {
    /// Whether the job must still be failing, because its next try cannot have ended yet.
    fn goes_on(&self) -> bool {
        let next_try = if matches!(self.error, BrokerError::TimedOut(_)) { 7 } else { 2 };
        self.at.elapsed() < Duration::from_secs(next_try)
    }

    pub fn lasted(&self) -> Duration {
        self.since.elapsed()
    }
}

#[derive(Default)]
pub struct Failures(Mutex<BTreeMap<&'static str, JobFailure>>);

impl Failures {
    fn all(&self) -> MutexGuard<'_, BTreeMap<&'static str, JobFailure>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, job: &'static str, error: &BrokerError) {
        let (mut all, at) = (self.all(), Instant::now());
        let since = all.get(job).filter(|last| last.goes_on()).map_or(at, |last| last.since);
        all.insert(job, JobFailure { job, error: error.clone(), at, since });
    }

    /// The failure of a job that matches, and that has done nothing but fail for some seconds.
    pub fn lasting(&self, matches: impl Fn(&str) -> bool) -> Option<JobFailure> {
        self.latest(matches).filter(|it| it.goes_on() && it.at >= it.since + STALLED_AFTER)
    }

    /// The latest failure among the jobs that match, unless it is too old to be current.
    pub fn latest(&self, matches: impl Fn(&str) -> bool) -> Option<JobFailure> {
        let all = self.all();
        let current = all.values().filter(|it| matches(it.job) && it.at.elapsed() < CURRENT_FOR);
        current.max_by_key(|failure| failure.at).cloned()
    }
}
