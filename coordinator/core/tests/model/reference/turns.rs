//! Which of the jobs that could start goes first. `crowds` holds the shares over time.
//!
//! A start is compared only with its *rivals*: jobs that could have started in its place, and are
//! under the same limit or under none. Any other may have been passed over for its own limits.

use super::{
    starts::{Leave, SUSPECT_LOSSES},
    state::{Job, Reference},
};

/// Lower priorities get one start in so many, for room and again under a limit.
const LOWER_EVERY: usize = 20;

impl Reference {
    /// A lane has the highest priority that is in it.
    fn priority(&self, job: &Job) -> i64 {
        let seqs = self.lane(&job.key).flat_map(|job| &job.seqs);
        seqs.map(|&seq| self.event(seq).priority).max().unwrap()
    }

    fn are_rivals(&self, job: &Job, other: &Job) -> bool {
        let is_plain = |job: &Job| !self.rule(&job.route).pinned && job.losses < SUSPECT_LOSSES;
        other.waits()
            && other.key != job.key
            && is_plain(job)
            && is_plain(other)
            && self.places(job) == self.places(other)
            && self.binding(job).len() <= 1
            && self.binding(job) == self.binding(other)
            && self.leave(other).0 == Leave::Yes
    }

    /// The job at this index is about to start.
    pub(super) fn takes_its_turn(&mut self, at: usize) -> Result<(), String> {
        let job = self.jobs[at].clone();
        let (priority, tenant) = (self.priority(&job), self.first(&job).tenant);
        let lines = 1 + self.binding(&job).len();
        let rivals = (0..self.jobs.len()).filter(|&other| self.are_rivals(&job, &self.jobs[other]));
        let rivals = Vec::from_iter(rivals.map(|other| (other, self.priority(&self.jobs[other]))));
        if rivals.iter().any(|&(_, other)| other > priority) {
            self.starts_out_of_turn += 1;
            if self.starts_out_of_turn * LOWER_EVERY > (self.dispatches.len() + 1) * lines {
                return Err("a higher priority waits".into());
            }
        }
        for (other, _) in rivals.into_iter().filter(|&(_, other)| other == priority) {
            let is_own = self.first(&self.jobs[other]).tenant == tenant;
            let Some(passed_by) = self.jobs[other].passed_by.as_mut().filter(|_| !is_own) else {
                continue;
            };
            passed_by.push(tenant);
            // Each tenant may have been new as well, and one start in eight is a busy tenant's.
            if passed_by.iter().filter(|&&own| own == tenant).count() > 1 + lines {
                return Err("a tenant that had nothing waits".into());
            }
        }
        for other in (0..self.jobs.len()).filter(|&other| other != at) {
            if self.first(&self.jobs[other]).tenant == tenant {
                self.jobs[other].passed_by = None;
            }
        }
        Ok(())
    }

    /// All tenants start level.
    pub fn take_over(&mut self) {
        self.jobs.iter_mut().flat_map(|job| &mut job.passed_by).for_each(Vec::clear);
    }
}
