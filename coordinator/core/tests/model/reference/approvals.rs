//! `approve`, and `on_stuck`, which reports whatever waits for a person.

use keylane_model::{Reason, wire::Awaiting};

use super::{
    starts::Leave,
    state::{Job, Phase, Reference},
};
use crate::words::{Body, Commit, Message};

impl Reference {
    pub(super) fn needs_approval(&self, job: &Job) -> bool {
        self.rule(&job.route).approve.is_some()
            && !(job.dispatched || job.approved || self.first(job).needs_no_approval)
            && job.flaw.is_none()
    }

    pub(super) fn is_unapproved_for_too_long(&self, job: &Job) -> bool {
        let rule = self.rule(&job.route).approve.as_ref();
        job.asked.zip(rule).is_some_and(|(since, rule)| since + rule.expire <= self.now)
    }

    /// An event is asked for once its `delay` and `debounce` are over.
    pub(super) fn ask(&mut self, core: &Commit) {
        for at in 0..self.jobs.len() {
            let job = &self.jobs[at];
            let is_due = match self.after(self.delay(job)).min(self.after(self.debounce(job))) {
                Leave::May => core.asked.contains(&job.seqs[0]),
                leave => leave == Leave::Yes,
            };
            let asked = job.asked.or(is_due.then_some(self.now));
            self.jobs[at].asked = asked.filter(|_| self.needs_approval(job));
        }
    }

    pub(super) fn decide(&mut self, named: &Awaiting, approves: bool) -> bool {
        let is_meant = |job: &&Job| {
            self.needs_approval(job)
                && self.is_named(job.seqs[0], &named.id)
                && named.selection.route.as_deref().is_none_or(|route| route == job.route)
        };
        let meant = Vec::from_iter(self.jobs.iter().filter(is_meant).map(|job| self.first(job)));
        let name = |at: usize| (&meant[at].route, &meant[at].key, &meant[at].id);
        if meant.is_empty() || (1..meant.len()).any(|at| name(at) != name(0)) {
            return false;
        }
        let at = self.find(meant[0].seq).unwrap();
        match approves {
            true => (self.jobs[at].approved, self.jobs[at].asked) = (true, None),
            false => self.end(at, Some(Reason::Rejected)),
        }
        true
    }

    pub(super) fn report_what_is_stuck(&mut self) {
        for at in 0..self.jobs.len() {
            let (job, event) = (self.jobs[at].clone(), self.first(&self.jobs[at]).clone());
            let why = match job.phase {
                Phase::Blocked => Some("blocked"),
                Phase::Held { .. } => Some("held"),
                _ => job.asked.map(|_| "approval"),
            };
            let due = why.zip(self.rule(&job.route).on_stuck.clone());
            self.jobs[at].reported = due.as_ref().map(|(why, _)| *why);
            let Some((why, rule)) = due.filter(|_| job.reported != why) else { continue };
            let attempts =
                if job.attempts > 0 { format!(":{}", job.attempts) } else { String::new() };
            let id = format!("{}@{}:{}:{why}{attempts}", event.id, job.route, event.seq);
            self.reports.insert(id.clone(), job.key.clone());
            let (source, body) = (rule.source.to_string(), Body::default());
            self.follow_ups.push((Message { source, key: job.key, id, body }, event.depth + 1));
        }
    }
}
