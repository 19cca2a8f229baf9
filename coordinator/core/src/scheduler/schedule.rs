//! What the scheduler knows of the events that wait.
//!
//! All of it is derived from the state and never stored: a new leader fills it a little at a time. It
//! may be out of date, so dispatch asks for an event's readiness again before it acts.

use keylane_model::{Reason, Seq, Time};

use super::{
    charges::Charges,
    queues::Queues,
    readiness::{Readiness, WaitReason, readiness},
    traffic::Traffic,
};
use crate::{
    admission::parts,
    decider::Decider,
    fact::EventFact,
    rules::{approve, block, coalesce, expire, interrupt, join, stuck},
    tasks::results,
};

/// How many events one step ends. Each can uncover the next, so a whole lane that has expired would
/// otherwise make one commit, which may be larger than JOURNAL.
const ENDINGS_PER_STEP: usize = 4096;

#[derive(Default)]
pub struct Schedule {
    pub queues: Queues,
    pub traffic: Traffic,
    pub charges: Charges,
    /// How many more events this step may end, and those that it had to leave for the next.
    endings_left: usize,
    left_to_end: Vec<Seq>,
}

impl Schedule {
    pub fn begin_step(&mut self, decider: &mut Decider) {
        self.endings_left = ENDINGS_PER_STEP;
        decider.touch(std::mem::take(&mut self.left_to_end));
    }

    pub fn has_more_to_end(&self) -> bool {
        !self.left_to_end.is_empty()
    }

    /// Reviews every event that facts have touched, until none is left.
    pub fn review_touched(&mut self, decider: &mut Decider) {
        while decider.has_touched() {
            let mut touched = decider.take_touched();
            touched.sort_unstable();
            touched.dedup();
            for seq in touched {
                self.review(decider, seq);
            }
        }
        self.charges.settle_ended(&mut self.traffic.lines, decider.now);
        while let Some((id, queue)) = self.queues.take_empty() {
            self.traffic.remove(id, &queue);
        }
    }

    /// Queues the event, sets its timer or ends it.
    pub fn review(&mut self, decider: &mut Decider, seq: Seq) {
        let (state, now) = (decider.state(), decider.now);
        let record = state.lanes().event(seq);
        if !record.is_some_and(|record| record.is_running()) {
            self.charges.end(seq);
        }
        let Some(record) = record else { return self.queues.forget(seq) };
        if record.is_part() {
            parts::settle(decider, seq);
            let state = decider.state();
            let timer = state.lanes().event(seq).and_then(|it| join::deadline(state, it));
            self.queues.put(seq, None, timer);
            return;
        }
        if record.is_in_lane() && coalesce::is_unknown_newest(state, seq, record) {
            decider.record(EventFact::Newest(seq));
            return self.review(decider, seq);
        }
        let (rule, readiness) =
            (&state.routes()[record.route].rule, readiness(state, seq, record, now));
        let blocks = matches!(readiness, Readiness::Waiting(WaitReason::Blocked));
        let marks = approve::review(state, seq, record, now);
        if let Some(marks) = marks.or_else(|| stuck::review(rule, record, blocks, now)) {
            decider.record(EventFact::Marked(seq, marks));
            return self.review(decider, seq);
        }
        let timers = [
            expire::deadline(rule, record),
            approve::timer(rule, record),
            coalesce::timer(state, seq, record, now),
        ];
        let deadline = timers.into_iter().flatten().min();
        let earliest = |at: Time| Some(deadline.map_or(at, |deadline| deadline.min(at)));
        let (queue, timer) = match readiness {
            Readiness::Ready(queue) => (Some(queue), deadline),
            Readiness::Waiting(WaitReason::Running) => {
                if interrupt::is_due(state, seq, record, now) {
                    decider.record(EventFact::Interrupting(seq));
                }
                (None, None)
            }
            Readiness::Waiting(WaitReason::Until(_, at)) => (None, earliest(at)),
            Readiness::Waiting(reason) => (None, deadline.filter(|_| reason.can_expire())),
            Readiness::Over(_) if self.endings_left == 0 => {
                self.left_to_end.push(seq);
                (None, None)
            }
            Readiness::Over(ending) => {
                self.endings_left -= 1;
                if ending.reason == Some(Reason::Superseded)
                    && let Some(lane) = state.lanes().lane(&record.key)
                    && let Some(heir) = lane.newest(record.route)
                {
                    self.queues.pass_on(seq, heir);
                    decider.touch([heir]);
                }
                if !block::instead_of(decider, seq, &ending) {
                    results::end(decider, seq, ending);
                }
                (None, None)
            }
        };
        if let Some(id) = self.queues.put(seq, queue, timer) {
            self.traffic.add(id, self.queues.get(id));
        }
    }
}
