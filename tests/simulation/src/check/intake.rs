//! What must become of each arrival, worked out from its body without templates.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use keylane_core::{DeadLetterFact, EventFact, Fact, InputRef};
use keylane_model::{
    Cause, DEFAULT_POOL, Input, NO_ROUTE, Reason, RouteRule, Seq, Text, Time, codec, header,
};

use super::{Checker, Event};
use crate::{
    broker::Broker,
    workload::{BAD_POOL, Payload, REPLAYED, SERIAL},
};

const WRITERS: usize = 3;

#[derive(Default)]
pub struct Intake {
    /// How many of INBOX's events have been taken in.
    pub taken: u64,
    /// Counts messages, follow-ups and replays included, and the latest replay.
    message: u64,
    replay: Option<String>,
    /// The routes and elements that the current message has yet to reach.
    owed: VecDeque<(Text, Option<u32>)>,
    /// The source, id and depth of each follow-up that is due.
    follow_ups: VecDeque<(Text, String, usize)>,
    opened_by: BTreeMap<Text, u64>,
    descendants: BTreeMap<u64, u32>,
    /// By route, and id or key.
    ids: BTreeMap<(Text, Text), Seen>,
    keys: BTreeMap<(Text, Text), Values>,
    /// By route: when each admitted conflict leaves its window.
    conflicts: BTreeMap<Text, Vec<Time>>,
}

#[derive(Clone, Copy)]
enum Seen {
    Unfinished(Seq),
    Until(Time),
    /// The window has passed, if only on a clock that then went back.
    Lapsed(Time),
}

#[derive(Default)]
struct Values {
    version: u32,
    previous: Option<(u32, Seq)>,
    /// Each writer's last value, and whether repeating it is a conflict.
    writes: [Option<(u32, bool)>; WRITERS],
    /// The last event admitted.
    newest: Seq,
}

impl Intake {
    pub fn owes_nothing(&self, queued: usize) {
        assert!(self.owed.is_empty(), "P1: an event did not reach {:?}", self.owed);
        assert_eq!(self.follow_ups.len(), queued, "follow-up: due: {:?}", self.follow_ups);
    }

    pub fn expire(&mut self, now: Time) {
        for seen in self.ids.values_mut() {
            match *seen {
                Seen::Until(end) if now > end => *seen = Seen::Lapsed(end),
                Seen::Unfinished(_) | Seen::Until(_) | Seen::Lapsed(_) => {}
            }
        }
        self.conflicts.values_mut().for_each(|ends| ends.retain(|&end| end > now));
    }

    pub fn forget(&mut self, key: &Text) {
        for (_, values) in self.keys.iter_mut().filter(|((_, own), _)| own == key) {
            (values.version, values.previous) = (0, None);
        }
    }

    pub fn newest(&self, event: &Event) -> Seq {
        self.keys
            .get(&(event.route.clone(), event.key.clone()))
            .map_or(Seq(0), |values| values.newest)
    }
}

impl Checker {
    /// Returns the event if it ended at once.
    pub(super) fn arrived(
        &mut self,
        fact: &Fact,
        next: Option<&Fact>,
        broker: &Broker,
    ) -> Vec<(Seq, Option<Reason>)> {
        let (record, fate) = match fact {
            Fact::Event(EventFact::TurnedAway(record, ending)) => (record, Err(ending.reason)),
            Fact::Event(EventFact::Admitted(record)) => (record, Ok(())),
            _ => unreachable!("no other fact is an arrival"),
        };
        let seq = self.admitted() + 1;
        let mut event = Event {
            route: self.state.routes().name(record.route).clone(),
            key: record.key.clone(),
            id: record.id.clone(),
            pool: record.details().pool.clone().unwrap_or(DEFAULT_POOL.into()),
            member: record.details().member.clone(),
            input: broker
                .input(&InputRef::of(Seq(seq), record))
                .expect("storage: admitted with no input"),
            received: record.received,
            ..Event::default()
        };
        // A dead letter that has run joins its lane again as it is.
        let revived = match next {
            Some(Fact::DeadLetter(DeadLetterFact::Cleared(dead))) => {
                self.state.input_owner(*dead).map(|it| (*dead, it.location))
            }
            _ => None,
        };
        if let Some((dead, _)) = revived.filter(|(_, location)| *location == record.location) {
            self.reached.insert("replay");
            event.depth = self.event(dead).depth;
            // It overwrites what the key's last value did, so that value is news again.
            let name = (event.route.clone(), event.key.clone());
            self.intake.keys.entry(name).or_default().previous = None;
            assert_eq!(event.id, self.event(dead).id, "P2: a replay changed its id");
        } else if event.member.is_none() {
            let input: Input = codec::decode(&event.input).expect("the leader encoded it");
            let body = broker.body(&input.event.body).expect("storage: admitted with no body");
            let payload: Payload = serde_json::from_slice(&body).expect("every body is JSON");
            self.take_turn(&input, &payload, &event.route);
            let foretold = self.foretell(&mut event, &input, &payload, fate);
            let promise = match (fate, foretold) {
                (Err(Some(Reason::Duplicate)), _) | (_, Err(Some(Reason::Duplicate))) => "P2",
                (Err(Some(Reason::Loop)), _) | (_, Err(Some(Reason::Loop))) => "P7",
                _ => "intake",
            };
            assert!(fate == foretold, "{promise}: seq {seq} was {fate:?}, not {foretold:?}");
        }
        if fate.is_ok() {
            self.intake
                .ids
                .insert((event.route.clone(), event.id.clone()), Seen::Unfinished(Seq(seq)));
            self.intake.keys.entry((event.route.clone(), event.key.clone())).or_default().newest =
                Seq(seq);
            self.lanes.entry(event.key.clone()).or_default().push(Seq(seq));
        }
        self.events.push(event);
        Vec::from_iter(fate.err().map(|reason| self.finish(Seq(seq), reason)))
    }

