//! The part of the state that knows who made each pause, why, and until when.
//!
//! That a whole key or a whole route is paused is known to the lanes and the routes. A pause of any
//! other selection is *broad*, and is known only here.

use std::time::Duration;

use keylane_model::{
    Time, stored_record,
    wire::{Author, Selection, Target},
};
use serde::{Deserialize, Serialize};

use crate::{collections::CowMap, lanes::record::Record, rules::routes::Routes};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PauseFact {
    Began { selection: Selection, author: Author, length: Option<Duration> },
    Ended(Selection),
}

#[derive(Clone, Debug)]
pub struct Pause {
    pub author: Author,
    pub since: Time,
    length: Option<Duration>,
}

stored_record!(Pause { author, since } optional { 1: length });

impl Pause {
    pub fn until(&self) -> Option<Time> {
        self.length.map(|length| self.since + length)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Pauses {
    all: CowMap<Selection, Pause>,
    broad: Vec<Selection>,
    ends: CowMap<(Time, Selection), ()>,
}

stored_record!(Pauses { all } derived { broad, ends });

impl Pauses {
    pub fn get(&self, selection: &Selection) -> Option<&Pause> {
        self.all.get(selection)
    }

    pub fn broad(&self) -> &[Selection] {
        &self.broad
    }

    /// The broad pauses that hold this event.
    pub fn holding(&self, record: &Record, routes: &Routes) -> impl Iterator<Item = &Selection> {
        self.broad.iter().filter(move |selection| record.is_in(selection, routes))
    }

    pub fn first_to_end(&self) -> Option<&(Time, Selection)> {
        self.ends.iter().next().map(|(first, ())| first)
    }

    pub(crate) fn apply(&mut self, fact: &PauseFact, now: Time) {
        let (PauseFact::Began { selection, .. } | PauseFact::Ended(selection)) = fact;
        if let Some(until) = self.all.remove(selection).and_then(|old| old.until()) {
            self.ends.remove(&(until, selection.clone()));
        }
        self.broad.retain(|other| other != selection);
        if let PauseFact::Began { author, length, .. } = fact {
            let pause = Pause { author: author.clone(), since: now, length: *length };
            self.index(selection, &pause);
            self.all.insert(selection.clone(), pause);
        }
    }

    fn index(&mut self, selection: &Selection, pause: &Pause) {
        if let Some(until) = pause.until() {
            self.ends.insert((until, selection.clone()), ());
        }
        if let Target::Selected(broad) = selection.clone().into() {
            self.broad.insert(self.broad.partition_point(|other| *other < broad), broad);
        }
    }

    pub(crate) fn rewind(&mut self, now: Time) {
        self.all.for_each_mut(|pause| pause.since = pause.since.min(now));
        self.rebuild();
    }

    pub(crate) fn rebuild(&mut self) {
        (self.broad, self.ends) = Default::default();
        self.all.clone().iter().for_each(|(selection, pause)| self.index(selection, pause));
    }

    pub(crate) fn derived(&self) -> impl PartialEq + std::fmt::Debug {
        (&self.broad, Vec::from_iter(self.ends.iter()))
    }
}
