//! Whose each arrival is. Every event that was accepted reaches INBOX, and from there each of its
//! routes and elements once, in the order in which it came.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use async_nats::Message;
use bytes::Bytes;
use keylane_core::{DeadLetterFact, Draft, EventFact, Fact};
use keylane_model::{Body, Event, NO_ROUTE, Rules, Seq, Text, codec};
use keylane_service::{broker::StoredMessage, sender};

use super::Checker;
use crate::{
    broker::{Broker, Stored, message},
    workload::payload::Payload,
};

/// An event from a sender, or a follow-up.
#[derive(Debug)]
pub struct Sent {
    pub event: Event,
    pub body: Bytes,
    pub payload: Payload,
}

impl Sent {
    pub fn new(event: Event, body: Bytes) -> Rc<Self> {
        let payload = serde_json::from_slice(&body).expect("P1: a body is not whole");
        Rc::new(Self { event, body, payload })
    }
}

/// What one arrival is made of.
#[derive(Clone, Debug)]
pub struct Origin {
    pub sent: Rc<Sent>,
    pub element: Option<u32>,
    pub is_replay: bool,
}

/// A route, and an element if the route splits.
type Turn = (Text, Option<u32>);

#[derive(Default)]
pub struct Arrivals {
    /// The ids that the ingest has accepted, each with its request's place if it was the first.
    accepted: Vec<(String, Option<u64>)>,
    /// Where each id first came among INBOX's events.
    stored: BTreeMap<String, usize>,
    /// By id, the keys whose lanes it joined as it arrived.
    pub joined: BTreeMap<String, Vec<Text>>,
    /// Each with how many sets of rules had been in force when it was stored.
    unread: VecDeque<(Rc<Sent>, usize)>,
    /// The follow-up that the last fact took from its queue.
    follow_up: Option<Rc<Sent>>,
    /// Counts messages, follow-ups and replays included.
    pub message: u64,
    /// The turns that the current message has yet to take.
    owed: VecDeque<(Text, Origin)>,
    /// The source, id and depth of each follow-up that is due.
    pub follow_ups: VecDeque<(Text, String, usize)>,
    /// All that have been in force. Intake renders ahead, so it may use any since an event came.
    pub rules: Vec<Rules>,
}

impl Arrivals {
    /// The next arrival is this report of `on_stuck`.
    pub fn expect(&mut self, report: Event) {
        let Body::Inline(body) = report.body.clone() else { unreachable!("reports are inline") };
        self.follow_up = Some(Sent::new(report, body));
    }

    pub fn owes_nothing(&self, queued: usize) {
        assert!(self.owed.is_empty(), "P1: an event did not reach {}", self.owed[0].0);
        assert_eq!(self.follow_ups.len(), queued, "follow-up: due: {:?}", self.follow_ups);
    }

    fn spooled(&self) -> usize {
        self.accepted.iter().filter(|(id, _)| !self.stored.contains_key(id)).count()
    }

    pub fn has_taken_all(&self) -> bool {
        self.unread.is_empty() && self.spooled() == 0
    }

    pub fn backlog(&self) -> String {
        format!("{} accepted but not stored, {} unread", self.spooled(), self.unread.len())
    }

    /// An event that joins no lane may pass those that wait in the spool.
    pub fn kept_the_ingest_s_order(&self) {
        let mut order = Vec::new();
        for (id, place) in self.accepted.iter().filter(|(_, place)| place.is_some()) {
            let keys = self.joined.get(id).into_iter().flatten();
            order.extend(keys.map(|key| (key, place, self.stored[id], id)));
        }
        order.sort_by_key(|&(key, place, ..)| (key, place));
        for ((key, _, first, passed), (next, _, second, id)) in
            order.iter().zip(order.iter().skip(1))
        {
            assert!(key != next || first <= second, "P3: {id} passed {passed} in the ingest");
        }
    }

    /// The turns by each set of rules that may have rendered it, those with the most first.
    fn turns(&self, origin: &Origin, only: Option<&Text>, since: usize) -> Vec<Vec<Turn>> {
        let Origin { sent, element, .. } = origin;
        let by_rules = |rules: &Rules| {
            let mut turns = Vec::new();
            for (name, rule) in &rules.routes {
                if only.map_or(!rule.reads(&sent.event.source), |only| only != name) {
                    continue;
                }
                let element = element.filter(|_| only.is_some());
                if rule.split.is_some() && element.is_none() && !sent.payload.parts.is_empty() {
                    turns.extend(sent.payload.parts.iter().map(|&at| (name.clone(), Some(at))));
                } else {
                    turns.push((name.clone(), element));
                }
            }
            if turns.is_empty() { vec![(NO_ROUTE.into(), *element)] } else { turns }
        };
        let mut all = Vec::from_iter(self.rules[since.saturating_sub(1)..].iter().map(by_rules));
        all.sort_by_key(|turns| std::cmp::Reverse(turns.len()));
        all
    }
}

impl Checker {
    pub fn accepted(&mut self, ids: Vec<String>, place: Option<u64>) {
        if ids.iter().any(|id| !self.arrivals.stored.contains_key(id)) {
            self.reach("spooled");
        }
        self.arrivals.accepted.extend(ids.into_iter().map(|id| (id, place)));
    }

