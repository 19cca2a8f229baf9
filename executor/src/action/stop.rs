//! When an action may start, and when it must stop.

use std::{
    future::{pending, poll_fn},
    pin::pin,
    task::Poll,
    time::Duration,
};

use keylane_model::wire::{Task, Verdict};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Ended;
use crate::slot::Tenure;

#[derive(Clone, Copy, Debug)]
pub(super) enum Stop {
    TimedOut(Duration),
    Cancelled,
    Aborted,
    LeaseLost,
}

impl From<Stop> for Ended {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::TimedOut(after) => {
                Self::failed(format!("timed out after {}", humantime::format_duration(after)))
            }
            Stop::Cancelled => Self::new(Verdict::Cancelled, "cancelled"),
            Stop::Aborted => Self::new(Verdict::Interrupted, "the executor was told to stop"),
            Stop::LeaseLost => Self::new(Verdict::Interrupted, "the executor lost its lease"),
        }
    }
}

pub(super) struct Limits<'a> {
    idempotent: bool,
    timeout: Option<Duration>,
    tenure: &'a Tenure,
    cancel: &'a CancellationToken,
    abort: &'a CancellationToken,
}

impl<'a> Limits<'a> {
    pub fn new(
        task: &Task,
        timeout: Option<Duration>,
        tenure: &'a Tenure,
        cancel: &'a CancellationToken,
        abort: &'a CancellationToken,
    ) -> Self {
        let timeout = timeout.filter(|_| task.idempotent);
        Self { idempotent: task.idempotent, timeout, tenure, cancel, abort }
    }

    pub fn slot(&self) -> u32 {
        self.tenure.slot
    }

    /// The lease's deadline, and whether it also binds the action once that has started.
    pub fn lease(&self) -> (watch::Receiver<Duration>, bool) {
        (self.tenure.deadline.subscribe(), self.idempotent)
    }

    /// Runs work that has no effect yet, and then checks that the action may start.
    pub async fn before_start<T>(
        &self,
        work: impl Future<Output = Result<T, Ended>>,
    ) -> Result<T, Ended> {
        let prepared = tokio::select! {
            biased;
            prepared = work => Some(prepared),
            () = self.cancel.cancelled() => None,
            () = self.abort.cancelled() => None,
            () = self.tenure.lost.cancelled() => None,
        };
        match prepared {
            _ if self.cancel.is_cancelled() => Err(Stop::Cancelled.into()),
            Some(prepared) if self.tenure.is_held() && !self.abort.is_cancelled() => prepared,
            Some(_) | None => Err(Ended::not_started()),
        }
    }

    /// Completes when the action is to be asked to stop. The time-out counts from the first poll.
    pub async fn asked_to_stop(&self) -> Stop {
        let timeout = async {
            let Some(after) = self.timeout else { return pending().await };
            tokio::time::sleep(after).await;
            Stop::TimedOut(after)
        };
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Stop::Cancelled,
            () = self.abort.cancelled() => Stop::Aborted,
            stop = timeout => stop,
        }
    }

    /// Runs `action` within this process, and takes not one more step of it without the lease.
    pub async fn while_leased<T>(&self, action: impl Future<Output = T>) -> Result<T, Stop> {
        let (mut action, mut lost) = (pin!(action), pin!(self.tenure.lost.cancelled()));
        poll_fn(|cx| {
            if self.idempotent && !self.tenure.is_held() {
                return Poll::Ready(Err(Stop::LeaseLost));
            }
            match action.as_mut().poll(cx) {
                Poll::Pending if self.idempotent => {
                    lost.as_mut().poll(cx).map(|()| Err(Stop::LeaseLost))
                }
                polled => polled.map(Ok),
            }
        })
        .await
    }

    /// Runs an action that is stopped by dropping it.
    pub async fn enforce(&self, action: impl Future<Output = Ended>) -> Ended {
        tokio::select! {
            biased;
            ended = self.while_leased(action) => ended.unwrap_or_else(Ended::from),
            stop = self.asked_to_stop() => stop.into(),
        }
    }
}
