//! What must become of each arrival, worked out from its body without templates.

use std::{collections::BTreeMap, time::Duration};

use keylane_core::{EventFact, Fact};
use keylane_model::{
    Cause, DEFAULT_POOL, DedupeRule, NO_ROUTE, Outcome, Reason, RouteRule, Rules, Seq, Text, Time,
    follow_up, header,
};

use super::{Checker, Event, arrivals::Origin};
use crate::workload::payload::{BAD_POOL, Payload};

const WRITERS: usize = 3;

#[derive(Default)]
pub struct Intake {
    /// The dead letter that was cleared last, and whether a replay renders it again.
    cleared: Option<(Seq, bool)>,
    opened_by: BTreeMap<Text, u64>,
    descendants: BTreeMap<u64, u32>,
    /// By route, and id or key.
    ids: BTreeMap<(Text, Text), Seen>,
    /// When the longest window that each id has had ends. A segment may keep to that one.
    longest: BTreeMap<(Text, Text), Time>,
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
    pub fn expire(&mut self, now: Time) {
        for seen in self.ids.values_mut() {
            match *seen {
                Seen::Until(end) if now > end => *seen = Seen::Lapsed(end),
                Seen::Unfinished(_) | Seen::Until(_) | Seen::Lapsed(_) => {}
            }
        }
        self.conflicts.values_mut().for_each(|ends| ends.retain(|&end| end > now));
    }

    /// The clock went back from `then`, which restarts short windows from the new time.
    pub fn rewind(&mut self, then: Time) {
        self.expire(then + Duration::from_secs(60));
    }

    pub fn note_cleared(&mut self, letter: &Outcome) {
        let has_run = letter.attempts.is_some()
            || matches!(letter.reason, Some(Reason::Failed | Reason::Incomplete));
        self.cleared = Some((letter.seq, !has_run));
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
    /// `facts` are the rest of a commit, from an arrival. Returns the event if it ended at once.
    pub(super) fn arrived(&mut self, facts: &[Fact]) -> Vec<(Seq, Option<Reason>)> {
        let (record, fate) = match &facts[0] {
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
            received: record.received,
            parts: record.marks().parts.clone(),
            ..Event::default()
        };
        let details = record.details();
        event.stuck = details.flaw.is_some();
        (event.may_be_older, event.uncoalesced) = (details.uncoalesced, details.uncoalesced);
        // A reload may change a route's `limits` after intake has rendered their values.
        event.limit_values = details.limit_values.clone();
        let mut weight = None;
        // Under `block`, an event that would have died on arrival joins its lane instead.
        let judged = details.flaw.as_ref().map_or(fate, |flaw| Err(Some(flaw.reason)));
        assert!(!event.stuck || self.routes[&event.route].block, "intake: seq {seq} blocks");
        let replayed = details.age.map(|_| self.intake.cleared.expect("P2: a replay of no letter"));
        // A dead letter that has run joins its lane again as it is.
        if let Some((dead, false)) = replayed {
            event.origin = self.event(dead).origin.clone();
            self.reached.insert("replay");
            let letter = self.event(dead);
            (event.depth, event.priority) = (letter.depth, letter.priority);
            event.tenant = letter.tenant.clone();
            event.part = letter.part;
            event.may_pass = self.is_waived(&event, details.marks.as_deref());
            // It overwrites what the key's last value did, so that value is news again.
            let name = (event.route.clone(), event.key.clone());
            self.intake.keys.entry(name).or_default().previous = None;
            assert_eq!(event.id, self.event(dead).id, "P2: a replay changed its id");
        } else if event.member.is_none() {
            let origin = match event.parts.is_empty() {
                true => self.take_turn(&event.route, replayed.map(|(dead, _)| dead), facts),
                false => self.join(&event),
            };
            let foretold = self.foretell(&mut event, &origin, judged);
            if judged.is_ok() && !origin.is_replay && event.part.is_none() {
                let keys = self.arrivals.joined.entry(origin.sent.event.id.clone()).or_default();
                keys.push(event.key.clone());
            }
            let is_weighed = self.routes.get(&event.route).is_some_and(|it| it.weight.is_some());
            weight = (is_weighed && fate.is_ok()).then_some(origin.sent.payload.weight);
            event.origin = Some(origin);
            event.may_pass = self.is_waived(&event, details.marks.as_deref());
            let promise = match (judged, foretold) {
                (Err(Some(Reason::Duplicate)), _) | (_, Err(Some(Reason::Duplicate))) => "P2",
                (Err(Some(Reason::Loop)), _) | (_, Err(Some(Reason::Loop))) => "P7",
                _ => "intake",
            };
            assert!(judged == foretold, "{promise}: seq {seq} was {judged:?}, not {foretold:?}");
        }
        let name = |part: &Text| (event.route.clone(), part.clone());
        if judged.is_ok() {
            let id = self.id_name(&event);
            let seen = self.intake.ids.entry(id).or_insert(Seen::Until(self.now));
            // A replay does not hide an unfinished event that has the same id.
            if !matches!(seen, Seen::Unfinished(_)) {
                *seen = Seen::Unfinished(Seq(seq));
            }
            if !event.may_be_older && event.part.is_none() {
                self.intake.keys.entry(name(&event.key)).or_default().newest = Seq(seq);
            }
        }
        if fate.is_ok() && event.part.is_some() {
            self.open_parts.insert(Seq(seq));
        } else if fate.is_ok() {
            self.lanes.entry(event.key.clone()).or_default().push(Seq(seq));
        }
        event.is_replay = replayed.is_some();
        event.burst = details.burst.map(|burst| (burst.began, self.now));
        self.events.push(event);
        self.weigh(Seq(seq), weight);
        fate.err().map(|reason| self.finish_with_parts(Seq(seq), reason)).unwrap_or_default()
    }

    /// `fate` is believed only where a rule leaves the choice open.
    fn foretell(
        &mut self,
        event: &mut Event,
        origin: &Origin,
        fate: Result<(), Option<Reason>>,
    ) -> Result<(), Option<Reason>> {
        let (sent, payload) = (&origin.sent.event, &origin.sent.payload);
        let rule = self.routes.get(&event.route).filter(|_| &*event.route != NO_ROUTE).cloned();
        let filtered = rule.as_ref().is_some_and(|rule| {
            (rule.when.is_some() && payload.skip)
                || (rule.split.is_some() && origin.element.is_none())
        });
        if origin.is_replay && fate == Err(Some(Reason::Superseded)) {
            return fate;
        }
        // A replay begins a new chain.
        if let Some(cause) = cause(sent).filter(|_| !filtered && !origin.is_replay) {
            let descendants = self.intake.descendants.entry(cause.root).or_default();
            (*descendants, event.depth) = (*descendants + 1, cause.path.len());
            if event.depth > self.rules.loop_depth as usize || *descendants > self.rules.loop_events
            {
                return Err(Some(Reason::Loop));
            }
        }
        let rule = rule.ok_or(Reason::Unrouted)?;
        let message = self.arrivals.message;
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
            None => sent.key.as_deref().expect("every sender gives a key").into(),
        };
        event.id = match (&rule.id, origin.element) {
            (Some(_), _) => format!("v{}", payload.version).into(),
            (None, Some(index)) => format!("{}#{index}", sent.id).into(),
            (None, None) => sent.id.as_str().into(),
        };
        if rule.join.is_some() && sent.header(follow_up::JOINED).is_none() {
            event.part = Some((payload.account, payload.tenant % 2));
            return Ok(self.dedupe(event, fate == Err(Some(Reason::Duplicate)), Ok(()))?);
        }
        event.tenant = rule.tenant.as_ref().map(|_| format!("t{}", payload.tenant).into());
        event.priority = rule.priority.as_ref().map_or(0, |_| payload.priority);
        self.has_its_limit_value(event, payload);
        let fits = self.backlog_allows(&rule, event, fate == Err(Some(Reason::Overflow)));
        self.dedupe(event, fate == Err(Some(Reason::Duplicate)), fits)?;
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
        Ok(())
    }

