//! The core: a state machine with no I/O, clock or randomness.
//!
//! Deciding yields [`Fact`]s, and applying them is all that changes the [`State`]. The calling
//! order is [`Core::set_time`], any inputs, [`Core::settle`], then [`Core::take_decided`], whose
//! effects must wait until its facts are committed.
//!
//! An event passes `admission`, waits by its `standing` in the `schedule`, and goes through
//! `dispatch` to one of the `slots`; `results` retries or ends it.

mod admission;
mod apply;
mod controls;
mod dead_letters;
mod dispatch;
mod effect;
mod fact;
mod groups;
mod results;
mod rules;
#[cfg(test)]
mod scenarios;
mod schedule;
mod slots;
mod standing;
mod state;
mod views;

use std::{sync::Arc, time::Duration};

pub use admission::{Arrival, Stored};
pub use effect::{Address, Changes, Effect, Source};
pub use fact::{Fact, IncidentKind};
use keylane_config::routing::Routing;
use keylane_model::{Digest, Fence, ObjectRef, Rules, Seq, Text, Time, wire::Capacity};
use schedule::Schedule;
use state::KeyMemory;
pub use state::{Finished, Place, Position, State, Wait};
pub use views::Sighting;

/// How often a cap that goes on being hit is reported.
const CAP_REPORT_EVERY: Duration = Duration::from_secs(600);

pub struct Core {
    state: State,
    now: Time,
    /// Decided and applied, but not yet taken.
    facts: Vec<Fact>,
    changes: Changes,

    // The rest is derived from the state.
    routing: Arc<Routing>,
    schedule: Schedule,
    /// Where a review of every event has got to.
    review_from: Option<Seq>,
    /// When a `rate` next lets a ready event start.
    paced_until: Option<Time>,
    /// For ids, keys and dead letters: the evictions last reported, and when.
    caps_reported: [(u64, Option<Time>); 3],
    resigning: bool,
}

impl Core {
    /// Takes over from whoever led before, and repeats what they may not have sent.
    pub fn claim(state: State, coordinator: Text, now: Time) -> Self {
        let mut core = Self {
            routing: Arc::new(Routing::new(&state.rules)),
            caps_reported: evictions(&state).map(|count| (count, None)),
            state,
            now,
            facts: Vec::new(),
            changes: Changes::default(),
            schedule: Schedule::default(),
            review_from: Some(Seq(0)),
            paced_until: None,
            resigning: false,
        };
        // With the clock, fences also grow past those of a journal that was restored or lost.
        core.record(Fact::Claimed { coordinator, fence: core.state.fence.max(Fence(now.0)) });
        for tenure in Vec::from_iter(core.state.tenures.keys().copied()) {
            core.resend(tenure, 0, Duration::ZERO);
        }
        let unpublished = core.state.unpublished.iter().cloned();
        let unpublished =
            unpublished.map(|finished| Effect::Finished { finished, place: Place::Gone });
        core.changes.effects.extend(unpublished);
        core
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn routing(&self) -> &Arc<Routing> {
        &self.routing
    }

    pub fn set_time(&mut self, now: Time) {
        self.now = now;
    }

    /// When [`Core::settle`] next has something to do by itself.
    pub fn deadline(&self) -> Option<Time> {
        let review = self.review_from.map(|_| self.now);
        [review, self.paced_until, self.schedule.next_timer()].into_iter().flatten().min()
    }

    /// Applies a fact. From outside the core, only for those that need no deciding.
    pub fn record(&mut self, fact: Fact) {
        if self.state.now != self.now {
            self.state.now = self.now;
            self.facts.push(Fact::Timed(self.now));
        }
        self.state.apply(&fact, &mut self.changes);
        self.facts.push(fact);
        if std::mem::take(&mut self.changes.reconfigured) {
            self.routing = Arc::new(Routing::new(&self.state.rules));
            self.review_from = Some(Seq(0));
        }
    }

    pub fn decided(&self) -> &[Fact] {
        &self.facts
    }

    pub fn has_effects(&self) -> bool {
        !self.changes.effects.is_empty()
    }

    pub fn take_decided(&mut self) -> (Vec<Fact>, Vec<Effect>) {
        let Changes { effects, released, .. } = &mut self.changes;
        released.sort_unstable();
        released.dedup();
        let unused = released.drain(..).filter(|object| self.state.objects.get(object).is_none());
        effects.extend(unused.map(Effect::Delete));
        (take_and_reserve(&mut self.facts), take_and_reserve(effects))
    }

    pub fn configure(&mut self, rules: Rules, capacity: Capacity) {
        if *self.state.rules != rules || self.state.capacity != Some(capacity) {
            self.record(Fact::Configured { rules: Box::new(rules), capacity });
        }
    }

    pub fn notice(&mut self, kind: IncidentKind, detail: String) {
        self.record(Fact::Noticed { kind, detail });
    }

    /// An input was not where `source` says. Returns where it is now, or gives it up as lost.
    pub fn find_input(&mut self, source: &Source) -> Option<Source> {
        let found = Source::of(source.seq, self.state.keeper(source.seq)?);
        if found.place == source.place && found.place != Place::Gone {
            self.record(Fact::InputLost(source.seq));
        }
        (found.place != source.place && found.place != Place::Gone).then_some(found)
    }

    /// Has the next commit delete an object, unless an event refers to it.
    pub fn release(&mut self, object: ObjectRef) {
        self.changes.released.push(object);
    }

    /// Starts nothing more, so that what is under way can be sent before a resignation.
    pub fn stop_dispatching(&mut self) {
        self.resigning = true;
    }

    /// Frees what has expired and reports caps that were hit. Call it about once a second.
    pub fn tidy(&mut self) {
        self.record(Fact::Swept);
        let losses = [
            "ids were forgotten within their dedupe window, so their duplicates would run",
            "keys' versions and previous values were forgotten",
            "of the oldest dead letters were dropped",
        ];
        for (at, count) in evictions(&self.state).into_iter().enumerate() {
            let (reported, when) = self.caps_reported[at];
            if count > reported && when.is_none_or(|when| self.now.since(when) > CAP_REPORT_EVERY) {
                self.caps_reported[at] = (count, Some(self.now));
                let detail = format!("at their cap, {} {}", count - reported, losses[at]);
                self.notice(IncidentKind::Cap, detail);
            }
        }
    }

    fn recall(&self, digest: Digest) -> KeyMemory {
        self.state.keys.get(digest, self.now).cloned().unwrap_or_default()
    }

    fn remember(&mut self, digest: Digest, mut memory: KeyMemory) {
        if memory != self.recall(digest) {
            memory.touched = self.now;
            self.record(Fact::Remembered { digest, memory: Box::new(memory) });
        }
    }
}

/// The next commit is likely to be as large.
fn take_and_reserve<T>(items: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(items, Vec::with_capacity(items.len()))
}

fn evictions(state: &State) -> [u64; 3] {
    [state.ids.evicted, state.keys.evicted, state.dead_evicted]
}
