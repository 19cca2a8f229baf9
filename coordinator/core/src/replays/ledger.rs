//! The part of the state that knows each key's newest event, and which letters wait to be replayed.

use std::collections::BTreeMap;

use keylane_model::{Digest, Seq, stored_record};
use serde::{Deserialize, Serialize};

use crate::{
    collections::{CowMap, Key, LayeredMap},
    lanes::{all::Lanes, record::Record},
    rules::{route::RouteId, routes::Routes},
};

/// At the cap, the oldest of this many neighbours makes room.
const EVICTION_SAMPLE: usize = 32;
/// The ledger's cap is that of the rules' memory of keys, divided by this. Its entries are also
/// much smaller.
const SHARE_OF_KEYS: u64 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ReplayFact {
    /// From now on, the newest event of each of the route's keys is remembered.
    Tracked(RouteId),
    Queued(Queued),
    /// The first of the queue was dealt with.
    Taken,
}

/// A dead letter that waits to be replayed. The order of the fields is that of the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Queued {
    pub age: Seq,
    pub letter: Seq,
    pub force: bool,
}

impl Key for Queued {}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Newest {
    pub age: Seq,
    pub seq: Seq,
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    /// For each tracked route, the first seq that was certain to be noted.
    tracked_from: BTreeMap<RouteId, Seq>,
    newest: LayeredMap<Digest, Newest>,
    /// The greatest age that was forgotten at the cap.
    forgotten: Seq,
    queue: CowMap<Queued, ()>,
}

stored_record!(Ledger { tracked_from, newest, forgotten, queue });

fn of_key(route: RouteId, key: &str) -> Digest {
    Digest::of(&[b"newest", &route.0.to_le_bytes(), key.as_bytes()])
}

impl Ledger {
    pub fn is_tracked(&self, route: RouteId) -> bool {
        self.tracked_from.contains_key(&route)
    }

    pub fn newest(&self, route: RouteId, key: &str) -> Option<Newest> {
        self.newest.get(&of_key(route, key)).copied()
    }

    /// Whether every event of the route that came after this age is known.
    pub fn is_complete_after(&self, route: RouteId, age: Seq) -> bool {
        age >= self.forgotten && self.tracked_from.get(&route).is_some_and(|&from| age >= from)
    }

    pub fn queue(&self) -> impl Iterator<Item = Queued> {
        self.queue.iter().map(|(queued, ())| *queued)
    }

    pub(crate) fn apply(&mut self, fact: &ReplayFact, routes: &Routes, lanes: &Lanes) {
        match *fact {
            ReplayFact::Tracked(route) => self.track(route, routes, lanes),
            ReplayFact::Queued(queued) => drop(self.queue.insert(queued, ())),
            ReplayFact::Taken => {
                let first = self.queue().next();
                first.and_then(|first| self.queue.remove(&first));
            }
        }
    }

    /// The event has joined its lane, or has changed a group.
    pub(crate) fn note(&mut self, seq: Seq, record: &Record, routes: &Routes) {
        if !self.is_tracked(record.route) || record.is_flawed() {
            return;
        }
        let (digest, age) = (of_key(record.route, &record.key), record.age(seq));
        let is_newest = match self.newest.get(&digest) {
            Some(newest) => age >= newest.age,
            None => self.is_complete_after(record.route, age),
        };
        if is_newest {
            self.put(digest, Newest { age, seq }, routes);
        }
    }

    fn track(&mut self, id: RouteId, routes: &Routes, lanes: &Lanes) {
        let route = &routes[id];
        let is_unused = route.done + route.dead + route.skipped + route.load.unfinished == 0;
        self.tracked_from.insert(id, if is_unused { Seq(0) } else { lanes.last_seq().next() });
        // An exclusive route's events end in order, so a lane's newest is the newest there has been.
        if route.load.unfinished > 0 && !route.rule.shared {
            for (key, lane) in lanes.by_key().iter() {
                let newest = lane.newest(id).and_then(|seq| Some((seq, lanes.event(seq)?)));
                if let Some((seq, _)) = newest.filter(|(_, it)| it.details().age.is_none()) {
                    self.put(of_key(id, key), Newest { age: seq, seq }, routes);
                }
            }
        }
    }

    fn put(&mut self, digest: Digest, newest: Newest, routes: &Routes) {
        self.newest.set(digest, Some(newest));
        if self.newest.len() as u64 <= routes.capacity().keys / SHARE_OF_KEYS {
            return;
        }
        let neighbours = self.newest.from(digest).chain(self.newest.iter()).take(EVICTION_SAMPLE);
        if let Some((age, oldest)) = neighbours.map(|(digest, it)| (it.age, *digest)).min() {
            self.newest.set(oldest, None);
            self.forgotten = self.forgotten.max(age);
        }
    }
}