    fn has_its_limit_value(&self, event: &Event, payload: &Payload) {
        let has_per = |rules: &Rules| {
            let rule = rules.routes.get(&event.route);
            rule.is_some_and(|rule| rule.limits.contains(&"account".into()))
        };
        let is_right = match &event.limit_values[..] {
            [] => !self.arrivals.rules.iter().all(has_per),
            values => values == [("account".into(), format!("a{}", payload.account).into())],
        };
        assert!(is_right, "per: {} has the values {:?}", event.id, event.limit_values);
    }

    /// What an id is remembered by: its route, and the id with its key if that counts.
    fn id_name(&self, event: &Event) -> (Text, Text) {
        let by_key = self.routes.get(&event.route).is_some_and(|it| it.dedupe == DedupeRule::Key);
        let key = if by_key { &*event.key } else { "" };
        (event.route.clone(), format!("{} {key}", event.id).into())
    }

    fn start_window(&mut self, name: (Text, Text)) {
        let end = self.now + self.dedupe_window(&name.0);
        let longest = self.intake.longest.entry(name.clone()).or_default();
        *longest = end.max(*longest);
        self.intake.ids.insert(name, Seen::Until(end));
    }

    /// The id of an event that does not fit its `backlog` may come again.
    fn dedupe(
        &mut self,
        event: &Event,
        was_duplicate: bool,
        fits: Result<(), Reason>,
    ) -> Result<(), Reason> {
        let name = self.id_name(event);
        let second = Duration::from_secs(1);
        let may_be_sealed = self.reached.contains("id recalled")
            && self.intake.longest.get(&name).is_some_and(|&end| self.now <= end + second);
        let duplicate = match self.intake.ids.get(&name) {
            Some(Seen::Unfinished(_)) => return Err(Reason::Duplicate),
            Some(Seen::Until(_)) => true,
            // A window is rounded up to a whole second.
            Some(&Seen::Lapsed(end)) => {
                was_duplicate && (self.now <= end + second || may_be_sealed)
            }
            None => false,
        };
        if !duplicate {
            fits?;
        }
        self.start_window(name);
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
        let name = self.id_name(self.event(seq));
        if matches!(self.intake.ids.get(&name), Some(&Seen::Unfinished(own)) if own == seq) {
            self.start_window(name);
        }
        let Some(rule) = self.routes.get(&route) else { return (seq, reason) };
        if let Some(values) = self.intake.keys.get_mut(&(route.clone(), key))
            && reason.is_some_and(|reason| reason != Reason::First)
        {
            values.previous.take_if(|(_, own)| *own == seq);
        }
        let source = match reason {
            None => rule.on_done.clone(),
            Some(
                Reason::Failed
                | Reason::Lost
                | Reason::Invalid
                | Reason::Overflow
                | Reason::Incomplete,
            ) => rule.on_dead.clone(),
            Some(_) => None,
        };
        let follow_up = source.map(|next| (next.source, format!("{id}@{route}:{seq}"), depth + 1));
        self.arrivals.follow_ups.extend(follow_up);
        (seq, reason)
    }
}

pub(super) fn cause(event: &keylane_model::Event) -> Option<Cause> {
    event.header(header::CAUSE)?.parse().ok()
}
