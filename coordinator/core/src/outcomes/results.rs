//! The part of the state that holds results until HISTORY and their follow-ups have them.
//!
//! The outcomes of a batch share one result, which is held and stored once. Dead letters hold none.

use std::{ops::RangeInclusive, sync::Arc};

use keylane_model::{ActionResult, stored_record, wire::Capacity};
use serde::{Deserialize, Serialize};

use crate::collections::CowMap;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ResultFact {
    /// It belongs to the outcomes with these numbers, which are in the same commit.
    Kept { first: u64, last: u64, result: Arc<ActionResult> },
}

#[derive(Clone, Debug, Default)]
pub struct Results {
    /// Each is under the number of its last outcome, and has that of its first.
    held: CowMap<u64, (u64, Arc<ActionResult>)>,
    bytes: u64,
}

stored_record!(Results { held } derived { bytes });

impl Results {
    /// The result of the outcome with this number.
    pub fn of(&self, number: u64) -> Option<&Arc<ActionResult>> {
        let (_, (first, result)) = self.held.from(number).next()?;
        (*first <= number).then_some(result)
    }

    /// Their share of a snapshot.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether so many are held that routes which add more must wait.
    pub fn is_crowded(&self, capacity: Capacity) -> bool {
        self.bytes > capacity.waiting_bytes / 8
    }

    pub(crate) fn apply(&mut self, ResultFact::Kept { first, last, result }: &ResultFact) {
        self.bytes += result.size() as u64;
        self.held.insert(*last, (*first, result.clone()));
    }

    /// Drops the results of these outcomes, except those for whose outcomes `is_needed` holds.
    pub(crate) fn release(
        &mut self,
        among: RangeInclusive<u64>,
        is_needed: impl Fn(RangeInclusive<u64>) -> bool,
    ) {
        let held = self.held.from(*among.start()).map(|&(last, (first, _))| (first, last));
        let held = held.take_while(|(first, _)| first <= among.end());
        for (_, last) in Vec::from_iter(held.filter(|&(first, last)| !is_needed(first..=last))) {
            self.bytes -= self.held.remove(&last).map_or(0, |(_, result)| result.size() as u64);
        }
    }

    pub(crate) fn rebuild(&mut self) {
        self.bytes = self.held.iter().map(|(_, (_, result))| result.size() as u64).sum();
    }

    /// The outcomes that each result belongs to.
    pub(crate) fn outcomes(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.held.iter().map(|&(last, (first, _))| first..=last)
    }
}
