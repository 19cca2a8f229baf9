//! A map from digests whose entries expire, and which has a cap.

use keylane_model::{Digest, Time};
use serde::{Deserialize, Serialize};

use super::layered_map::LayeredMap;

/// At the cap, the oldest of this many neighbours makes room. Digests are random, so that is
/// nearly the oldest of all.
const EVICTION_SAMPLE: usize = 32;
/// A full pass of [`AgingMap::sweep`] takes at most this many calls.
const SWEEPS_PER_PASS: usize = 60;
const LEAST_SWEEP: usize = 4096;

pub trait Aging: Clone {
    fn is_expired(&self, now: Time) -> bool;
    /// When it was last of use, or `None` if it must stay.
    fn touched(&self) -> Option<Time>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgingMap<V: Clone> {
    entries: LayeredMap<Digest, V>,
    swept_to: Digest,
    /// Entries dropped before their time.
    evicted: u64,
}

impl<V: Clone> Default for AgingMap<V> {
    fn default() -> Self {
        Self { entries: LayeredMap::default(), swept_to: Digest(0), evicted: 0 }
    }
}

impl<V: Clone> AgingMap<V> {
    pub fn convert<W: Clone + From<V>>(self) -> AgingMap<W> {
        AgingMap { entries: self.entries.convert(), swept_to: self.swept_to, evicted: self.evicted }
    }

    pub fn evicted(&self) -> u64 {
        self.evicted
    }

    pub fn count(&self) -> u64 {
        self.entries.len() as u64
    }

    /// In the order of their digests, with any that have expired.
    pub fn iter(&self) -> impl Iterator<Item = (Digest, &V)> {
        self.entries.iter().map(|(digest, value)| (*digest, value))
    }

    pub fn remove(&mut self, digest: Digest) {
        self.entries.set(digest, None);
    }
}

impl<V: Aging> AgingMap<V> {
    pub fn get(&self, digest: Digest, now: Time) -> Option<&V> {
        self.entries.get(&digest).filter(|value| !value.is_expired(now))
    }

    /// Replaces each value for which `changed` gives another.
    pub fn replace_each(&mut self, changed: impl Fn(&V) -> Option<V>) {
        let changes = self.entries.iter().filter_map(|(digest, it)| Some((*digest, changed(it)?)));
        for (digest, value) in Vec::from_iter(changes) {
            self.entries.set(digest, Some(value));
        }
    }

    /// Returns whether that added an entry.
    pub fn put(&mut self, digest: Digest, value: V, now: Time, cap: u64) -> bool {
        if value.is_expired(now) {
            self.remove(digest);
            return false;
        }
        let is_new = !self.entries.set(digest, Some(value));
        if is_new && self.count() > cap {
            self.evict_near(digest, now);
        }
        is_new
    }

    fn evict_near(&mut self, newest: Digest, now: Time) {
        let wrapped = self.entries.iter().take_while(|(digest, _)| **digest < newest);
        let neighbours = self.entries.from(newest).skip(1).chain(wrapped);
        let oldest = neighbours
            .take(EVICTION_SAMPLE)
            .filter_map(|(digest, value)| Some((!value.is_expired(now), value.touched()?, *digest)))
            .min();
        if let Some((early, _, digest)) = oldest {
            self.entries.set(digest, None);
            self.evicted += u64::from(early);
        }
    }

    /// Frees a share of what has expired. This changes no answer, since `get` already hides it.
    pub fn sweep(&mut self, now: Time) {
        let share = LEAST_SWEEP.max(self.entries.len() / SWEEPS_PER_PASS);
        let mut entries = self.entries.from(self.swept_to);
        let expired = entries.by_ref().take(share).filter(|(_, value)| value.is_expired(now));
        let expired: Vec<Digest> = expired.map(|(digest, _)| *digest).collect();
        let next = entries.next().map_or(Digest(0), |(digest, _)| *digest);
        drop(entries);
        self.swept_to = next;
        for digest in expired {
            self.entries.set(digest, None);
        }
    }
}
