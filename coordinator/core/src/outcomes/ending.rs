//! How an event ends.

use keylane_model::{OutcomeKind, Reason, stored_record};

/// With no reason, the event is done.
#[derive(Clone, Debug, Default)]
pub struct Ending {
    pub reason: Option<Reason>,
    pub detail: Option<String>,
}

stored_record!(Ending {} optional { 1: reason, 2: detail });

impl Ending {
    pub fn because(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason: Some(reason), detail: Some(detail.into()) }
    }

    pub fn cancelled() -> Self {
        Self::because(Reason::Cancelled, "an operator cancelled it")
    }

    pub fn kind(&self) -> OutcomeKind {
        self.reason.map_or(OutcomeKind::Done, Reason::kind)
    }
}
