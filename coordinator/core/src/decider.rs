//! What all deciding code works through: it reads the state, and changes it only by recording facts.

use keylane_model::{Digest, ObjectRef, Seq, Time};

use crate::{
    effect::{Changes, Effect, Openings},
    fact::Fact,
    incidents::{IncidentFact, IncidentKind},
    rules::{key_memory::KeyMemory, memory::MemoryFact},
    state::State,
};

pub struct Decider {
    state: State,
    pub now: Time,
    /// Decided and applied, but not yet taken for a commit.
    facts: Vec<Fact>,
    changes: Changes,
    wants_review: bool,
}

impl Decider {
    pub fn new(state: State, now: Time) -> Self {
        Self { state, now, facts: Vec::new(), changes: Changes::default(), wants_review: false }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn record(&mut self, fact: impl Into<Fact>) {
        if self.state.now() != self.now {
            self.apply(Fact::Timed(self.now));
        }
        self.apply(fact.into());
        // Follow-ups are queued by a separate fact. Release 0.1 admitted them at once, so applying
        // an outcome from its journal must not queue one.
        for queued in std::mem::take(&mut self.changes.follow_ups) {
            self.apply(queued.into());
        }
    }

    fn apply(&mut self, fact: Fact) {
        self.state.apply(&fact, &mut self.changes);
        self.facts.push(fact);
    }

    pub fn notice(&mut self, kind: IncidentKind, detail: String) {
        self.record(IncidentFact::Noticed { kind, detail });
    }

    pub fn memory_of(&self, digest: Digest) -> KeyMemory {
        self.state.memory().key(digest, self.now).cloned().unwrap_or_default()
    }

    pub fn remember(&mut self, digest: Digest, mut memory: KeyMemory) {
        if memory != self.memory_of(digest) {
            memory.touched = self.now;
            self.record(MemoryFact::Remembered { digest, memory: Box::new(memory) });
        }
    }

    pub fn emit(&mut self, effects: impl IntoIterator<Item = Effect>) {
        self.changes.effects.extend(effects);
    }

    /// Has the next commit delete each object, unless an event refers to it by then.
    pub fn release(&mut self, objects: impl IntoIterator<Item = ObjectRef>) {
        self.changes.released.extend(objects);
    }

    /// Has the scheduler look at these events again.
    pub fn touch(&mut self, seqs: impl IntoIterator<Item = Seq>) {
        self.changes.touched.extend(seqs);
    }

    /// Has the scheduler look at every event again, a few thousand in each step.
    pub fn review_all(&mut self) {
        self.wants_review = true;
    }

    pub fn take_review(&mut self) -> bool {
        std::mem::take(&mut self.wants_review)
    }

    pub fn has_touched(&self) -> bool {
        !self.changes.touched.is_empty()
    }

    pub fn take_touched(&mut self) -> Vec<Seq> {
        std::mem::take(&mut self.changes.touched)
    }

    pub fn take_openings(&mut self) -> Openings {
        std::mem::take(&mut self.changes.openings)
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
        let unused = released.drain(..).filter(|&object| !self.state.inputs().uses(object));
        effects.extend(unused.map(Effect::Delete));
        (take_and_reserve(&mut self.facts), take_and_reserve(effects))
    }
}

/// The next commit is likely to be as large as this one.
fn take_and_reserve<T>(items: &mut Vec<T>) -> Vec<T> {
    std::mem::replace(items, Vec::with_capacity(items.len()))
}
