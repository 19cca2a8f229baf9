//! Retrying with growing pauses, and without flooding the log during an outage.

use std::{fmt::Display, time::Duration};

use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const REPORT_EVERY: Duration = Duration::from_secs(30);

/// Pauses after each failure of one job. It logs the first failure, and then one every 30 s.
pub struct Retry {
    job: &'static str,
    pause: Duration,
    reported: Option<Instant>,
}

impl Retry {
    /// `job` is the log message, such as "waiting for the broker".
    pub fn new(job: &'static str) -> Self {
        Self { job, pause: FIRST_PAUSE, reported: None }
    }

    pub fn job(&self) -> &'static str {
        self.job
    }

    pub async fn failed(&mut self, error: &(impl Display + Sync + ?Sized)) {
        if self.reported.is_none_or(|at| at.elapsed() > REPORT_EVERY) {
            tracing::warn!(%error, "{}", self.job);
            self.reported = Some(Instant::now());
        }
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
    }

    pub fn succeeded(&mut self) {
        self.pause = FIRST_PAUSE;
    }

    /// Repeats `attempt` until it succeeds.
    pub async fn until_ok<T, E: Display + Sync, F: Future<Output = Result<T, E>>>(
        &mut self,
        mut attempt: impl FnMut() -> F,
    ) -> T {
        loop {
            let error = match attempt().await {
                Ok(value) => {
                    self.succeeded();
                    return value;
                }
                Err(error) => error,
            };
            self.failed(&error).await;
        }
    }
}
