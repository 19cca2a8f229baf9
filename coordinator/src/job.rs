//! A background job of which at most one runs at a time.

use std::time::Duration;

use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

/// How long a job that failed waits before it runs again.
pub const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Dropping it aborts the running task. Times are those of the coordinator's monotonic clock.
pub struct Job<T> {
    running: Option<AbortOnDropHandle<T>>,
    not_before: Duration,
}

impl<T> Default for Job<T> {
    fn default() -> Self {
        Self { running: None, not_before: Duration::ZERO }
    }
}

impl<T: Send + 'static> Job<T> {
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn may_start(&self, now: Duration) -> bool {
        !self.is_running() && now >= self.not_before
    }

    pub fn start(&mut self, work: impl Future<Output = T> + Send + 'static) {
        debug_assert!(!self.is_running(), "the job is already running");
        self.running = Some(AbortOnDropHandle::new(tokio::spawn(work)));
    }

    pub fn delay_until(&mut self, time: Duration) {
        self.not_before = time;
    }

    /// Waits for the running task's result, or for ever if none runs. It is safe to cancel.
    pub async fn finished(&mut self) -> Result<T, JoinError> {
        let Some(task) = &mut self.running else { return std::future::pending().await };
        let result = task.await;
        self.running = None;
        result
    }
}
