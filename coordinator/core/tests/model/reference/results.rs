//! What follows from an attempt, and from an event's end.

use std::time::Duration;

use keylane_model::{NO_ROUTE, OutcomeKind, Reason, wire::Verdict};

use super::{
    breakers::Outage,
    starts::SUSPECT_LOSSES,
    state::{Ended, Phase, Reference},
};
use crate::words::{Body, End, Message};

impl Reference {
    /// A result that comes late counts only if nothing has been done about its task meanwhile.
    pub fn report(&mut self, seq: u64, verdict: Verdict, is_latest: bool) {
        let Some(at) = self.find(seq).filter(|_| is_latest) else { return };
        let (had_company, job) = (self.has_company(at), &mut self.jobs[at]);
        if std::mem::take(&mut job.may_report) {
            // It was no loss after all.
            job.losses -= 1;
        } else if !job.is_running() {
            return;
        }
        job.attempts -= u32::from(verdict == Verdict::NotStarted);
        let (key, stopped) = (job.key.clone(), job.stopped);
        let left = self.leave_breakers(at);
        let outage = match verdict {
            Verdict::Failed { retry_after } => self.note_failure(&key, &left, retry_after),
            _ => Outage::default(),
        };
        match verdict {
            Verdict::Done => {
                self.note_success(&left);
                self.end(at, None);
            }
            Verdict::Interrupted => self.lose_attempt(at, false, had_company),
            _ if stopped.is_some() => self.end(at, stopped),
            Verdict::NotStarted => self.jobs[at].phase = Phase::Waiting,
            Verdict::Invalid => self.fail(at, Reason::Invalid),
            Verdict::Failed { retry_after } => {
                self.back_off(at, retry_after.unwrap_or_default(), &outage)
            }
            _ => self.fail(at, Reason::Failed),
        }
    }

    /// A failure in an outage spends no attempt. Nor does a last one while an outage is likely.
    fn back_off(&mut self, at: usize, asked: Duration, outage: &Outage) {
        let (since, most) = (self.moment(), self.rule(&self.jobs[at].route).run.attempts);
        let job = &mut self.jobs[at];
        let is_last = most.is_some_and(|most| job.failures + 1 >= most);
        let is_excused = outage.is_known || (is_last && outage.is_likely);
        if !job.idempotent || (is_last && !is_excused) {
            return self.fail(at, Reason::Failed);
        }
        job.failures += u32::from(!is_excused);
        job.phase = Phase::Backoff { since, asked: outage.pause.map(|pause| pause.max(asked)) };
    }

    /// Of a job that is no longer running, nobody can say that it was alone.
    fn has_company(&self, at: usize) -> bool {
        match self.jobs[at].phase {
            Phase::Running { executor } => self.running_on(executor).count() > 1,
            _ => true,
        }
    }

    pub fn lose(&mut self, lost: usize) {
        self.rooms[lost] = None;
        let seqs = Vec::from_iter(self.running_on(lost).map(|job| job.seqs[0]));
        for &seq in &seqs {
            let at = self.find(seq).unwrap();
            self.leave_breakers(at);
            self.lose_attempt(at, true, seqs.len() > 1);
        }
    }

    /// Nobody knows how the attempt went. A suspect is to blame only if it was lost by itself.
    fn lose_attempt(&mut self, at: usize, may_still_run: bool, had_company: bool) {
        let repeats = self.jobs[at].idempotent && self.rule(&self.jobs[at].route).run.idempotent;
        let job = &mut self.jobs[at];
        let is_to_blame =
            job.losses > SUSPECT_LOSSES || (job.losses == SUSPECT_LOSSES && !had_company);
        (job.losses, job.may_report) = (job.losses + 1, may_still_run);
        if !repeats {
            job.phase = Phase::Held { may_still_run };
        } else if let stopped @ Some(_) = job.stopped {
            self.end(at, stopped);
        } else if is_to_blame {
            self.fail(at, Reason::Lost);
        } else if job.is_running() {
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
        let ended =
            Ended { at: self.moment(), reason, job: job.seqs[0], had_started: job.attempts > 0 };
        for seq in job.seqs {
            self.end_event(seq, ended);
            self.end_parts_of(seq, ended);
        }
    }

    pub(super) fn end_event(&mut self, seq: u64, ended: Ended) {
        let (reason, event) = (ended.reason, self.event_mut(seq));
        let kind = reason.map_or(OutcomeKind::Done, Reason::kind);
        (event.ended, event.is_dead_letter) = (Some(ended), kind == OutcomeKind::Dead);
        let (route, key, id, depth) =
            (event.route.clone(), event.key.clone(), event.id.clone(), event.depth);
        let rule = (route != NO_ROUTE).then(|| self.rule(&route));
        let follow_up = rule.and_then(|rule| match kind {
            OutcomeKind::Done => rule.on_done.clone(),
            OutcomeKind::Dead => rule.on_dead.clone().filter(|_| reason != Some(Reason::Loop)),
            OutcomeKind::Skipped => None,
        });
        if let Some(next) = follow_up {
            let (source, key, id) =
                (next.source.to_string(), key.clone(), format!("{id}@{route}:{seq}"));
            self.follow_ups.push((Message { source, key, id, body: Body::default() }, depth + 1));
        }
        self.ends.push(End { seq, route, key, id, reason });
    }
}
