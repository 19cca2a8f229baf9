//! What a record holds once its event has been dispatched.

use std::time::Duration;

use keylane_model::{Attempt, Fence, Seq, TenureId, Time, stored_record, text, wire::Previous};
use serde::{Deserialize, Serialize};

use crate::limits::key::LimitKey;

#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub phase: Phase,
    pub tenure: TenureId,
    pub number: u64,
    /// The latest dispatch. Its `attempt` is 0 while no action has touched the event.
    pub last: Attempt,
    /// Whether the latest dispatch came back untouched.
    pub handed_back: bool,
    /// Whether a result with the latest fence still counts.
    pub open: bool,
    pub cancelling: bool,
    pub idempotent: bool,
    /// These count from its admission, or from when an operator last retried it.
    pub failures: u32,
    pub losses: u32,
    /// The rest of its batch, or `None` if it is not a batch.
    pub batch: Option<Vec<Seq>>,
    pub earlier: Vec<Attempt>,
    /// In backoff: the least pause that the receiver asked for, or zero.
    pub asked: Option<Duration>,
    /// An operator has told it to run again, so it does not expire and is not superseded.
    pub forced: bool,
    /// The limits that its latest dispatch took.
    pub limits: Vec<LimitKey>,
    /// It is being cancelled for a newer event, and not by an operator.
    pub interrupted: bool,
    /// The `grace` that its latest dispatch was given. A reload does not reach a running action.
    pub grace: Option<Duration>,
    /// How the latest attempt that has ended did so, unless it succeeded.
    pub previous: Option<Previous>,
}

stored_record!(
    Progress { phase, tenure, number, last, open, idempotent }
    optional {
        1: handed_back, 2: cancelling, 3: failures, 4: losses, 5: batch, 6: earlier, 7: asked,
        8: forced,
        9: limits, 10: interrupted,
        11: grace, 12: previous,
    }
);

impl Progress {
    /// The first attempt of one idempotent event.
    pub(crate) fn first(tenure: TenureId, slot: u32, number: u64, fence: Fence, now: Time) -> Self {
        let (error, output) = Default::default();
        Self {
            phase: Phase::Running,
            tenure,
            number,
            last: Attempt { attempt: 1, slot, fence, started: now, ended: now, error, output },
            handed_back: false,
            open: true,
            cancelling: false,
            idempotent: true,
            failures: 0,
            losses: 0,
            batch: None,
            earlier: Vec::new(),
            limits: Vec::new(),
            interrupted: false,
            asked: None,
            forced: false,
            grace: None,
            previous: None,
        }
    }

    /// Whether [`Self::shed`] would drop anything.
    pub(crate) fn can_shed(&self, latest: bool) -> bool {
        let Attempt { error, output, .. } = &self.last;
        !self.earlier.is_empty()
            || (latest && (!output.is_empty() || error.len() > SHED_ERROR_BYTES))
    }

    /// Drops the earlier attempts, and with `latest` the output of the last one too.
    pub(crate) fn shed(&mut self, latest: bool) {
        self.earlier = Vec::new();
        if latest {
            self.last.error = text::head(&self.last.error, SHED_ERROR_BYTES).into();
            self.last.output = String::new();
        }
    }
}

/// What is left of an attempt's error once its output was dropped.
pub const SHED_ERROR_BYTES: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Running,
    Retrying {
        at: Time,
    },
    /// It is not idempotent, and nobody knows how it ended.
    Held,
    /// It is out of attempts under `on_failure = "block"`.
    Blocked,
}

impl Phase {
    /// Whether it stays so until an operator acts.
    pub fn is_stuck(self) -> bool {
        match self {
            Self::Held | Self::Blocked => true,
            Self::Running | Self::Retrying { .. } => false,
        }
    }
}

/// How a dispatch came back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Return {
    Reported,
    Failed,
    /// Its executor said that it stopped the action.
    Interrupted,
    /// Its tenure ended with no result for it, so a late result still counts.
    Lost,
    Untouched,
    /// It failed during an outage that a breaker has noticed, so it spends no attempt.
    Excused,
}
