//! What ends a job while it waits.

use keylane_model::Reason;

use super::state::{Job, Reference, folds};
use crate::words::Commit;

impl Reference {
    /// Why the job ends now, if it does.
    pub(super) fn skip(&self, job: &Job, core: &Commit) -> Option<Reason> {
        if !job.waits() || job.insisted {
            return None;
        }
        let chosen = core.has_ended(job.seqs[0], Reason::Superseded);
        let superseded = self.successor(job).is_some();
        if superseded && chosen {
            Some(Reason::Superseded)
        } else if self.has_expired(job)
            || (self.needs_approval(job) && self.is_unapproved_for_too_long(job))
        {
            Some(Reason::Expired)
        } else {
            (superseded && !self.may_be_spared(job)).then_some(Reason::Superseded)
        }
    }

    fn has_expired(&self, job: &Job) -> bool {
        let event = self.first(job);
        let since = event.arrived.time + event.delay.unwrap_or_default();
        self.rule(&job.route).expire.is_some_and(|expire| self.now >= since + expire)
    }

    /// Under `coalesce`, `debounce` and `interrupt`, the newest event that takes this one's place.
    pub(super) fn successor<'a>(&'a self, job: &'a Job) -> Option<&'a Job> {
        let folds = folds(self.rule(&job.route)) && self.is_in_turn(job);
        self.behind(job).filter(|it| folds && it.route == job.route && self.is_in_turn(it)).last()
    }

    /// Whether it can supersede, and be superseded.
    pub(super) fn is_in_turn(&self, job: &Job) -> bool {
        !self.first(job).out_of_turn && job.flaw.is_none()
    }

    /// `interrupt`. An action that began as not idempotent is never cut short.
    pub(super) fn is_interrupted(&self, job: &Job) -> bool {
        let can_stop = job.is_running() && job.idempotent && job.stopped.is_none();
        self.rule(&job.route).interrupt
            && can_stop
            && self.successor(job).is_some_and(|it| !self.needs_approval(it))
    }

    /// A successor joins the end of the lane and begins its own delay. If it always took the older
    /// event's place, steady change could starve the route. So one older event may stay where that
    /// threatens. The starvation test holds the core to doing so often enough.
    fn may_be_spared(&self, job: &Job) -> bool {
        let newest = self.successor(job).unwrap();
        if self.needs_approval(job) {
            return false;
        }
        if newest.dispatched {
            // They are shared, and have run side by side.
            return true;
        }
        let is_only = self.ahead(job).all(|other| other.route != job.route || !other.spared);
        let is_due = self.debounce(job).earliest <= self.now;
        let is_put_off = self.delay(newest).latest.max(self.debounce(newest).latest) > self.now;
        let is_further_back = self.behind(job).next().is_some_and(|next| next.seqs != newest.seqs);
        if job.spared {
            return is_put_off || is_further_back;
        }
        let has_rival = self.events[job.waiting_since as usize..]
            .iter()
            .any(|other| other.joined_lane && other.key == job.key && other.route != job.route);
        let has_taken_a_place = job.waiting_since < job.seqs[0];
        let is_delayed = self.first(job).delay.is_some()
            && (self.delay(newest).latest > self.now || has_taken_a_place);
        let may_keep = !job.dispatched && !self.rule(&job.route).interrupt;
        may_keep && is_only && is_due && (has_rival || is_delayed)
    }
}
