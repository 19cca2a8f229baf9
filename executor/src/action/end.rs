//! The end of an attempt, as every kind of action reports it.

use std::sync::Arc;

use bytes::Bytes;
use keylane_model::{
    ActionResult,
    wire::{Task, Verdict},
};

/// How an attempt ended, before secrets are masked in its texts and they are cut to size.
#[derive(Debug)]
pub(super) struct AttemptEnd {
    pub verdict: Verdict,
    pub error: String,
    pub output: Bytes,
    pub timed_out: bool,
    /// It may be left out unless the task asked for it.
    pub result: Option<Arc<ActionResult>>,
}

impl AttemptEnd {
    pub fn new(verdict: Verdict, error: impl Into<String>) -> Self {
        Self { verdict, error: error.into(), output: Bytes::new(), timed_out: false, result: None }
    }

    pub fn done() -> Self {
        Self::new(Verdict::Done, "")
    }

    pub fn failed(error: impl Into<String>) -> Self {
        Self::new(Verdict::Failed { retry_after: None }, error)
    }

    pub fn for_good(error: impl Into<String>) -> Self {
        Self::new(Verdict::FailedForGood, error)
    }

    pub fn not_started() -> Self {
        Self::new(Verdict::NotStarted, "")
    }

    /// Marks a failure after which the action may have taken effect all the same. If the task is
    /// not idempotent, the coordinator then holds its key, as it does when an executor is lost.
    pub fn in_doubt(self, task: &Task) -> Self {
        if task.idempotent {
            return self;
        }
        let error = format!("it may have taken effect: {}", self.error);
        Self { verdict: Verdict::Interrupted, error, ..self }
    }

    pub fn with_output(self, output: Bytes) -> Self {
        Self { output, ..self }
    }

    pub fn with_result(self, result: Option<ActionResult>) -> Self {
        Self { result: result.map(Arc::new), ..self }
    }
}
