//! When an action may start, and when it must stop.

use std::{
    future::{pending, poll_fn},
    pin::pin,
    task::Poll,
    time::Duration,
};

use keylane_config::StopSignal;
use keylane_model::{
    Safeguard,
    wire::{Task, Verdict},
};
use rustix::process::Signal;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::end::AttemptEnd;
use crate::{guard::StopMethod, tenure::Tenure};

#[derive(Clone, Copy, Debug)]
pub(super) enum StopReason {
    TimedOut(Duration),
    Cancelled,
    Aborted,
    LeaseLost,
}

impl From<StopReason> for AttemptEnd {
    fn from(stop: StopReason) -> Self {
        match stop {
            StopReason::TimedOut(after) => {
                let error = format!("timed out after {}", humantime::format_duration(after));
                Self { timed_out: true, ..Self::failed(error) }
            }
            StopReason::Cancelled => Self::new(Verdict::Cancelled, "cancelled"),
            StopReason::Aborted => Self::new(Verdict::Interrupted, "the executor was told to stop"),
            StopReason::LeaseLost => Self::new(Verdict::Interrupted, "the executor lost its lease"),
        }
    }
}

pub(super) struct StopConditions<'a> {
    idempotent: bool,
    timeout: Option<Duration>,
    method: StopMethod,
    tenure: &'a Tenure,
    cancel: &'a CancellationToken,
    abort: &'a CancellationToken,
}

impl<'a> StopConditions<'a> {
    pub fn new(
        task: &Task,
        timeout: Option<Duration>,
        stop_signal: StopSignal,
        tenure: &'a Tenure,
        cancel: &'a CancellationToken,
        abort: &'a CancellationToken,
    ) -> Self {
        let timeout = timeout.filter(|_| task.idempotent);
        let signal = match stop_signal {
            StopSignal::Term => Signal::TERM,
            StopSignal::Int => Signal::INT,
            StopSignal::Hup => Signal::HUP,
            StopSignal::Quit => Signal::QUIT,
            StopSignal::Usr1 => Signal::USR1,
            StopSignal::Usr2 => Signal::USR2,
        };
        let method = StopMethod { signal: signal.as_raw(), grace: task.grace };
        Self { idempotent: task.idempotent, timeout, method, tenure, cancel, abort }
    }

    pub fn method(&self) -> StopMethod {
        self.method
    }

    /// How long the action has to end after it is asked to stop.
    pub fn grace(&self) -> Duration {
        self.method.grace()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.timeout
    }

    pub fn slot(&self) -> u32 {
        self.tenure.slot
    }

    /// The lease's deadline, and whether it also binds the action once that has started.
    pub fn lease(&self) -> (watch::Receiver<Duration>, bool) {
        (self.tenure.deadline.subscribe(), self.idempotent)
    }

    /// Runs preparations that have no outside effect, and then checks that the action may start.
    pub async fn before_start<T>(
        &self,
        work: impl Future<Output = Result<T, AttemptEnd>>,
    ) -> Result<T, AttemptEnd> {
        let prepared = tokio::select! {
            biased;
            prepared = work => Some(prepared),
            () = self.cancel.cancelled() => None,
            () = self.abort.cancelled() => None,
            () = self.tenure.lost.cancelled() => None,
        };
        match prepared {
            _ if self.cancel.is_cancelled() => Err(StopReason::Cancelled.into()),
            Some(prepared) if self.tenure.is_held() && !self.abort.is_cancelled() => prepared,
            Some(_) | None => Err(AttemptEnd::not_started()),
        }
    }

    /// Completes when the action is to be asked to stop. The time-out counts from the first poll.
    pub async fn asked_to_stop(&self) -> StopReason {
        let timeout = async {
            let Some(after) = self.timeout else { return pending().await };
            tokio::time::sleep(after).await;
            StopReason::TimedOut(after)
        };
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => StopReason::Cancelled,
            () = self.abort.cancelled() => StopReason::Aborted,
            stop = timeout => stop,
        }
    }

    /// Runs `action` in this process. An idempotent one is not polled again once the lease is lost.
    pub async fn while_leased<T>(&self, action: impl Future<Output = T>) -> Result<T, StopReason> {
        let (mut action, mut lost) = (pin!(action), pin!(self.tenure.lost.cancelled()));
        let leased = self.idempotent && Safeguard::LeaseDeadline.holds();
        poll_fn(|cx| {
            if leased && !self.tenure.is_held() {
                return Poll::Ready(Err(StopReason::LeaseLost));
            }
            match action.as_mut().poll(cx) {
                Poll::Pending if leased => {
                    lost.as_mut().poll(cx).map(|()| Err(StopReason::LeaseLost))
                }
                polled => polled.map(Ok),
            }
        })
        .await
    }

    /// Runs an action that is stopped by dropping it.
    pub async fn enforce(&self, action: impl Future<Output = AttemptEnd>) -> AttemptEnd {
        tokio::select! {
            biased;
            ended = self.while_leased(action) => ended.unwrap_or_else(AttemptEnd::from),
            stop = self.asked_to_stop() => stop.into(),
        }
    }
}
