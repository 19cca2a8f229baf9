//! How a handler says that its attempt failed. This is public API.

use std::{error::Error, fmt, time::Duration};

use keylane_model::wire::Verdict;

use crate::action::error_text::with_causes;

/// Why an attempt failed. `?` turns any error into one that is retried.
#[derive(Debug)]
pub struct Failure {
    pub(super) verdict: Verdict,
    pub(super) message: String,
}

impl Failure {
    /// Tried again after the route's backoff, while it has attempts left.
    pub fn retry(message: impl fmt::Display) -> Self {
        Self { verdict: Verdict::Failed { retry_after: None }, message: message.to_string() }
    }

    /// Like [`Self::retry`], but not before `delay` has passed.
    pub fn retry_after(delay: Duration, message: impl fmt::Display) -> Self {
        Self { verdict: Verdict::Failed { retry_after: Some(delay) }, message: message.to_string() }
    }

    /// Not tried again: the event becomes a dead letter.
    pub fn for_good(message: impl fmt::Display) -> Self {
        Self { verdict: Verdict::FailedForGood, message: message.to_string() }
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::retry(with_causes(&*error.into()))
    }
}
