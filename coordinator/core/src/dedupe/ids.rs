//! The part of the state that finds duplicates.

use keylane_model::{Digest, Seq, Time, stored_record};
use serde::{Deserialize, Serialize};

use super::seen::{Seen, SeenAt};
use crate::{collections::AgingMap, lanes::record::Record, rules::routes::Routes};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DedupeFact {
    /// The command with this token was carried out, or the body with this name was taken in.
    Handled { nonce: u64 },
}

#[derive(Clone, Debug, Default)]
pub struct Dedupe {
    ids: AgingMap<Seen>,
}

stored_record!(Dedupe { ids });

/// What duplicates are found by.
fn of_id(route: &str, id: &str) -> Digest {
    Digest::of(&[b"id", route.as_bytes(), id.as_bytes()])
}

/// An id that ended before the check for duplicates. Only `show` looks for it.
fn of_unchecked(route: &str, id: &str) -> Digest {
    Digest::of(&[b"passed", route.as_bytes(), id.as_bytes()])
}

fn of_nonce(nonce: u64) -> Digest {
    Digest::of(&[b"nonce", &nonce.to_le_bytes()])
}

impl Dedupe {
    pub(crate) fn restore(ids: AgingMap<Seen>) -> Self {
        Self { ids }
    }

    pub fn count(&self) -> u64 {
        self.ids.count()
    }

    /// How many ids were forgotten before their time.
    pub fn evicted(&self) -> u64 {
        self.ids.evicted()
    }

    /// The event of which this id would be a duplicate.
    pub fn original(&self, route: &str, id: &str, now: Time) -> Option<SeenAt> {
        self.ids.get(of_id(route, id), now).map(Seen::at)
    }

    /// Any event with this id, including one that does not count as an original.
    pub fn find(&self, route: &str, id: &str, now: Time) -> Option<SeenAt> {
        let unchecked = || self.ids.get(of_unchecked(route, id), now).map(Seen::at);
        self.original(route, id, now).or_else(unchecked)
    }

    pub fn is_handled(&self, nonce: u64, now: Time) -> bool {
        self.ids.get(of_nonce(nonce), now).is_some()
    }

    pub(crate) fn apply(&mut self, fact: &DedupeFact, routes: &Routes, now: Time) {
        let DedupeFact::Handled { nonce } = fact;
        let seen = Seen::new(SeenAt::HistoryAfter(0), now, routes.rules().dedupe_window);
        self.ids.put(of_nonce(*nonce), seen, now, routes.capacity().ids);
    }

    /// From now on the record's id is a duplicate.
    pub(crate) fn see(&mut self, record: &Record, at: SeenAt, routes: &Routes, now: Time) {
        let seen = Seen::new(at, now, routes.dedupe_window(record.route));
        self.ids.put(
            of_id(routes.name(record.route), &record.id),
            seen,
            now,
            routes.capacity().ids,
        );
    }

    /// The record has joined its lane.
    pub(crate) fn admit(&mut self, seq: Seq, record: &Record, routes: &Routes, now: Time) {
        let original = || self.original(routes.name(record.route), &record.id, now);
        if record.is_flawed() {
            self.see_unchecked(record, SeenAt::Unfinished(seq), routes, now);
        } else if record.details().age.is_none()
            // A replay must not hide an unfinished event that has the same id.
            || !matches!(original(), Some(SeenAt::Unfinished(_)))
        {
            self.see(record, SeenAt::Unfinished(seq), routes, now);
        }
    }

    /// Lets `show` find the record's id, which may yet arrive in a form that runs.
    pub(crate) fn see_unchecked(
        &mut self,
        record: &Record,
        at: SeenAt,
        routes: &Routes,
        now: Time,
    ) {
        let seen = Seen::new(at, now, routes.dedupe_window(record.route));
        let digest = of_unchecked(routes.name(record.route), &record.id);
        self.ids.put(digest, seen, now, routes.capacity().ids);
    }

    /// Starts the id's dedupe window, unless a replay of the same id has taken its entry over.
    pub(crate) fn end(
        &mut self,
        seq: Seq,
        record: &Record,
        at: SeenAt,
        routes: &Routes,
        now: Time,
    ) {
        let route = routes.name(record.route);
        let unchecked = record.is_flawed().then(|| of_unchecked(route, &record.id));
        for digest in unchecked.into_iter().chain([of_id(route, &record.id)]) {
            if let Some(seen) = self.ids.get_mut(digest)
                && seen.at() == SeenAt::Unfinished(seq)
            {
                *seen = Seen::new(at, now, routes.dedupe_window(record.route));
            }
        }
    }

    pub(crate) fn rewind(&mut self, now: Time) {
        self.ids.replace_each(|seen| seen.rewound(now));
    }

    pub(crate) fn sweep(&mut self, now: Time) {
        self.ids.sweep(now);
    }
}
