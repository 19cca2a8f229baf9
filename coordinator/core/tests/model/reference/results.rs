//! What follows from an attempt, and from an event's end.

use keylane_model::{NO_ROUTE, OutcomeKind, Reason, wire::Verdict};

use super::state::{Ended, Phase, Reference};
use crate::words::{Body, End, Message};

/// The executors that an event may lose before it is dead.
const LOSSES: u32 = 3;

impl Reference {
    /// A result that comes late counts only if nothing has been done about its task meanwhile.
    pub fn report(&mut self, seq: u64, verdict: Verdict, is_latest: bool) {
        let Some(at) = self.find(seq).filter(|_| is_latest) else { return };
        let (since, job) = (self.moment(), &mut self.jobs[at]);
        let counts = match job.phase {
            Phase::Running { .. } | Phase::Held { may_still_run: true } => true,
            // Its loss has been counted already.
            Phase::Waiting | Phase::Blocked => verdict != Verdict::Interrupted && !job.insisted,
            _ => false,
        };
        if !counts {
            return;
        }
        if verdict == Verdict::NotStarted {
            // It was no attempt, and no loss either.
            job.attempts -= 1;
            job.losses -= u32::from(!matches!(job.phase, Phase::Running { .. }));
        }
        match verdict {
            Verdict::Done => self.end(at, None),
            Verdict::Interrupted => self.lose_attempt(at, false),
            _ if job.cancelled => self.end(at, Some(Reason::Cancelled)),
            Verdict::NotStarted => job.phase = Phase::Waiting,
            Verdict::Invalid => self.fail(at, Reason::Invalid),
            Verdict::Failed { retry_after } => {
                job.failures += 1;
                job.phase = Phase::Backoff { since, retry_after: retry_after.unwrap_or_default() };
                let job = &self.jobs[at];
                let most =
                    if job.idempotent { self.rule(&job.route).run.attempts } else { Some(1) };
                if most.is_some_and(|most| job.failures >= most) {
                    self.fail(at, Reason::Failed);
                }
            }
            _ => self.fail(at, Reason::Failed),
        }
    }

    pub fn lose(&mut self, lost: usize) {
        self.rooms[lost] = None;
        for job in self.jobs.clone() {
            if matches!(job.phase, Phase::Running { executor } if executor == lost) {
                self.lose_attempt(self.find(job.seqs[0]).unwrap(), true);
            }
        }
    }

    /// Nobody knows how the attempt went.
    fn lose_attempt(&mut self, at: usize, may_still_run: bool) {
        let repeats = self.jobs[at].idempotent && self.rule(&self.jobs[at].route).run.idempotent;
        let job = &mut self.jobs[at];
        job.losses += 1;
        if !repeats {
            job.phase = Phase::Held { may_still_run };
        } else if job.cancelled {
            self.end(at, Some(Reason::Cancelled));
        } else if job.losses >= LOSSES {
            self.fail(at, Reason::Lost);
        } else {
            job.phase = Phase::Waiting;
        }
    }

    /// `on_failure`.
    fn fail(&mut self, at: usize, reason: Reason) {
        if self.rule(&self.jobs[at].route).block {
            self.jobs[at].phase = Phase::Blocked;
        } else {
            self.end(at, Some(reason));
        }
    }

    /// Gives each of the job's events its outcome, its dead letter and its follow-up.
    pub(super) fn end(&mut self, at: usize, reason: Option<Reason>) {
        let job = self.jobs.remove(at);
        let kind = reason.map_or(OutcomeKind::Done, Reason::kind);
        let ended =
            Ended { at: self.moment(), reason, job: job.seqs[0], had_started: job.attempts > 0 };
        let rule = (job.route != NO_ROUTE).then(|| self.rule(&job.route));
        let follow_up = rule.and_then(|rule| match kind {
            OutcomeKind::Done => rule.on_done.clone(),
            OutcomeKind::Dead => rule.on_dead.clone().filter(|_| reason != Some(Reason::Loop)),
            OutcomeKind::Skipped => None,
        });
        for seq in job.seqs {
            let event = self.event_mut(seq);
            (event.ended, event.is_dead_letter) = (Some(ended), kind == OutcomeKind::Dead);
            let (route, key, id, depth) =
                (job.route.clone(), job.key.clone(), event.id.clone(), event.depth);
            if let Some(source) = &follow_up {
                let (source, key, id) =
                    (source.to_string(), key.clone(), format!("{id}@{route}:{seq}"));
                self.follow_ups
                    .push((Message { source, key, id, body: Body::default() }, depth + 1));
            }
            self.ends.push(End { seq, route, key, id, reason });
        }
    }
}
