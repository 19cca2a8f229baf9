//! Intake: which arrivals join a lane, and which end at once.

use bytes::Bytes;
use keylane_model::{
    Cause, Event, Input, ObjectRef, Reason, Time, codec,
    plan::{Candidate, Delay, Fit, Plan, RuleValues},
};

use super::{
    Core,
    effect::Effect,
    fact::Fact,
    rules::{changed, contention, debounce, follow_up, loops, version},
    state::{Details, Ending, KeyMemory, Place, Record, RouteId, Seen, Trace, Wait},
};

/// Senders that may wait on one event. Further duplicates are told that they are duplicates.
const WAITS_KEPT: usize = 1000;

/// An event with its templates rendered and its inputs stored.
#[derive(Debug)]
pub struct Arrival {
    pub received: Time,
    pub wait: Option<u64>,
    pub cause: Option<Cause>,
    /// The object in which ingest stored the body.
    pub body: Option<ObjectRef>,
    /// That object was not there.
    pub body_missing: bool,
    pub candidates: Vec<(Candidate, Stored)>,
}

/// A candidate's encoded input, and where it can be read again.
#[derive(Clone, Debug)]
pub struct Stored {
    pub input: Bytes,
    pub place: Place,
    pub objects: Vec<ObjectRef>,
}

impl Arrival {
    /// For an event whose inputs are small enough to go in the journal.
    pub fn inline(event: Event, plan: Plan) -> Self {
        let (received, wait) = (event.received, event.wait);
        let mut input = Input { event, item: None };
        let stored = |mut candidate: Candidate| {
            input.item = candidate.item.take();
            (
                candidate,
                Stored { input: codec::encode(&input), place: Place::Journal, objects: vec![] },
            )
        };
        let candidates = plan.candidates.into_iter().map(stored).collect();
        Self { received, wait, cause: plan.cause, body: None, body_missing: false, candidates }
    }
}

impl Core {
    /// Arrivals that share an object must be admitted within one commit.
    pub fn admit(&mut self, arrival: Arrival) {
        let Arrival { received, mut wait, cause, body, body_missing, candidates } = arrival;
        // Ingest may store a message twice, and the first copy's end frees the body.
        let repeated = body.is_some_and(|body| self.is_handled(body.name));
        if let Some(body) = body {
            self.record(Fact::Handled { nonce: body.name });
        }
        let missing = body_missing.then(|| match repeated {
            true => Ending::because(Reason::Duplicate, "ingest stored it twice"),
            false => Ending::because(Reason::Lost, "the broker no longer has its body"),
        });
        wait.take_if(|_| body_missing && repeated);

        let (total, mut opened) = (candidates.len() as u32, Vec::new());
        for ((candidate, stored), index) in candidates.into_iter().zip(0..) {
            let route = self.state.route_id(&candidate.route);
            let details = Details {
                cause: cause.clone(),
                waits: wait.map(|token| Wait { token, index, total }).into_iter().collect(),
                objects: stored.objects,
                input: (stored.place == Place::Journal).then(|| stored.input.clone()),
                ..Details::default()
            };
            let mut record = Record {
                route,
                key: candidate.key,
                id: candidate.id,
                received: received.min(self.now),
                place: stored.place,
                size: stored.input.len() as u32,
                details: details.boxed(),
                progress: None,
            };
            self.changes.released.extend(record.objects());
            let verdict = match missing.clone() {
                Some(ending) => Err(ending),
                None => self.judge(&mut record, candidate.fit, &mut opened),
            };
            let seq = self.state.last_seq.next();
            let input = (!matches!(stored.place, Place::Aside { .. })).then_some(stored.input);
            self.changes.effects.push(Effect::Arrived { seq, input });
            self.record(match verdict {
                Ok(()) => Fact::Admitted(record),
                Err(ending) => Fact::TurnedAway(record, ending),
            });
        }
    }

    pub(super) fn is_handled(&self, nonce: u64) -> bool {
        self.state.ids.get(Seen::nonce(nonce), self.now).is_some()
    }