    /// The source and body of an event that a sender sent.
    pub fn sent(&self, seq: Seq) -> Option<(String, Payload)> {
        let event = self.events.get(seq.0 as usize - 1).filter(|_| !self.has_lost_writes)?;
        let Sent { event, payload, .. } = &*event.origin.as_ref()?.sent;
        Some((event.source.clone(), payload.clone()))
    }

    pub(super) fn inbox_stored(&mut self, stored: Stored, broker: &Broker) {
        let Stored { seq, subject, headers, payload, .. } = stored;
        let events: Vec<Event> = match Broker::subjects().parse_direct(&subject) {
            Some((source, _)) => {
                let direct = Message { headers, ..message(&subject, payload) };
                vec![sender::event_from_nats(
                    source.into(),
                    None,
                    StoredMessage::from_client(direct),
                )]
            }
            None => codec::decode(&payload).expect("the ingest encoded it"),
        };
        for event in events {
            self.trace(format_args!("INBOX {seq}: {} to {}", event.id, event.source));
            let body = match &event.body {
                Body::Inline(body) => body.clone(),
                Body::Object { object, .. } => broker.object(*object).into(),
            };
            let Arrivals { stored, unread, rules, .. } = &mut self.arrivals;
            let place = stored.len();
            stored.entry(event.id.clone()).or_insert(place);
            unread.push_back((Sent::new(event, body), rules.len()));
        }
    }

    /// `taken` was first in the queue of follow-ups, and has just left it.
    pub(super) fn follow_up_taken(&mut self, taken: &Draft) {
        let origin = self.event(taken.original().seq).origin.as_ref().expect("a step has none");
        let event = match origin.element {
            Some(at) => {
                taken.event(None, origin.sent.payload.parts[at as usize].to_string().as_bytes())
            }
            None => taken.event(None, &origin.sent.body),
        };
        let Body::Inline(body) = event.body.clone() else { unreachable!("outcomes are inline") };
        let depth = super::intake::cause(&event).map_or(0, |cause| cause.path.len());
        let found = (event.source.as_str().into(), event.id.clone(), depth);
        assert_eq!(self.arrivals.follow_ups.pop_front(), Some(found), "follow-up: not due");
        self.arrivals.follow_up = Some(Sent::new(event, body));
        self.reach("follow-up");
    }

    /// `facts` are the rest of a commit, from an arrival on `route` that may be a replay of a letter.
    pub(super) fn take_turn(
        &mut self,
        route: &Text,
        replayed: Option<Seq>,
        facts: &[Fact],
    ) -> Origin {
        if self.arrivals.owed.is_empty() {
            let (origin, turns) = self.next_message(replayed, facts);
            let owed =
                turns.into_iter().map(|(to, element)| (to, Origin { element, ..origin.clone() }));
            self.arrivals.owed.extend(owed);
            self.arrivals.message += 1;
        }
        let (due, origin) = self.arrivals.owed.pop_front().expect("every message has a turn");
        assert_eq!(*route, due, "P1: {} took a wrong turn", origin.sent.event.id);
        origin
    }

    fn next_message(&mut self, replayed: Option<Seq>, facts: &[Fact]) -> (Origin, Vec<Turn>) {
        let (mut only, mut facts) = (None, facts);
        let fresh = |sent| Origin { sent, element: None, is_replay: false };
        let (origin, since) = if let Some(dead) = replayed {
            self.reach("replay through intake");
            let is_next =
                |fact: &Fact| matches!(fact, Fact::DeadLetter(DeadLetterFact::Cleared(_)));
            facts = facts.split(is_next).next().unwrap_or_default();
            let letter = self.event(dead);
            only = Some(letter.route.clone()).filter(|route| &**route != NO_ROUTE);
            let origin = letter.origin.clone().expect("a group's step is no dead letter");
            (Origin { is_replay: true, ..origin }, 0)
        } else if let Some(sent) = self.arrivals.follow_up.take() {
            (fresh(sent), 0)
        } else {
            let unread = self.arrivals.unread.pop_front();
            unread.map(|(sent, since)| (fresh(sent), since)).expect("P2: nobody sent an arrival")
        };
        let fits = |turns: &Vec<Turn>| {
            self.routes_ahead(facts).take(turns.len()).eq(turns.iter().map(|(route, _)| route))
        };
        let turns = self.arrivals.turns(&origin, only.as_ref(), since).into_iter().find(fits);
        let turns = turns.unwrap_or_else(|| panic!("P1: {} misses a route", origin.sent.event.id));
        (origin, turns)
    }

    /// The routes of the arrivals among these facts, as far as the present rules name them.
    fn routes_ahead<'a>(&'a self, facts: &'a [Fact]) -> impl Iterator<Item = &'a Text> {
        let facts = facts.iter().take_while(|fact| !matches!(fact, Fact::Configured { .. }));
        let records = facts.filter_map(|fact| match fact {
            Fact::Event(EventFact::Admitted(record) | EventFact::TurnedAway(record, _)) => {
                Some(record)
            }
            _ => None,
        });
        let sent = records.filter(|record| !record.is_step() && record.marks().parts.is_empty());
        sent.map(|record| self.state.routes().name(record.route))
    }
}
