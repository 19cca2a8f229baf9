//! The part of the state that keeps dead events, so that they can be replayed.

use std::sync::Arc;

use keylane_model::{
    Outcome, Safeguard, Seq, stored_record,
    wire::{Capacity, DeadFilter},
};
use serde::{Deserialize, Serialize};

use super::finished::Finished;
use crate::{
    collections::CowMap,
    lanes::{location::InputLocation, record::Record},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DeadLetterFact {
    /// It waits to be replayed.
    Replaying(Seq),
    /// It was dropped or replayed.
    Cleared(Seq),
    /// It was dropped to free the room that its input takes in the broker.
    Evicted(Seq),
    /// Its output and earlier attempts were dropped to make room for more letters.
    OutputShed(Seq),
    /// Its replay was given up, and it stays a dead letter.
    Left(Seq),
}

#[derive(Clone, Debug)]
pub struct DeadLetter {
    /// It has no progress, since the outcome holds that.
    pub record: Record,
    pub finished: Arc<Finished>,
    /// What it was charged against the cap when it died, less any output that was shed.
    pub weight: u64,
}

stored_record!(DeadLetter { record, finished, weight });

impl DeadLetter {
    pub(crate) fn has_output(&self) -> bool {
        let outcome = &self.finished.outcome;
        outcome.output.is_some() || !outcome.earlier.is_empty()
    }

    /// Returns the bytes that this frees.
    fn shed_output(&mut self) -> u64 {
        let outcome =
            Outcome { output: None, earlier: Vec::new(), ..self.finished.outcome.0.clone() };
        let short = Finished::unawaited(outcome);
        let freed = (self.finished.weight() - short.weight()).min(self.weight);
        (self.finished, self.weight) = (Arc::new(short), self.weight - freed);
        freed
    }
}

#[derive(Clone, Debug, Default)]
pub struct DeadLetters {
    letters: CowMap<Seq, DeadLetter>,
    /// Those that wait to be replayed.
    replaying: CowMap<Seq, ()>,
    evicted: u64,
    bytes: u64,
}

stored_record!(DeadLetters { letters, replaying, evicted } derived { bytes });

impl DeadLetters {
    pub(crate) fn restore(
        letters: CowMap<Seq, DeadLetter>,
        replaying: CowMap<Seq, ()>,
        evicted: u64,
    ) -> Self {
        Self { letters, replaying, evicted, bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.letters.len()
    }

    pub fn is_empty(&self) -> bool {
        self.letters.is_empty()
    }

    /// Their share of a snapshot, which is what their cap counts.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn letters(&self) -> &CowMap<Seq, DeadLetter> {
        &self.letters
    }

    /// How many were ever dropped to make room.
    pub fn evicted(&self) -> u64 {
        self.evicted
    }

    pub fn get(&self, seq: Seq) -> Option<&DeadLetter> {
        self.letters.get(&seq)
    }

    pub fn records(&self) -> impl Iterator<Item = (Seq, &Record)> {
        self.letters.iter().map(|(seq, letter)| (*seq, &letter.record))
    }

    pub fn is_replaying(&self, seq: Seq) -> bool {
        self.replaying.get(&seq).is_some()
    }

    /// The letter with this seq, if its replay has begun.
    pub fn get_replaying(&self, seq: Seq) -> Option<&DeadLetter> {
        self.get(seq).filter(|_| self.is_replaying(seq))
    }

    pub fn has_replaying(&self) -> bool {
        !self.replaying.is_empty()
    }

    pub fn replaying(&self) -> impl Iterator<Item = (Seq, &Record)> {
        self.replaying.iter().filter_map(|&(seq, ())| Some((seq, &self.get(seq)?.record)))
    }

    /// Those that match. A letter whose replay has begun is among them until it is admitted.
    pub fn matching<'a>(
        &'a self,
        filter: &'a DeadFilter,
        newest_first: bool,
    ) -> impl Iterator<Item = &'a (Seq, DeadLetter)> {
        let (after, before) = (filter.after.unwrap_or_default(), filter.before.unwrap_or(Seq::MAX));
        let letters: Box<dyn Iterator<Item = _>> = match newest_first {
            true => Box::new(self.letters.below(before)),
            false => Box::new(self.letters.from(after.next())),
        };
        let selection = filter.selection();
        letters.take_while(move |(seq, _)| after < *seq && *seq < before).filter(
            move |(seq, letter)| {
                let outcome = &letter.finished.outcome;
                filter.id.as_ref().is_none_or(|id| *id == outcome.id)
                    && selection.matches(&outcome.route, &outcome.key, outcome.tenant.as_deref())
                    && filter.since.is_none_or(|since| outcome.finished >= since)
                    && (Safeguard::AsideRoom.holds() || !self.is_replaying(*seq))
            },
        )
    }

    /// Returns the letter that the fact removed.
    pub(crate) fn apply(&mut self, fact: &DeadLetterFact) -> Option<(Seq, Record)> {
        match *fact {
            DeadLetterFact::Replaying(seq) => {
                self.replaying.insert(seq, ());
                None
            }
            DeadLetterFact::Left(seq) => self.replaying.remove(&seq).and(None),
            DeadLetterFact::Cleared(seq) => self.remove(seq),
            DeadLetterFact::Evicted(seq) => self.remove(seq).inspect(|_| self.evicted += 1),
            DeadLetterFact::OutputShed(seq) => {
                self.bytes -= self.letters.get_mut(&seq).map_or(0, DeadLetter::shed_output);
                None
            }
        }
    }

    pub(crate) fn add(&mut self, seq: Seq, record: Record, finished: Arc<Finished>) {
        let weight = record.weight() + finished.weight();
        self.bytes += weight;
        self.letters.insert(seq, DeadLetter { record, finished, weight });
    }

    /// Removes and returns the oldest, if there are too many.
    pub(crate) fn evict(&mut self, capacity: Capacity) -> Option<(Seq, Record)> {
        if self.len() as u64 <= capacity.dead_letters && self.bytes <= capacity.dead_bytes {
            return None;
        }
        let &(oldest, _) = self.letters.iter().next()?;
        self.evicted += 1;
        self.remove(oldest)
    }

    pub(crate) fn relocate(&mut self, seq: Seq, location: InputLocation) {
        if let Some(letter) = self.letters.get_mut(&seq) {
            letter.record.relocate(location);
        }
        // With no input there is nothing to render.
        if location == InputLocation::Gone {
            self.replaying.remove(&seq);
        }
    }

    fn remove(&mut self, seq: Seq) -> Option<(Seq, Record)> {
        let letter = self.letters.remove(&seq)?;
        self.bytes -= letter.weight;
        self.replaying.remove(&seq);
        Some((seq, letter.record))
    }

    pub(crate) fn rebuild(&mut self) {
        self.bytes = self.letters.iter().map(|(_, letter)| letter.weight).sum();
    }

    pub(crate) fn check(&self) {
        assert_eq!(
            self.replaying().count(),
            self.replaying.len(),
            "a letter that is being replayed is not dead"
        );
    }
}
