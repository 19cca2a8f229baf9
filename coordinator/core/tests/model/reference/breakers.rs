//! Breakers: closed, open or ramping.

use std::time::Duration;

use super::{
    starts::Leave,
    state::{Allowance, Breaker, Reference, Span},
};

const RAMP_START: usize = 2;

/// What the breakers make of a failure.
#[derive(Default)]
pub struct Outage {
    /// One was open already.
    pub is_known: bool,
    /// Failures on more than one key are adding up.
    pub is_likely: bool,
    /// The least and the most that the job must wait, so that the next probe is of another key.
    pub pause: [Duration; 2],
}

fn ramping() -> Breaker {
    Breaker { ramp: Some(RAMP_START), ..Breaker::default() }
}

impl Reference {
    pub(super) fn breaker(&self, allowance: &Allowance, tasks: usize) -> Leave {
        match self.breakers.get(allowance).filter(|_| self.size(allowance).breaker.is_some()) {
            None => Leave::Yes,
            Some(Breaker { probe: Some(_), .. }) => Leave::No,
            Some(open) if !open.pauses.is_empty() => self.after(self.next_probe(allowance)),
            Some(closed) => closed.ramp.is_none_or(|most| tasks < most).into(),
        }
    }

    /// A reload may shorten a pause, unless the receiver asked for it.
    fn next_probe(&self, allowance: &Allowance) -> Span {
        let mut span = Span::default();
        for &(since, asked) in &self.breakers[allowance].pauses {
            let probes =
                || self.sizes(allowance, since.config).filter_map(|size| Some(size.breaker?.probe));
            let [shortest, longest] = [asked.or(probes().min()), asked.or(probes().next_back())];
            span.earliest = span.earliest.max(since.earliest + shortest.unwrap());
            span.latest = span.latest.max(since.time + longest.unwrap());
        }
        span
    }

    /// The job starts under these, as the probe of any that is open.
    pub(super) fn pass_breakers(&mut self, at: usize, under: &[Allowance]) {
        // A route's own breaker knows nothing of a task from before it was there.
        let counts =
            |it: &&Allowance| !matches!(it, Allowance::Route(_)) || self.size(it).breaker.is_some();
        self.jobs[at].started_under = under.iter().filter(counts).cloned().collect();
        for (allowance, breaker) in &mut self.breakers {
            if under.contains(allowance) && !breaker.pauses.is_empty() {
                breaker.probe = Some(self.jobs[at].seqs[0]);
            }
        }
    }

    /// The job's attempt is over, however it went. Returns those of its allowances that have a
    /// breaker, each with whether the job was its probe.
    pub(super) fn leave_breakers(&mut self, at: usize) -> Vec<(Allowance, bool)> {
        let (seq, mut under) = (self.jobs[at].seqs[0], self.jobs[at].started_under.clone());
        under.retain(|allowance| self.size(allowance).breaker.is_some());
        Vec::from_iter(under.into_iter().map(|allowance| {
            let breaker = self.breakers.entry(allowance.clone()).or_default();
            (allowance, breaker.probe.take_if(|probe| *probe == seq).is_some())
        }))
    }

    pub(super) fn note_success(&mut self, left: &[(Allowance, bool)]) {
        for (allowance, was_probe) in left {
            let breaker = self.breakers.get_mut(allowance).unwrap();
            if *was_probe {
                *breaker = ramping();
            } else if breaker.pauses.is_empty() {
                (breaker.failed, breaker.ramp) = (Vec::new(), breaker.ramp.map(|most| most + 1));
            }
        }
    }

    pub(super) fn note_failure(
        &mut self,
        key: &str,
        left: &[(Allowance, bool)],
        asked: Option<Duration>,
    ) -> Outage {
        let (mut outage, now) = (Outage::default(), self.moment());
        for (allowance, was_probe) in left {
            let rule = self.size(allowance).breaker.unwrap();
            let breaker = self.breakers.get_mut(allowance).unwrap();
            breaker.failed.push(key.into());
            let has_several_keys = breaker.failed.iter().any(|other| other != key);
            let was_open = !breaker.pauses.is_empty();
            let opens =
                !was_open && has_several_keys && breaker.failed.len() >= rule.failures as usize;
            if *was_probe {
                breaker.pauses.retain(|(_, asked)| asked.is_some());
            }
            if *was_probe || opens || asked.is_some() {
                breaker.pauses.push((now, asked));
            }
            outage.is_known |= was_open;
            outage.is_likely |= has_several_keys;
            if !breaker.pauses.is_empty() {
                let next = self.next_probe(allowance);
                let least = (next.earliest.since(now.time) + Duration::from_micros(1))
                    * u32::from(*was_probe);
                let most = next.latest.since(now.time) + rule.probe / 10;
                outage.pause = [outage.pause[0].max(least), outage.pause[1].max(most)];
            }
        }
        outage
    }

    /// `limits reset`. Says whether one was sure to be open.
    pub(super) fn reset(&mut self, name: &str) -> bool {
        let open = self.breakers.iter().filter(|(own, breaker)| {
            **own.name() == *name && !breaker.pauses.is_empty() && self.size(own).breaker.is_some()
        });
        let open = Vec::from_iter(open.map(|(allowance, _)| (allowance.clone(), ramping())));
        let was_open = !open.is_empty();
        self.breakers.extend(open);
        was_open
    }
}
