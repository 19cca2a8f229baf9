//! Whatever happens to a dispatched event needs a cause, and each event has one outcome.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use keylane_core::{Finished, Phase, Return};
use keylane_model::{
    Outcome, Reason, Seq,
    wire::{Command, Verdict},
};

use super::{Checker, Dispatch, groups::is_check};

#[derive(Default)]
pub struct Outcomes {
    recorded: BTreeMap<Seq, Arc<Finished>>,
    pub unpublished: BTreeSet<Seq>,
}

impl Outcomes {
    pub fn of(&self, seq: Seq) -> &Outcome {
        &self.recorded[&seq].outcome
    }

    pub fn recorded(&mut self, ended: &[(Seq, Option<Reason>)], finished: Vec<Arc<Finished>>) {
        let found = Vec::from_iter(finished.iter().map(|it| (it.outcome.seq, it.outcome.reason)));
        assert_eq!(found, ended, "P1: the outcomes are not those of the events that ended");
        for finished in finished {
            self.unpublished.insert(finished.outcome.seq);
            let again = self.recorded.insert(finished.outcome.seq, finished);
            assert!(again.is_none(), "P1: a second outcome, after {again:?}");
        }
    }
}

impl Checker {
    /// An outcome may come twice, but never differ.
    pub(super) fn history_stored(&mut self, lines: &[u8]) {
        for outcome in serde_json::Deserializer::from_slice(lines).into_iter() {
            let outcome = Outcome { body: None, ..outcome.expect("P1: HISTORY is not JSON") };
            let recorded = self.outcomes.recorded.get(&outcome.seq).map(|it| &*it.outcome);
            assert_eq!(Some(&outcome), recorded, "P1: HISTORY differs from JOURNAL");
            if !self.outcomes.unpublished.remove(&outcome.seq) {
                self.reach("outcome published twice");
            }
        }
    }

    pub(super) fn returned(&mut self, seq: Seq, how: Return) {
        let event = self.event(seq);
        let fence = event.fence.unwrap_or_else(|| panic!("P6: seq {seq} was settled, but returns"));
        let (tenure, late) = (self.dispatches[&fence].tenure, !event.running);
        let in_grace = self.seats.get(&tenure).is_some_and(|seat| seat.in_grace);
        let verdict = match late || (in_grace && how != Return::Lost) {
            true => self.executors.verdict(fence),
            false => self.executors.timely_verdict(fence),
        };
        let caused = verdict.is_some() || (!late && self.executors.has_ended(tenure));
        assert!(
            caused,
            "P6: seq {seq} returns, but fence {fence} has no result and its lease holds"
        );
        let backoff = self.routes[&event.route].run.backoff_min;
        if in_grace
            && let Some(grace) = self.dispatches[&fence].grace
            && self.executors.verdict(fence).is_none()
        {
            let is_over = self.clock >= self.executors.ended_at(tenure) + grace;
            assert!(is_over, "P3: seq {seq} is given up within its grace");
            self.reached.insert("grace");
        }
        if let Some(seat) = self.seats.get_mut(&tenure).filter(|_| !late) {
            seat.running -= 1;
        }
        self.reached.extend(late.then_some("late result"));
        let Dispatch { started, idempotent, .. } = self.dispatches[&fence];
        let (now, excused) = (self.now, how == Return::Excused);
        let is_outage = self.breakers_learn(seq, verdict).map(|outage| outage && idempotent);
        assert!(is_outage.is_none_or(|it| it == excused), "breaker: seq {seq} returns as {how:?}");
        self.reached.extend(excused.then_some("excused"));
        self.turn_ended(seq);
        self.longest_task = self.longest_task.max(self.clock - self.dispatches[&fence].at);
        let event = self.event_mut(seq);
        (event.running, event.may_still_run, event.excused) = (false, false, excused);
        event.reported_late = late;
        event.touched |= started;
        if let Some(Verdict::Failed { retry_after }) = verdict {
            event.failures += u32::from(!excused);
            event.not_before = now + backoff.max(retry_after.unwrap_or_default());
        }
    }

    /// Called once the fact is applied.
    pub(super) fn parked(&mut self, seq: Seq) {
        let phase = self.state.lanes().event(seq).and_then(|record| record.phase());
        let stuck = match phase.expect("only what was dispatched is parked") {
            Phase::Held => Some("Held"),
            Phase::Blocked => Some("Blocked"),
            Phase::Running | Phase::Retrying { .. } => None,
        };
        self.reached.extend(stuck);
        let event = self.event(seq);
        let failed = matches!(self.verdict_of(seq), Some(Verdict::Failed { .. }));
        let attempts = self.routes[&event.route].run.attempts;
        let spent = failed && !event.excused && attempts.is_some_and(|most| event.failures >= most);
        assert!(stuck.is_some() || !spent, "attempts: seq {seq} gets one too many");
        let is_reported = event.fence.and_then(|it| self.executors.timely_verdict(it)).is_some();
        let may_still_run = stuck == Some("Held") && !is_reported && !event.reported_late;
        let event = self.event_mut(seq);
        (event.stuck, event.may_still_run) = (stuck.is_some(), may_still_run);
    }

