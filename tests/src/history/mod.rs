//! The history checker: what was sent, what ran and what was recorded, held against the promises.
//!
//! It is plain data, and trusts nothing that the pipeline says about itself. Whatever can fill in
//! a [`History`] can use it, wherever the services run.

mod checks;
#[cfg(test)]
mod tests;

use std::time::Instant;

use crate::{Outcome, OutcomeKind, Reason};

#[derive(Clone, Debug, Default)]
pub struct History {
    /// Acknowledged events, duplicates included, in the order of their acknowledgements.
    pub sent: Vec<Sent>,
    /// In the order of their starts.
    pub runs: Vec<Run>,
    pub outcomes: Vec<Outcome>,
    /// The only excuse for running an event again after a success.
    pub losses: Vec<Loss>,
    /// Routes with `lock = "shared"`.
    pub shared_routes: Vec<String>,
    /// Routes whose actions leave no entry in `runs`.
    pub unobserved_routes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Sent {
    pub id: String,
    /// Order is promised only among events that took the same way in, such as one ingest.
    pub way: String,
}

/// One run of an action, as its target saw it.
#[derive(Clone, Debug)]
pub struct Run {
    pub id: String,
    pub key: String,
    pub route: String,
    pub seq: u64,
    pub attempt: u32,
    pub fence: u64,
    pub slot: u32,
    pub started: Instant,
    /// When it was answered, or its caller hung up.
    pub ended: Option<Instant>,
    pub succeeded: bool,
}

/// A time in which the test may have cost an executor its lease.
#[derive(Clone, Debug)]
pub struct Loss {
    /// `None` for any slot, as when the broker was away.
    pub slot: Option<u32>,
    pub from: Instant,
    pub until: Option<Instant>,
    /// It was frozen, so a request that it had begun may arrive after its successor's. Only the
    /// fence excludes that one, and the checker drops it as a target would.
    pub frozen: bool,
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub breach: Breach,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Breach {
    /// An acknowledged event has no outcome, or is `done` without a successful run.
    Lost,
    OutOfOrder,
    Overlap,
    /// An event ran again after a success, or is `done` twice.
    Repeated,
    FenceDidNotGrow,
}

impl Loss {
    /// Begins now, and lasts until `until` is set.
    pub fn of(slot: Option<u32>) -> Self {
        Self { slot, from: Instant::now(), until: None, frozen: false }
    }
}

impl History {
    /// Panics if a promise was broken.
    #[track_caller]
    pub fn check(&self) {
        let violations = self.violations();
        let first: Vec<_> =
            violations.iter().take(10).map(|v| format!("{:?}: {}", v.breach, v.detail)).collect();
        assert!(first.is_empty(), "{} violations:\n{}", violations.len(), first.join("\n"));
    }

    /// Like [`check`](Self::check), and every outcome must be `done` or a duplicate's.
    #[track_caller]
    pub fn check_all_done(&self) {
        self.check();
        assert!(!self.sent.is_empty(), "nothing was sent");
        for outcome in &self.outcomes {
            let fine = outcome.outcome == OutcomeKind::Done || is_duplicate(outcome);
            assert!(fine, "not done: {outcome:?}");
        }
    }
}

pub(crate) fn is_duplicate(outcome: &Outcome) -> bool {
    outcome.reason == Some(Reason::Duplicate)
}
