//! `join`. A part is an event that is never a job.

use keylane_model::{Reason, RouteRule};

use super::state::{Ended, Event, Reference};
use crate::words::{Body, End, Message};

impl Reference {
    /// A joined message has been through these rules, as its parts.
    pub(super) fn rule_for(&self, message: &Message, rule: &RouteRule) -> RouteRule {
        match self.joined.contains_key(&message.id) {
            true => RouteRule { split: None, when: None, key: None, join: None, ..rule.clone() },
            false => rule.clone(),
        }
    }

    pub(super) fn admit_part(&mut self, event: Event) {
        let on = |it: &Event| (it.route.clone(), it.key.clone(), it.slot.map(|(on, _)| on));
        let others = self.open_parts.iter().filter(|(seq, _)| on(self.event(*seq)) == on(&event));
        let others = Vec::from_iter(others.copied());
        self.open_parts.push((event.seq, others.first().map_or(self.now, |(_, opened)| *opened)));
        self.events.push(event.clone());
        if self.rule(&event.route).join.is_none() {
            return self.end_part(event.seq, Reason::Incomplete);
        }
        // Every join here needs two parts, so at most one is there before.
        let Some(other) = others.first().map(|(seq, _)| self.event(*seq).clone()) else { return };
        if other.slot == event.slot {
            let older = (other.age, other.seq).min((event.age, event.seq)).1;
            return self.end_part(older, Reason::Superseded);
        }
        self.open_parts.retain(|(seq, _)| ![other.seq, event.seq].contains(seq));
        let name = event.slot.unwrap().0.map_or(event.key.clone(), |on| format!("j{on}"));
        let id = format!("{name}@{}:{}", event.route, event.seq);
        self.joined.insert(id.clone(), (event.route, vec![other.seq, event.seq]));
        let message = Message { source: String::new(), key: event.key, id, body: Body::default() };
        self.follow_ups.push((message, other.depth.max(event.depth)));
    }

    pub(super) fn end_part(&mut self, seq: u64, reason: Reason) {
        self.open_parts.retain(|(own, _)| *own != seq);
        let ended = Ended { at: self.moment(), reason: Some(reason), job: seq, had_started: false };
        self.end_event(seq, ended);
    }

    pub(super) fn give_up_parts(&mut self) {
        for (seq, opened) in self.open_parts.clone() {
            let rule = self.rule(&self.event(seq).route).join.as_ref();
            if rule.is_none_or(|rule| opened + rule.wait <= self.now) {
                self.end_part(seq, Reason::Incomplete);
            }
        }
    }

    /// The unfinished parts of a joined event. Its replay has none.
    pub(super) fn parts_of(&self, seq: u64) -> Vec<u64> {
        let joined = self.joined.get(&self.event(seq).message.id);
        joined.map(|(_, parts)| parts.clone()).unwrap_or_default()
    }

    pub(super) fn end_parts_of(&mut self, joined: u64, ended: Ended) {
        for seq in self.parts_of(joined) {
            let part = self.event_mut(seq);
            part.ended = Some(ended);
            let (route, key, id) = (part.route.clone(), part.key.clone(), part.id.clone());
            self.ends.push(End { seq, route, key, id, reason: ended.reason });
        }
        let id = self.event(joined).message.id.clone();
        self.joined.entry(id).and_modify(|(_, parts)| parts.clear());
    }

    /// Whether the id is that of the event, of its message, or of one of its parts.
    pub(super) fn is_named(&self, seq: u64, id: &str) -> bool {
        let mut events = self.parts_of(seq).into_iter().chain([seq]).map(|seq| self.event(seq));
        events.any(|own| own.id == id || own.message.id == id)
    }
}