    fn verdict_of(&self, seq: Seq) -> Option<Verdict> {
        self.executors.verdict(self.event(seq).fence?)
    }

    fn is_unlocked(&self, seq: Seq) -> bool {
        let event = self.event(seq);
        let unlocks = |it: &Command| matches!(it, Command::Unlock { key, .. } if *key == event.key);
        event.stuck && self.obeying.iter().any(unlocks)
    }

    /// The operator's word ends its latest dispatch, whatever that is doing.
    fn waive(&mut self, seq: Seq) {
        if let Some(fence) = self.event_mut(seq).fence.take() {
            self.dispatches.entry(fence).and_modify(|it| it.waived = !it.idempotent);
        }
    }

    pub(super) fn retried(&mut self, seq: Seq) {
        let event = self.event(seq);
        let asked = self.obeying.contains(&Command::Retry { key: event.key.clone() });
        assert!(!event.running && (asked || self.is_unlocked(seq)), "P2: nobody retried seq {seq}");
        self.waive(seq);
        let event = self.event_mut(seq);
        event.failures = if event.stuck { 0 } else { event.failures };
        (event.stuck, event.may_still_run, event.not_before) = Default::default();
        (event.may_be_older, event.forced) = (true, true);
    }

    /// Returns all the events that end with it.
    pub(super) fn ended(&mut self, seq: Seq, reason: Option<Reason>) -> Vec<(Seq, Option<Reason>)> {
        let event = self.event(seq).clone();
        let (rule, verdict) = (&self.routes[&event.route], self.verdict_of(seq));
        assert!(!event.running, "P3: seq {seq} ends while it runs");
        assert!(!self.chains.is_linked(&event.key, seq), "P3: seq {seq} ends while it is chained");
        let unlocked = self.is_unlocked(seq);
        let caused = match reason {
            None => unlocked || verdict == Some(Verdict::Done),
            Some(Reason::Failed) => {
                let spent = rule.run.attempts.is_some_and(|most| event.failures >= most);
                let once = event.fence.is_some_and(|fence| !self.dispatches[&fence].idempotent);
                let failed = matches!(verdict, Some(Verdict::Failed { .. }))
                    && ((spent && !event.excused) || once);
                unlocked || failed || verdict == Some(Verdict::FailedForGood)
            }
            Some(Reason::Invalid) => unlocked || verdict == Some(Verdict::Invalid),
            Some(Reason::Overflow) => unlocked,
            Some(Reason::Lost) => self.dispatches.values().filter(|it| it.seq == seq).count() >= 3,
            Some(Reason::Expired) => event.has_expired(rule, self.now),
            Some(Reason::Superseded) if event.member.is_some() => true,
            Some(Reason::Superseded) => {
                event.interrupted || (rule.supersedes() && self.intake.newest(&event) > seq)
            }
            Some(Reason::Cancelled) => {
                let events = event.batch.iter().chain([&seq]).map(|&seq| self.event(seq));
                let mut ids = events
                    .flat_map(|it| it.parts.iter().map(|&part| self.event(part)).chain([it]))
                    .flat_map(|event| {
                        event.origin.iter().map(|it| &*it.sent.event.id).chain([&*event.id])
                    });
                ids.any(|id| self.executors.was_cancelled(id))
            }
            Some(_) => false,
        };
        let caused = caused || self.gate_ends(seq, reason);
        assert!(caused, "P1: seq {seq} ends as {reason:?} for no cause; its result is {verdict:?}");
        if event.part.is_some() {
            return self.part_ended(seq, reason);
        }

        if event.touched {
            self.places.last_ends.insert((event.route.clone(), event.key.clone()), self.now);
        }
        if unlocked {
            self.waive(seq);
        }
        if let Some(member) = &event.member {
            self.group.step_ended(&event.route, member, reason);
        }
        let lane = self.lanes.get_mut(&event.key).expect("P1: an event ends twice");
        lane.retain(|other| *other != seq && !event.batch.contains(other));
        if lane.is_empty() {
            self.lanes.remove(&event.key);
        }
        if is_check(&event.route) && matches!(reason, None | Some(Reason::Superseded)) {
            self.group.quiet_checks += 1;
            self.finish(seq, reason);
            return Vec::new();
        }
        [seq]
            .into_iter()
            .chain(event.batch)
            .flat_map(|seq| self.finish_with_parts(seq, reason))
            .collect()
    }
}