    /// Every event reaches each of its routes and elements once, in the order in which it came.
    fn take_turn(&mut self, Input { event, item }: &Input, payload: &Payload, route: &Text) {
        let intake = &mut self.intake;
        if let Some(dead) = event.header(REPLAYED) {
            intake.message +=
                u64::from(intake.replay.replace(dead.into()).as_deref() != Some(dead));
            self.reached.insert("replay through intake");
            return;
        }
        if intake.owed.is_empty() {
            intake.message += 1;
            match event.header(SERIAL) {
                Some(serial) => {
                    intake.taken += 1;
                    assert_eq!(serial, intake.taken.to_string(), "P1: INBOX was not read in order");
                }
                None => {
                    let depth = cause(event).map_or(0, |cause| cause.path.len());
                    let found = (event.source.as_str().into(), event.id.clone(), depth);
                    assert_eq!(intake.follow_ups.pop_front(), Some(found), "follow-up: not due");
                    self.reached.insert("follow-up");
                }
            }
            for (name, rule) in
                self.rules.routes.iter().filter(|(_, it)| *it.source == event.source)
            {
                match rule.split.is_some() && !payload.parts.is_empty() {
                    true => {
                        intake.owed.extend(payload.parts.iter().map(|&at| (name.clone(), Some(at))))
                    }
                    false => intake.owed.push_back((name.clone(), None)),
                }
            }
            if intake.owed.is_empty() {
                intake.owed.push_back((NO_ROUTE.into(), None));
            }
        }
        let found = (route.clone(), item.as_ref().map(|item| item.index));
        assert_eq!(intake.owed.pop_front(), Some(found), "P1: {} took a wrong turn", event.id);
    }

    /// `fate` is believed only where a rule leaves the choice open.
    fn foretell(
        &mut self,
        event: &mut Event,
        input: &Input,
        payload: &Payload,
        fate: Result<(), Option<Reason>>,
    ) -> Result<(), Option<Reason>> {
        let rule = self.rules.routes.get(&event.route).cloned();
        let filtered = rule.as_ref().is_some_and(|rule| {
            (rule.when.is_some() && payload.skip) || (rule.split.is_some() && input.item.is_none())
        });
        if let Some(cause) = cause(&input.event).filter(|_| !filtered) {
            let descendants = self.intake.descendants.entry(cause.root).or_default();
            (*descendants, event.depth) = (*descendants + 1, cause.path.len());
            if event.depth > self.rules.loop_depth as usize || *descendants > self.rules.loop_events
            {
                return Err(Some(Reason::Loop));
            }
        }
        let rule = rule.ok_or(Reason::Unrouted)?;
        let message = self.intake.message;
        let first = *self.intake.opened_by.entry(event.route.clone()).or_insert(message) == message;
        let pool = if rule.run.pool == DEFAULT_POOL { DEFAULT_POOL } else { &payload.pool };
        let scales = rule.signal.as_ref().map(|signal| signal.scale_by.is_some());
        if filtered {
            return Err(Some(Reason::Filtered));
        } else if pool == BAD_POOL || (scales == Some(true) && payload.scale.fract() != 0.0) {
            return Err(Some(Reason::Invalid));
        }

        event.pool = pool.into();
        event.key = match &rule.key {
            Some(_) => format!("k{}", payload.value).into(),
            None => input.event.key.as_deref().expect("every sender gives a key").into(),
        };
        event.id = match (&rule.id, &input.item) {
            (Some(_), _) => format!("v{}", payload.version).into(),
            (None, Some(item)) => format!("{}#{}", input.event.id, item.index).into(),
            (None, None) => input.event.id.as_str().into(),
        };
        self.dedupe(event, fate == Err(Some(Reason::Duplicate)))?;
        let verdict = self.compare(&rule, event, payload, fate);
        if first && rule.skip_first {
            return Err(Some(Reason::First));
        }
        verdict?;
        if let Some(scales) = scales {
            self.group.signal(scales, payload);
            return Err(None);
        }

        event.due = rule.delay.map(|_| self.now + Duration::from_millis(payload.delay.into()));
        event.burst = rule.debounce.map(|debounce| {
            let newest = self.events.get((self.intake.newest(event).0 as usize).wrapping_sub(1));
            let waiting = newest.filter(|it| !it.ended && it.shared.is_none());
            let began = waiting.and_then(|it| it.burst).map_or(self.now, |(began, _)| began);
            let latest = debounce.max.map_or(Time(u64::MAX), |max| began + max);
            (began, latest.min(self.now + debounce.quiet))
        });
        Ok(())
    }

