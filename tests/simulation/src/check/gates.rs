//! Nothing runs unapproved, a join runs once, and what waits for an operator is reported once.

use keylane_core::{Approval, Marks, Stage};
use keylane_model::{Event as Sent, Reason, Seq, follow_up, header, wire::Command};

use super::{Checker, Event, arrivals::Origin, intake::cause};

impl Checker {
    pub(super) fn needs_approval(&self, event: &Event) -> bool {
        self.routes[&event.route].approve.is_some() && !event.may_pass && event.shared.is_none()
    }

    /// Intake may have rendered it before a reload gave its route the rule, and so waived nothing.
    pub(super) fn is_waived(&self, event: &Event, marks: Option<&Marks>) -> bool {
        let is_waived = marks.is_some_and(|it| it.approval == Some(Approval::Waived));
        let may_be = event.origin.as_ref().is_some_and(|it| it.sent.payload.by != 0);
        assert!(!is_waived || may_be, "approve: `when` holds for {}", event.id);
        is_waived
    }

    /// Whether a command of this commit approves the event, or else rejects it.
    fn is_decided(&self, event: &Event, approves: bool) -> bool {
        self.obeying.iter().any(|command| match (command, approves) {
            (Command::Approve(named), true) | (Command::Reject(named), false) => {
                named.id == event.id && named.selection.route.as_ref() == Some(&event.route)
            }
            _ => false,
        })
    }

    /// Called before the fact is applied.
    pub(super) fn marked(&mut self, seq: Seq, marks: &Marks) {
        let (event, now) = (self.event(seq).clone(), self.now);
        if matches!(marks.approval, Some(Approval::Given(_))) && !event.may_pass {
            assert!(self.is_decided(&event, true), "approve: nobody approved seq {seq}");
            self.event_mut(seq).may_pass = true;
            self.reach("approved");
        }
        self.event_mut(seq).asked = marks.asked().map(|_| event.asked.unwrap_or(now));
        let is_reported = marks.stuck.as_ref().is_some_and(|stuck| stuck.is_reported);
        let is_due = self.state.reports().find(|draft| draft.original().seq == seq);
        if let Some(draft) = is_due.filter(|_| is_reported) {
            assert!(!event.reported, "on_stuck: seq {seq} is reported twice");
            assert!(event.stuck || event.asked.is_some(), "on_stuck: seq {seq} is not stuck");
            let sent = draft.event(None, &event.origin.expect("a step has no rules").sent.body);
            self.arrivals.expect(Sent { key: Some(format!("{}:stuck", event.key)), ..sent });
            self.reach("reported");
        }
        self.event_mut(seq).reported = is_reported;
    }

    pub(super) fn nothing_is_stuck_in_silence(&self) {
        for (seq, event) in self.unfinished() {
            let is_stuck = (event.stuck && event.shared.is_some()) || event.asked.is_some();
            let is_told =
                || event.reported || self.state.reports().any(|it| it.original().seq == seq);
            let has_rule = self.routes[&event.route].on_stuck.is_some();
            assert!(!is_stuck || !has_rule || is_told(), "on_stuck: seq {seq} is not reported");
        }
    }

    /// Uses up the parts of a joined event, and works out what it must be made of.
    pub(super) fn join(&mut self, joined: &Event) -> Origin {
        for seq in &joined.parts {
            assert!(self.open_parts.remove(seq), "join: the part {seq} is used twice");
        }
        let mut parts = Vec::from_iter(joined.parts.iter().map(|&seq| self.event(seq)));
        parts.sort_by_key(|part| part.part);
        let [first, second] = parts[..] else { panic!("join: {} lacks a part", joined.id) };
        let (on, _) = first.part.expect("join: it is no part");
        let is_whole = [first.part, second.part] == [Some((on, 0)), Some((on, 1))]
            && parts.iter().all(|it| (&it.route, &it.key) == (&joined.route, &joined.key));
        assert!(is_whole, "join: the parts of {} do not belong together", joined.id);
        let [first, second] =
            [first, second].map(|it| &it.origin.as_ref().expect("it was sent").sent);
        let body = [br#"{"p0":"#, &*first.body, br#","p1":"#, &*second.body, b"}"].concat();
        let causes = [first, second].into_iter().filter_map(|it| cause(&it.event));
        let deepest = causes.max_by_key(|cause| cause.path.len());
        let headers = deepest.map(|cause| (header::CAUSE.into(), cause.to_string())).into_iter();
        let sent = Sent {
            source: first.event.source.clone(),
            id: joined.id.to_string(),
            key: Some(joined.key.to_string()),
            headers: headers
                .chain([(follow_up::JOINED.into(), joined.route.to_string())])
                .collect(),
            ..Sent::default()
        };
        self.reach("joined");
        Origin {
            sent: super::arrivals::Sent::new(sent, body.into()),
            element: None,
            is_replay: false,
        }
    }

    /// Whether a gate is the cause of this end.
    pub(super) fn gate_ends(&self, seq: Seq, reason: Option<Reason>) -> bool {
        let event = self.event(seq);
        let rule = &self.routes[&event.route];
        match reason {
            Some(Reason::Rejected) => self.needs_approval(event) && self.is_decided(event, false),
            Some(Reason::Expired) => {
                let asked = event.asked.zip(rule.approve.as_ref());
                asked.is_some_and(|(since, rule)| since + rule.expire <= self.now)
            }
            Some(Reason::Incomplete) => {
                let stage = self.state.lanes().event(seq).and_then(|it| it.marks().stage());
                let wait = rule.join.as_ref().map(|join| join.wait).unwrap_or_default();
                matches!(stage, Some(Stage::Open(opened)) if opened + wait <= self.now)
            }
            Some(Reason::Superseded) => self.open_parts.iter().any(|&other| {
                let same = self.event(other);
                other != seq && (&same.key, same.part) == (&event.key, event.part)
            }),
            _ => false,
        }
    }

    /// Finishes the event, and the parts that end with it.
    pub(super) fn finish_with_parts(
        &mut self,
        seq: Seq,
        reason: Option<Reason>,
    ) -> Vec<(Seq, Option<Reason>)> {
        let mut ended = vec![self.finish(seq, reason)];
        let (parts, due) = (self.event(seq).parts.clone(), self.arrivals.follow_ups.len());
        ended.extend(parts.into_iter().map(|part| self.finish(part, reason)));
        self.arrivals.follow_ups.truncate(due);
        ended
    }

    /// A part ends by itself, or with the rest of a join that was about to be rendered.
    pub(super) fn part_ended(
        &mut self,
        seq: Seq,
        reason: Option<Reason>,
    ) -> Vec<(Seq, Option<Reason>)> {
        let (lanes, mut seqs) = (self.state.lanes(), vec![seq]);
        if let Some(Stage::Complete(last)) = lanes.event(seq).and_then(|it| it.marks().stage()) {
            seqs.extend(lanes.marked().parts_of_complete(last).filter(|&other| other != seq));
        }
        assert!(seqs.iter().all(|it| self.open_parts.remove(it)), "join: seq {seq} was used up");
        seqs.into_iter().map(|seq| self.finish(seq, reason)).collect()
    }
}
