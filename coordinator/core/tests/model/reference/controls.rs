//! An operator's controls.

use keylane_model::{
    Reason,
    wire::{Command, Settlement, Target},
};

use super::state::{Job, Phase, Reference};
use crate::words::Commit;

impl Reference {
    /// Carries the control out, and says whether it found something to act on, where that is certain.
    pub fn command(&mut self, command: &Command, core: &Commit) -> Option<bool> {
        match command {
            Command::Pause(target) => self.pause(target),
            Command::Resume(target) => self.paused.retain(|other| other != target),
            Command::Cancel { id } => return Some(self.cancel(id)),
            Command::Retry { key } => self.retry(key),
            Command::Forget { key } => self.forget(key),
            Command::Unlock { key, settlement } => return Some(self.unlock(key, *settlement)),
            Command::Replay(filter) => return Some(self.replay(filter, core)),
            Command::Drop(filter) => return Some(self.drop_letters(filter)),
            Command::ResetLimit { name } => return self.reset(name).then_some(true),
            Command::Approve(event) => return Some(self.decide(event, true)),
            Command::Reject(event) => return Some(self.decide(event, false)),
            _ => unreachable!("no case has {command:?}"),
        }
        None
    }

    fn pause(&mut self, target: &Target) {
        self.paused.push(target.clone());
    }

    /// Acts on each job that matches, and says whether there was one.
    fn each(
        &mut self,
        matches: impl Fn(&Self, &Job) -> bool,
        act: impl Fn(&mut Self, usize),
    ) -> bool {
        let found = Vec::from_iter(
            self.jobs.iter().filter(|job| matches(self, job)).map(|job| job.seqs[0]),
        );
        found.iter().for_each(|&seq| act(self, self.find(seq).unwrap()));
        !found.is_empty()
    }

    fn cancel(&mut self, id: &str) -> bool {
        let named = |model: &Self, job: &Job| {
            // Only `unlock` settles a held event.
            !matches!(job.phase, Phase::Held { .. })
                && job.seqs.iter().any(|&seq| model.is_named(seq, id))
        };
        let mut parts = Vec::from_iter(self.open_parts.iter().map(|(seq, _)| *seq));
        parts.retain(|&seq| self.is_named(seq, id));
        parts.iter().for_each(|&seq| self.end_part(seq, Reason::Cancelled));
        let found = self.each(named, |model, at| {
            let job = &mut model.jobs[at];
            if !matches!(job.phase, Phase::Running { .. }) {
                model.end(at, Some(Reason::Cancelled));
            } else if job.stopped.is_none() {
                job.stopped = Some(Reason::Cancelled);
                model.stops.push(job.seqs[0]);
            }
        });
        found || !parts.is_empty()
    }

    fn retry(&mut self, key: &str) {
        let stuck = |_: &Self, job: &Job| {
            job.key == key && job.dispatched && (job.waits() || matches!(job.phase, Phase::Blocked))
        };
        self.each(stuck, Self::insist);
    }

    fn insist(&mut self, at: usize) {
        let job = &mut self.jobs[at];
        if !job.waits() {
            // It gets all its attempts again.
            (job.failures, job.losses) = (0, 0);
        }
        (job.phase, job.insisted) = (Phase::Waiting, true);
        (job.stopped, job.may_report) = (None, false);
    }

    fn forget(&mut self, key: &str) {
        for event in self.events.iter_mut().filter(|event| event.key == key) {
            (event.noted.version, event.noted.value) = (false, false);
        }
    }

    fn unlock(&mut self, key: &str, settlement: Settlement) -> bool {
        let stuck = |_: &Self, job: &Job| {
            job.key == key
                && matches!(job.phase, Phase::Held { .. } | Phase::Blocked)
                && (job.dispatched || settlement != Settlement::Retry)
        };
        self.each(stuck, |model, at| match (settlement, model.jobs[at].dispatched) {
            (Settlement::Done, _) => model.end(at, None),
            (Settlement::Failed, false) => model.end(at, model.jobs[at].flaw),
            (Settlement::Failed, true) => model.end(at, Some(Reason::Failed)),
            (Settlement::Retry, _) => model.insist(at),
        })
    }
}