    fn dedupe(&mut self, event: &Event, was_duplicate: bool) -> Result<(), Reason> {
        let name = (event.route.clone(), event.id.clone());
        let duplicate = match self.intake.ids.get(&name) {
            Some(Seen::Unfinished(_)) => return Err(Reason::Duplicate),
            Some(Seen::Until(_)) => true,
            // A window is rounded up to a whole second.
            Some(&Seen::Lapsed(end)) => was_duplicate && self.now <= end + Duration::from_secs(1),
            None => false,
        };
        self.intake.ids.insert(name, Seen::Until(self.now + self.dedupe_window(&event.route)));
        if duplicate { Err(Reason::Duplicate) } else { Ok(()) }
    }

    fn compare(
        &mut self,
        rule: &RouteRule,
        event: &Event,
        payload: &Payload,
        fate: Result<(), Option<Reason>>,
    ) -> Result<(), Reason> {
        let seq = self.admitted() + 1;
        let values = self.intake.keys.entry((event.route.clone(), event.key.clone())).or_default();
        if rule.version.is_some() {
            if payload.version < values.version {
                return Err(Reason::Stale);
            }
            values.version = payload.version;
        }
        if rule.changed.is_some() && values.previous.is_some_and(|(it, _)| it == payload.value) {
            return Err(Reason::Unchanged);
        }
        if let Some(contention) = &rule.contention {
            let conflict = values.writes[payload.by as usize] == Some((payload.value, true));
            let skipped = conflict && fate == Err(Some(Reason::Contended));
            for (value, contested) in values.writes.iter_mut().flatten() {
                *contested |= *value != payload.value;
            }
            values.writes[payload.by as usize] = Some((payload.value, skipped));
            if skipped {
                return Err(Reason::Contended);
            }
            let conflicts = self.intake.conflicts.entry(event.route.clone()).or_default();
            conflicts.extend(conflict.then(|| self.now + contention.window));
            let most = WRITERS * contention.limit as usize;
            assert!(conflicts.len() <= most, "P7: seq {seq} is one conflict more than {most}");
        }
        if rule.changed.is_some() {
            values.previous = Some((payload.value, Seq(seq)));
        }
        Ok(())
    }

    /// What any ending means for later arrivals.
    pub(super) fn finish(&mut self, seq: Seq, reason: Option<Reason>) -> (Seq, Option<Reason>) {
        self.reached.insert(reason.map_or("done", Reason::as_str));
        self.event_mut(seq).ended = true;
        let Event { route, key, id, depth, .. } = self.event(seq).clone();
        let Some(rule) = self.routes.get(&route) else { return (seq, reason) };
        let until = Seen::Until(self.now + self.dedupe_window(&route));
        if let Some(seen) = self.intake.ids.get_mut(&(route.clone(), id.clone()))
            && matches!(*seen, Seen::Unfinished(own) if own == seq)
        {
            *seen = until;
        }
        if let Some(values) = self.intake.keys.get_mut(&(route.clone(), key))
            && reason.is_some_and(|reason| reason != Reason::First)
        {
            values.previous.take_if(|(_, own)| *own == seq);
        }
        let source = match reason {
            None => rule.on_done.clone(),
            Some(Reason::Failed | Reason::Lost | Reason::Invalid) => rule.on_dead.clone(),
            Some(_) => None,
        };
        let follow_up = source.map(|source| (source, format!("{id}@{route}:{seq}"), depth + 1));
        self.intake.follow_ups.extend(follow_up);
        (seq, reason)
    }
}

/// A replay begins a new chain.
fn cause(event: &keylane_model::Event) -> Option<Cause> {
    event.header(header::CAUSE).filter(|_| event.header(REPLAYED).is_none())?.parse().ok()
}
