//! What a further event does to those that are there: `backlog` and `interrupt`.

use keylane_model::{Reason, RouteRule, Seq};

use super::{Checker, Event};

impl Checker {
    /// `overflowed` is believed only where the manual leaves the choice open.
    pub(super) fn backlog_allows(
        &self,
        rule: &RouteRule,
        event: &Event,
        overflowed: bool,
    ) -> Result<(), Reason> {
        let Some(most) = rule.backlog else { return Ok(()) };
        let running = self.unfinished().filter(|(_, it)| it.running);
        let running = Vec::from_iter(running.flat_map(|(seq, it)| [&[seq], &*it.batch].concat()));
        let idle = || self.unfinished().filter(|(seq, _)| !running.contains(seq));
        let waiting = idle().filter(|(_, other)| match &event.tenant {
            Some(_) => other.tenant == event.tenant,
            None => other.key == event.key && other.shared.is_none(),
        });
        let mut replaced = idle().filter(|(_, other)| {
            rule.supersedes() && (&other.route, &other.key) == (&event.route, &event.key)
        });
        let is_newest = |(seq, it): (Seq, &Event)| seq == self.intake.newest(event) && !it.stuck;
        let replaces = if overflowed { replaced.any(is_newest) } else { replaced.next().is_some() };
        if waiting.count() < most as usize || replaces { Ok(()) } else { Err(Reason::Overflow) }
    }

    fn is_outdated(&self, seq: Seq, event: &Event) -> bool {
        let is_newer = |&other: &Seq| {
            let newer = self.event(other);
            other > seq
                && newer.route == event.route
                && newer.shared.is_none()
                && !newer.uncoalesced
                && !self.needs_approval(newer)
        };
        // The newest takes the place of the others, and may yet be rejected.
        let lane = self.lanes[&event.key].iter().map(|&other| self.event(other));
        let newest = lane.rev().find(|other| other.route == event.route);
        self.routes[&event.route].interrupt
            && event.running
            && event.fence.is_some_and(|fence| self.dispatches[&fence].idempotent)
            && self.lanes[&event.key].iter().any(is_newer)
            && !newest.is_some_and(|newest| self.needs_approval(newest))
    }

    pub(super) fn interrupting(&mut self, seq: Seq) {
        let event = self.event(seq);
        // Shared events from before a reload may all have started.
        let is_beside_newer = event.shared == Some(true) && self.intake.newest(event) > seq;
        let has_cause = self.is_outdated(seq, event) || is_beside_newer;
        assert!(has_cause, "interrupt: seq {seq} is stopped for no newer event");
        self.reach("interrupted");
        self.event_mut(seq).interrupted = true;
    }

    pub(super) fn nothing_outdated_runs_on(&self) {
        for (seq, event) in self.unfinished() {
            let is_spared = event.interrupted || event.cancelling || event.may_be_older;
            assert!(is_spared || !self.is_outdated(seq, event), "interrupt: seq {seq} runs on");
        }
    }
}
