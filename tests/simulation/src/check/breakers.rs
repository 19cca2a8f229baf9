//! Each breaker, worked out from the results of the tasks that ran under it.

use std::collections::{BTreeMap, BTreeSet};

use keylane_model::{Seq, Text, Time, wire::Verdict};

use super::{Checker, limits::Allowance};

const RAMP_START: u32 = 2;

#[derive(Default)]
pub struct Breakers {
    all: BTreeMap<Allowance, Breaker>,
    /// A reload took their rule away, so the product may have forgotten them or not.
    unknown: BTreeSet<Allowance>,
}

#[derive(Default)]
struct Breaker {
    /// The key of each retryable failure in a row.
    failed: Vec<Text>,
    /// While it is open: when the next probe may start.
    open: Option<Time>,
    probe: Option<Seq>,
    ramp: Option<u32>,
}

impl Breaker {
    fn closed_anew() -> Self {
        Self { ramp: Some(RAMP_START), ..Self::default() }
    }
}

impl Breakers {
    pub fn forget_times(&mut self) {
        self.all.values_mut().for_each(|it| it.open = it.open.map(|_| Time::default()));
    }

    pub fn reset(&mut self, name: &Text) {
        let named = self.all.iter_mut().filter(|(own, it)| own.name() == name && it.open.is_some());
        named.for_each(|(_, breaker)| *breaker = Breaker::closed_anew());
    }
}

impl Checker {
    pub(super) fn note_removed_breakers(&mut self) {
        let removed = self.breakers.all.keys().filter(|it| self.size(it).breaker.is_none());
        self.breakers.unknown.extend(Vec::from_iter(removed.cloned()));
    }

    /// How many tasks it is sure to allow at once, or `None` if it may be open.
    pub(super) fn breaker_allows(&self, allowance: &Allowance) -> Option<u32> {
        match self.breakers.all.get(allowance).filter(|_| self.size(allowance).breaker.is_some()) {
            Some(it) if it.open.is_some() || self.breakers.unknown.contains(allowance) => None,
            breaker => Some(breaker.and_then(|it| it.ramp).unwrap_or(u32::MAX)),
        }
    }

    pub(super) fn passes_breaker(&mut self, seq: Seq, allowance: &Allowance, tasks: u32) {
        let Breakers { all, unknown } = &mut self.breakers;
        let Some(breaker) = all.get_mut(allowance).filter(|_| !unknown.contains(allowance)) else {
            return;
        };
        if let Some(due) = breaker.open {
            let is_due = due <= self.now && breaker.probe.replace(seq).is_none();
            assert!(is_due, "breaker: seq {seq} starts while {allowance:?} is open");
            self.reached.insert("probe");
        } else if let Some(most) = breaker.ramp {
            assert!(tasks < most, "breaker: seq {seq} is one too many while {allowance:?} ramps");
            self.reached.insert("ramp");
        }
    }

    /// The event's task is back. Says whether a failure must spend no attempt, if that is known.
    pub(super) fn breakers_learn(&mut self, seq: Seq, verdict: Option<Verdict>) -> Option<bool> {
        let (event, now) = (self.event(seq).clone(), self.now);
        let is_last =
            self.routes[&event.route].run.attempts.is_some_and(|it| event.failures + 1 >= it);
        let mut excused = Some(false);
        for allowance in &event.started_under {
            let Some(rule) = self.size(allowance).breaker else { continue };
            excused.take_if(|_| self.breakers.unknown.contains(allowance));
            let breaker = self.breakers.all.entry(allowance.clone()).or_default();
            let was_probe = breaker.probe.take_if(|probe| *probe == seq).is_some();
            match verdict {
                Some(Verdict::Done) if was_probe => *breaker = Breaker::closed_anew(),
                Some(Verdict::Done) if breaker.open.is_none() => {
                    (breaker.failed, breaker.ramp) = (Vec::new(), breaker.ramp.map(|it| it + 1));
                }
                Some(Verdict::Failed { retry_after }) => {
                    breaker.failed.push(event.key.clone());
                    let is_outage = breaker.failed.iter().any(|key| *key != event.key);
                    let excuses = breaker.open.is_some() || (is_last && is_outage);
                    excused = excused.map(|before| before || excuses);
                    let opens = is_outage && breaker.failed.len() >= rule.failures as usize;
                    let pause = if was_probe || (opens && breaker.open.is_none()) {
                        retry_after.or(Some(rule.probe))
                    } else {
                        retry_after
                    };
                    breaker.open = breaker.open.max(pause.map(|pause| now + pause));
                }
                _ => {}
            }
        }
        excused
    }

    /// No breaker is open without cause, or closed in spite of one.
    pub(super) fn breakers_agree(&self) {
        let Breakers { all, unknown } = &self.breakers;
        let open = Vec::from_iter(all.iter().filter(|(_, it)| it.open.is_some()).map(|it| it.0));
        let found = self.state.limits().open_breakers().count();
        assert!(!unknown.is_empty() || found == open.len(), "breaker: {found} open, not {open:?}");
    }
}
