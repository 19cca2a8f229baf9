//! The part of the state that finds duplicates among unfinished and recent ids.
//!
//! Older ids are in segments. Intake looks there, and loads each id that it finds into this part
//! before the event is admitted.

use keylane_model::{Digest, Seq, Time, stored_record};
use serde::{Deserialize, Serialize};

use super::{
    digests,
    seen::{Seen, SeenAt},
};
use crate::{
    collections::{AgingMap, LayeredMap},
    lanes::record::Record,
    rules::routes::Routes,
    segments::sizes,
};

/// Intake stops when the recent ids cannot be sealed, so they need no cap that would forget some.
const NO_CAP: u64 = u64::MAX;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DedupeFact {
    /// The command with this token was carried out, or the body with this name was taken in.
    Handled { nonce: u64 },
    /// The id was found in a segment, or in another scope.
    Loaded { digest: Digest, seen: Seen },
}

/// How many ids have ever become recent, and the sum of their windows in seconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Added {
    pub ids: u64,
    pub seconds: u128,
}

#[derive(Clone, Debug, Default)]
pub struct Dedupe {
    unfinished: LayeredMap<Digest, Seq>,
    recent: AgingMap<Seen>,
    frozen: Option<AgingMap<Seen>>,
    nonces: AgingMap<Seen>,
    added: Added,
}

stored_record!(Dedupe { unfinished, recent, frozen, nonces, added });

pub fn digest_of(record: &Record, routes: &Routes) -> Digest {
    digests::of_id(routes.name(record.route), &record.id, record.details().id_scope)
}

impl Dedupe {
    /// Release 0.1 kept everything in one map.
    pub(crate) fn restore(mut all: AgingMap<Seen>) -> Self {
        let mut own = Self::default();
        for (digest, seen) in all.iter() {
            match seen.at() {
                SeenAt::Unfinished(seq) => drop(own.unfinished.set(digest, Some(seq))),
                // A nonce cannot be told from an id that ended before HISTORY had a message.
                SeenAt::HistoryAfter(0) => drop(own.nonces.put(digest, *seen, Time(0), NO_CAP)),
                SeenAt::HistoryAfter(_) => {}
            }
        }
        own.unfinished.iter().for_each(|(digest, _)| all.remove(*digest));
        Self { recent: all, ..own }
    }

    pub fn count(&self) -> u64 {
        let frozen = self.frozen.as_ref().map_or(0, AgingMap::count);
        self.unfinished.len() as u64 + self.recent.count() + frozen
    }

    pub fn added(&self) -> Added {
        self.added
    }

    pub(crate) fn recent_count(&self) -> u64 {
        self.recent.count()
    }

    pub(crate) fn frozen(&self) -> Option<&AgingMap<Seen>> {
        self.frozen.as_ref()
    }

    pub fn unfinished(&self, digest: Digest) -> Option<Seq> {
        self.unfinished.get(&digest).copied()
    }

    /// The event of which this id would be a duplicate, unless that is only in a segment.
    pub fn original(&self, digest: Digest, now: Time) -> Option<SeenAt> {
        let frozen = || self.frozen.as_ref()?.get(digest, now);
        let ended = || self.recent.get(digest, now).or_else(frozen).map(Seen::at);
        self.unfinished(digest).map(SeenAt::Unfinished).or_else(ended)
    }

    pub fn is_handled(&self, nonce: u64, now: Time) -> bool {
        self.nonces.get(digests::of_nonce(nonce), now).is_some()
    }

    pub(crate) fn apply(&mut self, fact: &DedupeFact, routes: &Routes, now: Time) {
        match fact {
            DedupeFact::Handled { nonce } => {
                let seen = Seen::new(SeenAt::HistoryAfter(0), now, routes.rules().dedupe_window);
                let cap = sizes::nonces(routes.capacity());
                self.nonces.put(digests::of_nonce(*nonce), seen, now, cap);
            }
            DedupeFact::Loaded { digest, seen } => self.remember(*digest, *seen, now),
        }
    }

    fn remember(&mut self, digest: Digest, seen: Seen, now: Time) {
        if self.recent.put(digest, seen, now, NO_CAP) {
            self.added.ids += 1;
            self.added.seconds += u128::from(seen.window().as_secs());
        }
    }

    /// Starts the dedupe window of the record's id. Its outcome is stored soon after the message
    /// `after` of HISTORY.
    pub(crate) fn see(&mut self, record: &Record, after: u64, routes: &Routes, now: Time) {
        let seen = Seen::new(SeenAt::HistoryAfter(after), now, routes.dedupe_window(record.route));
        self.remember(digest_of(record, routes), seen, now);
    }

    /// The record has joined its lane. A flawed record's id is not remembered, so that its sender
    /// can send it again in a form that runs.
    pub(crate) fn admit(&mut self, seq: Seq, record: &Record, routes: &Routes) {
        let digest = digest_of(record, routes);
        // A replay must not hide an unfinished event that has the same id.
        let would_hide = record.details().age.is_some() && self.unfinished(digest).is_some();
        if !record.is_flawed() && !would_hide {
            self.unfinished.set(digest, Some(seq));
        }
    }

    /// Starts the id's dedupe window, unless another event with the same id holds its entry.
    pub(crate) fn end(
        &mut self,
        seq: Seq,
        record: &Record,
        after: u64,
        routes: &Routes,
        now: Time,
    ) {
        let digest = digest_of(record, routes);
        if self.unfinished(digest) == Some(seq) {
            self.unfinished.set(digest, None);
            let window = routes.dedupe_window(record.route);
            self.remember(digest, Seen::new(SeenAt::HistoryAfter(after), now, window), now);
        }
    }

    pub(crate) fn freeze(&mut self) {
        self.frozen = Some(std::mem::take(&mut self.recent));
    }

    pub(crate) fn drop_frozen(&mut self) {
        self.frozen = None;
    }

    pub(crate) fn rewind(&mut self, now: Time) {
        for ids in [&mut self.recent, &mut self.nonces].into_iter().chain(&mut self.frozen) {
            ids.replace_each(|seen| seen.rewound(now));
        }
    }

    pub(crate) fn sweep(&mut self, now: Time) {
        self.recent.sweep(now);
        self.nonces.sweep(now);
    }
}