    /// The order of these checks is part of the interface. `opened` holds the routes whose first
    /// message this is.
    fn judge(
        &mut self,
        record: &mut Record,
        fit: Fit,
        opened: &mut Vec<RouteId>,
    ) -> Result<(), Ending> {
        let route = self.state.route(record.route);
        let (name, rule) = (route.name.clone(), route.rule.clone());
        // An event that the route filters out is how a loop ends well.
        if let Some(cause) =
            record.details().cause.as_ref().filter(|_| !matches!(fit, Fit::Filtered(_)))
        {
            self.record(Fact::Descended { root: cause.root });
            loops::check(&self.state, cause, &name)?;
        }
        if !self.state.route(record.route).opened && !matches!(fit, Fit::Unrouted(_)) {
            self.record(Fact::Opened(record.route));
            opened.push(record.route);
        }
        let terms = match fit {
            Fit::Matched(terms) => terms,
            Fit::Filtered(why) => return Err(Ending::because(Reason::Filtered, why)),
            Fit::Invalid(why) => return Err(Ending::because(Reason::Invalid, why)),
            Fit::Unrouted(why) => return Err(Ending::because(Reason::Unrouted, why)),
        };
        if let Some(pool) = terms.pool.as_ref().filter(|_| rule.pinned)
            && self.state.rules.pools.get(pool).copied().flatten().is_none()
        {
            let why = format!("the route is pinned, but the pool {pool:?} has no `slots`");
            return Err(Ending::because(Reason::Invalid, why));
        }
        self.dedupe(record)?;
        self.compare_with_key(record, &terms, rule.skip_first && opened.contains(&record.route))?;
        if let (Some(rule), Some(signal)) = (&rule.signal, &terms.signal) {
            return Err(self.signal_group(&rule.group, signal));
        }

        let delayed_until = terms.delay.map(|delay| match delay {
            Delay::For(duration) => self.now + duration,
            Delay::Until(time) => time,
        });
        let burst = rule.debounce.map(|debounce| {
            debounce::burst(&self.state, debounce, record.route, &record.key, self.now)
        });
        if terms.pool.is_some() || delayed_until.is_some() || burst.is_some() {
            let details = record.details.get_or_insert_default();
            (details.pool, details.delayed_until, details.burst) =
                (terms.pool, delayed_until, burst);
        }
        Ok(())
    }

    fn dedupe(&mut self, record: &mut Record) -> Result<(), Ending> {
        let digest = Seen::id(self.state.route_name(record.route), &record.id);
        let Some(seen) = self.state.ids.get(digest, self.now) else { return Ok(()) };
        if let Trace::Unfinished(seq) = seen.trace()
            && self.state.events.get(&seq).is_some_and(|it| it.details().waits.len() < WAITS_KEPT)
            && let Some(wait) = record.details.as_mut().and_then(|details| details.waits.pop())
        {
            self.record(Fact::Awaited { seq, wait });
        }
        Err(Ending { reason: Some(Reason::Duplicate), detail: None })
    }

    /// `version`, `changed` and `contention`. A first message records its values and runs nothing.
    fn compare_with_key(
        &mut self,
        record: &Record,
        terms: &RuleValues,
        first: bool,
    ) -> Result<(), Ending> {
        let unless_first = || match first {
            true => {
                Err(Ending::because(Reason::First, "the route's first message only sets its state"))
            }
            false => Ok(()),
        };
        if terms.version.is_none() && terms.changed.is_none() && terms.write.is_none() {
            return unless_first();
        }
        let digest = KeyMemory::of_key(self.state.route_name(record.route), &record.key);
        let mut memory = self.recall(digest);
        let verdict = self.check_values(record, terms, &mut memory);
        self.remember(digest, memory);
        unless_first().and(verdict)
    }

    fn check_values(
        &mut self,
        record: &Record,
        terms: &RuleValues,
        memory: &mut KeyMemory,
    ) -> Result<(), Ending> {
        terms.version.map_or(Ok(()), |version| version::check(memory, version))?;
        terms.changed.map_or(Ok(()), |value| changed::check(memory, value))?;
        let route = self.state.route(record.route);
        if let (Some(rule), Some(write)) = (&route.rule.contention, &terms.write) {
            let digest = KeyMemory::of_writer(&route.name, &write.writer);
            let mut writer = self.recall(digest);
            let verdict = contention::check(rule, memory, &mut writer, write, self.now);
            self.remember(digest, writer);
            if verdict.is_err() {
                let (key, writers) = (record.key.clone(), contention::writers(memory));
                self.record(Fact::Fought { route: record.route, key, writers });
            }
            verdict?;
        }
        if let Some(value) = terms.changed {
            memory.previous = Some((value, self.state.last_seq.next()));
        }
        Ok(())
    }

    pub(super) fn admit_follow_ups(&mut self) {
        while !self.changes.follow_ups.is_empty() {
            for (source, finished, cause) in std::mem::take(&mut self.changes.follow_ups) {
                let (event, body) = follow_up::event(&source, &finished.outcome, &cause);
                let plan = self.routing.plan(&event, &body);
                self.admit(Arrival::inline(event, plan));
            }
        }
    }
}
