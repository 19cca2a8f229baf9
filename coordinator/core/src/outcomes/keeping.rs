//! The part of the state that holds ended events of routes with `keep` until they are in KEPT, and
//! the replays that wait to be read from there.

use std::collections::VecDeque;

use keylane_model::{
    ObjectRef, OutcomeKind, Seq, Text, Time,
    codec::json::Json,
    stored_record,
    wire::{Capacity, OutcomeFilter, Rerun},
};
use serde::{Deserialize, Serialize};

use crate::{
    collections::CowMap,
    lanes::{
        location::InputLocation,
        record::{InputRef, Record},
    },
};

/// Events on their way to KEPT keep their inputs stored, and must leave room for live work.
const MOST_UNSTORED: usize = 200_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum KeepFact {
    /// They are in KEPT, or were given up.
    Released(Vec<Seq>),
    Asked {
        token: u64,
        rerun: Json<Rerun>,
    },
    /// The first replay that was asked for has been answered.
    Answered,
}

/// An event as it ended. KEPT holds these too.
#[derive(Clone, Debug)]
pub struct Ended {
    pub seq: Seq,
    /// The number of its outcome.
    pub(crate) number: u64,
    /// By name, since KEPT may outlast the journal that numbered the routes.
    pub route: Text,
    pub outcome: OutcomeKind,
    pub finished: Time,
    pub(crate) record: Record,
}

stored_record!(Ended { seq, number, route, outcome, finished, record });

impl Ended {
    pub fn input_ref(&self) -> InputRef {
        InputRef::of(self.seq, &self.record)
    }

    /// Its large body and element, which its input only names.
    pub fn large_objects(&self) -> &[ObjectRef] {
        &self.record.details().objects
    }

    /// The event as KEPT stores it: without its input's location, which will soon be gone.
    pub fn detached(mut self) -> Self {
        self.record.relocate(InputLocation::Gone);
        self
    }

    /// The event with the location at which a replay has stored its input.
    pub fn attached(
        mut self,
        location: InputLocation,
        size: usize,
        objects: Vec<ObjectRef>,
    ) -> Self {
        (self.record.location, self.record.size) = (location, size as u32);
        self.record.details.get_or_insert_default().objects = objects;
        self
    }

    pub fn size(&self) -> u64 {
        u64::from(self.record.size) + self.record.details().large_bytes.unwrap_or(0)
    }

    /// It takes no notice of the filter's `outcome`.
    pub(crate) fn matches(&self, filter: &OutcomeFilter) -> bool {
        let record = &self.record;
        filter.id.as_deref().is_none_or(|id| id == &*record.id || Some(id) == record.message_id())
            && filter.selection.matches(&self.route, &record.key, record.tenant().map(|it| &**it))
            && filter.spans(self.finished)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Keeping {
    unstored: CowMap<Seq, Ended>,
    asked: VecDeque<(u64, Json<Rerun>)>,
    /// How many were ever not kept, because too many were on their way.
    missed: u64,
    weight: u64,
}

stored_record!(Keeping { unstored, asked, missed } derived { weight });

impl Keeping {
    pub fn unstored(&self) -> impl Iterator<Item = &Ended> {
        self.unstored.iter().map(|(_, ended)| ended)
    }

    /// With their tokens, in order.
    pub fn asked(&self) -> impl ExactSizeIterator<Item = (u64, &Rerun)> {
        self.asked.iter().map(|(token, rerun)| (*token, &**rerun))
    }

    pub fn record(&self, seq: Seq) -> Option<&Record> {
        self.unstored.get(&seq).map(|ended| &ended.record)
    }

    pub(crate) fn missed(&self) -> u64 {
        self.missed
    }

    /// Returns whether there was room for it.
    pub(crate) fn add(&mut self, ended: Ended, capacity: Capacity) -> bool {
        if self.unstored.len() >= MOST_UNSTORED || self.weight > capacity.waiting_bytes / 8 {
            self.missed += 1;
            return false;
        }
        self.weight += ended.record.weight();
        self.unstored.insert(ended.seq, ended);
        true
    }

    /// Returns the events that the fact has released.
    pub(crate) fn apply(&mut self, fact: &KeepFact) -> Vec<Ended> {
        match fact {
            KeepFact::Released(seqs) => {
                let released =
                    Vec::from_iter(seqs.iter().filter_map(|it| self.unstored.remove(it)));
                self.weight -= released.iter().map(|it| it.record.weight()).sum::<u64>();
                return released;
            }
            KeepFact::Asked { token, rerun } => self.asked.push_back((*token, rerun.clone())),
            KeepFact::Answered => drop(self.asked.pop_front()),
        }
        Vec::new()
    }

    pub(crate) fn relocate(&mut self, seq: Seq, location: InputLocation) {
        if let Some(Ended { record, .. }) = self.unstored.get_mut(&seq) {
            self.weight -= record.weight();
            record.relocate(location);
            self.weight += record.weight();
        }
    }

    pub(crate) fn rebuild(&mut self) {
        self.weight = self.unstored().map(|ended| ended.record.weight()).sum();
    }

    pub(crate) fn weight(&self) -> u64 {
        self.weight
    }
}
