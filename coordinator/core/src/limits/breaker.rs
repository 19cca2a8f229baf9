//! A breaker: it stops a limit's events while their target is down, and lets one through to test it.

use std::time::Duration;

use keylane_model::{BreakerRule, Digest, Seq, Time, stored_record};

use crate::rules::backoff::LONGEST_RETRY_AFTER;

/// After closing, this many events may run at once, and each success allows one more.
const RAMP_START: u32 = 2;
const RAMP_END: u32 = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Breaker {
    /// Retryable failures in a row, the key of the first, and whether any had another key.
    pub failures: u32,
    first_key: Option<Digest>,
    several_keys: bool,
    pub open: Option<Open>,
    /// While it ramps up: how many events may run at once.
    pub ramp: Option<u32>,
}

stored_record!(
    Breaker {} optional { 1: failures, 2: first_key, 3: several_keys, 4: open, 5: ramp }
);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Open {
    pub since: Time,
    /// The next probe is due `pause` after this.
    last_failure: Time,
    pause: Duration,
    /// Whether the receiver asked for the pause, so that a reload does not shorten it.
    asked: bool,
    /// The event that is testing the target now.
    pub probe: Option<Seq>,
}

stored_record!(Open { since, last_failure, pause } optional { 1: asked, 2: probe });

impl Open {
    pub fn next_probe(&self, rule: BreakerRule) -> Time {
        self.last_failure + if self.asked { self.pause } else { self.pause.min(rule.probe) }
    }
}

impl Breaker {
    /// Whether its failures so far point to an outage, and not to one bad event.
    pub fn suspects_outage(&self) -> bool {
        self.several_keys
    }

    /// The event `seq` on `key` failed in a way that is worth another attempt.
    pub fn fail(
        &mut self,
        rule: BreakerRule,
        seq: Seq,
        key: &str,
        asked: Option<Duration>,
        now: Time,
    ) {
        let key = Digest::of(&[key.as_bytes()]);
        self.failures = self.failures.saturating_add(1);
        self.several_keys |= *self.first_key.get_or_insert(key) != key;
        let asked = asked.filter(|pause| !pause.is_zero()).map(|it| it.min(LONGEST_RETRY_AFTER));
        let paused = |since, probe| Open {
            since,
            last_failure: now,
            pause: asked.unwrap_or(rule.probe),
            asked: asked.is_some(),
            probe,
        };
        match &mut self.open {
            Some(open) if open.probe == Some(seq) => {
                // Another event may have been asked meanwhile to wait for longer.
                let own = paused(open.since, None);
                let stays = open.asked && open.next_probe(rule) > own.next_probe(rule);
                *open = if stays { Open { probe: None, ..*open } } else { own };
            }
            // It was already running when the breaker opened, so it can only lengthen the pause.
            Some(open) if asked.is_some_and(|pause| now + pause > open.next_probe(rule)) => {
                *open = paused(open.since, open.probe);
            }
            None if asked.is_some() || (self.several_keys && self.failures >= rule.failures) => {
                (self.open, self.ramp) = (Some(paused(now, None)), None);
            }
            Some(_) | None => {}
        }
    }

    pub fn succeed(&mut self, seq: Seq) {
        match self.open {
            Some(open) if open.probe == Some(seq) => *self = Self::ramping(),
            // It was already running when the breaker opened, so it says little about now.
            Some(_) => {}
            None => {
                let ramp = self.ramp.map(|most| most + 1).filter(|&most| most < RAMP_END);
                *self = Self { ramp, ..Self::default() };
            }
        }
    }

    pub fn rewind(&mut self, now: Time) {
        if let Some(open) = &mut self.open {
            (open.since, open.last_failure) = (open.since.min(now), open.last_failure.min(now));
        }
    }

    pub fn ramping() -> Self {
        Self { ramp: Some(RAMP_START), ..Self::default() }
    }
}
