//! Where an action runs, for how long, and how often it is tried.

use std::time::Duration;

use keylane_model::{RunRule, text};

use super::{
    resolver::{POOL_HINT, Resolver},
    templates::{ScopeKind, literal},
};
use crate::{
    file::{
        keys::{ActionKeys, AttemptsChoice, RunKeys, SignalChoice},
        types::Either,
    },
    resolved::{Action, ActionKind, StopSignal},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const DEFAULT_LOG: u64 = 10 << 20;

/// Adds what the executor must know about running the action.
pub(super) fn complete_action(kind: ActionKind, run: &RunKeys, idempotent: bool) -> Action {
    let timeout = idempotent.then(|| run.timeout.get().unwrap_or(DEFAULT_TIMEOUT));
    let stop_signal = match run.stop_signal.get() {
        Some(SignalChoice::Term) | None => StopSignal::Term,
        Some(SignalChoice::Int) => StopSignal::Int,
        Some(SignalChoice::Hup) => StopSignal::Hup,
        Some(SignalChoice::Quit) => StopSignal::Quit,
        Some(SignalChoice::Usr1) => StopSignal::Usr1,
        Some(SignalChoice::Usr2) => StopSignal::Usr2,
    };
    let has_output =
        matches!(kind, ActionKind::Exec { .. } | ActionKind::Shell { .. } | ActionKind::Worker(_));
    let log = match run.log.value() {
        Some(Either::Left(false)) => None,
        Some(Either::Left(true)) | None => has_output.then_some(DEFAULT_LOG),
        Some(&Either::Right(size)) => Some(size),
    };
    Action { kind, timeout, stop_signal, log }
}

impl Resolver<'_> {
    /// Refuses the keys that do nothing for this kind of action. A request or a message is stopped
    /// by hanging up, and a handler gets no signal and has no output of its own.
    pub(super) fn process_keys(&self, run: &RunKeys, action: &ActionKeys) {
        let ActionKeys { exec, shell, worker, handler, .. } = action;
        self.needs(&run.grace, &[exec, shell, worker, handler]);
        self.needs(&run.stop_signal, &[exec, shell, worker]);
        self.needs(&run.log, &[exec, shell, worker]);
    }

    pub(super) fn run(&self, run: &RunKeys, idempotent: bool, scope: ScopeKind) -> RunRule {
        let mut rule = RunRule { idempotent, grace: run.grace.get(), ..RunRule::default() };
        if let Some(pool) = literal(&run.pool).filter(|pool| !text::is_pool(pool)) {
            self.wrong_value(&run.pool, format!("{pool:?} cannot name a pool"), POOL_HINT);
        }
        match run.attempts.value() {
            Some(&Either::Left(count)) => rule.attempts = Some(count),
            Some(Either::Right(AttemptsChoice::Unlimited)) => rule.attempts = None,
            None => {}
        }
        if !idempotent {
            for key in [&*run.attempts, &run.backoff, &run.timeout] {
                let why = "such an action gets one attempt and is never cut short; remove it";
                self.refuse(key, "`idempotent = false`", why);
            }
            rule.attempts = Some(1);
        }
        if idempotent && rule.attempts == Some(1) && !run.backoff.is_inherited {
            let message = "`backoff` does nothing with `attempts = 1`";
            self.warn(&run.backoff, message, "remove it, or allow more attempts");
        }
        if let Some(backoff) = run.backoff.value() {
            // If only one bound is given, the default of the other moves so as not to cross it.
            let (min, max) = (backoff.min.get(), backoff.max.get());
            rule.backoff_min = min.unwrap_or(rule.backoff_min.min(max.unwrap_or(Duration::MAX)));
            rule.backoff_max = max.unwrap_or(rule.backoff_max.max(rule.backoff_min));
            if rule.backoff_min > rule.backoff_max {
                self.wrong_key(&run.backoff, "the backoff's `min` is above its `max`", "swap them");
            }
        }
        if let Some(pool) = self.selector(&run.pool, scope) {
            rule.pool = pool;
        }
        rule
    }
}
