//! What is remembered of finished events: ids, keys' values and chains. All of it has a cap.

use std::time::Duration;

use keylane_model::{Digest, Seq, Text, Time, plan::Version};
use serde::{Deserialize, Serialize};

use super::layered_map::LayeredMap;

/// At the cap, the oldest of this many neighbours makes room. Digests are random, so that is
/// nearly the oldest of all.
const EVICTION_SAMPLE: usize = 32;
/// A full pass of [`Memory::sweep`] takes at most this many calls.
const SWEEPS_PER_PASS: usize = 60;
const LEAST_SWEEP: usize = 4096;

pub trait Aging: Clone {
    fn is_expired(&self, now: Time) -> bool;
    /// When it was last of use, or `None` if it must stay.
    fn touched(&self) -> Option<Time>;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Memory<V: Clone> {
    entries: LayeredMap<Digest, V>,
    swept_to: Digest,
    /// Entries dropped before their time.
    pub evicted: u64,
}

impl<V: Clone> Default for Memory<V> {
    fn default() -> Self {
        Self { entries: LayeredMap::default(), swept_to: Digest(0), evicted: 0 }
    }
}

impl<V: Aging> Memory<V> {
    pub fn count(&self) -> u64 {
        self.entries.len() as u64
    }

    pub fn get(&self, digest: Digest, now: Time) -> Option<&V> {
        self.entries.get(&digest).filter(|value| !value.is_expired(now))
    }

    pub fn get_mut(&mut self, digest: Digest) -> Option<&mut V> {
        self.entries.get_mut(&digest)
    }

    pub fn put(&mut self, digest: Digest, value: V, now: Time, cap: u64) {
        if value.is_expired(now) {
            self.entries.set(digest, None);
        } else if !self.entries.set(digest, Some(value)) && self.count() > cap {
            self.evict_near(digest, now);
        }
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

    /// Frees a share of what has expired. Nothing can tell, since `get` hides it already.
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

/// An id that was seen on a route: 32 bytes with its digest.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seen {
    /// Seconds since 1970.
    sighted: u32,
    expires: u32,
    at: u64,
}

/// Where to learn more about a seen id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trace {
    Unfinished(Seq),
    /// Its outcome is in HISTORY, soon after this sequence.
    HistoryAfter(u64),
}

impl Seen {
    const UNFINISHED: u32 = u32::MAX;

    pub fn new(trace: Trace, now: Time, window: Duration) -> Self {
        let seconds = |time: Time| time.0.div_ceil(1_000_000).min(u64::from(u32::MAX - 1)) as u32;
        let (expires, at) = match trace {
            Trace::Unfinished(seq) => (Self::UNFINISHED, seq.0),
            Trace::HistoryAfter(seq) => (seconds(now + window), seq),
        };
        Self { sighted: seconds(now), expires, at }
    }

    pub fn trace(&self) -> Trace {
        match self.expires {
            Self::UNFINISHED => Trace::Unfinished(Seq(self.at)),
            _ => Trace::HistoryAfter(self.at),
        }
    }

    /// What duplicates are found by.
    pub fn id(route: &str, id: &str) -> Digest {
        Digest::of(&[b"id", route.as_bytes(), id.as_bytes()])
    }

    /// An id that ended before dedupe. It is remembered only so that `show` can find it.
    pub fn passed(route: &str, id: &str) -> Digest {
        Digest::of(&[b"passed", route.as_bytes(), id.as_bytes()])
    }

    /// A command's token, or the name of a body's object.
    pub fn nonce(nonce: u64) -> Digest {
        Digest::of(&[b"nonce", &nonce.to_le_bytes()])
    }
}

impl Aging for Seen {
    fn is_expired(&self, now: Time) -> bool {
        self.expires != Self::UNFINISHED && now.0 > u64::from(self.expires) * 1_000_000
    }

    fn touched(&self) -> Option<Time> {
        (self.expires != Self::UNFINISHED).then(|| Time(u64::from(self.sighted) * 1_000_000))
    }
}

/// What one route's rules know of one key, or of one writer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyMemory {
    pub touched: Time,
    pub version: Option<Version>,
    /// The last admitted value, and the event that had it.
    pub previous: Option<(Digest, Seq)>,
    pub cool_until: Option<Time>,
    pub writes: Vec<LastWrite>,
    /// When each admitted conflict stops counting.
    pub conflicts: Vec<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastWrite {
    pub writer: Digest,
    /// The start of its name, for the report.
    pub name: Text,
    pub value: Digest,
    /// Another writer has since sent a different value.
    pub contested: bool,
}

impl KeyMemory {
    pub fn of_key(route: &str, key: &str) -> Digest {
        Digest::of(&[b"key", route.as_bytes(), key.as_bytes()])
    }

    pub fn of_writer(route: &str, writer: &str) -> Digest {
        Digest::of(&[b"writer", route.as_bytes(), writer.as_bytes()])
    }
}

impl Aging for KeyMemory {
    fn is_expired(&self, now: Time) -> bool {
        self.version.is_none()
            && self.previous.is_none()
            && self.writes.is_empty()
            && self.cool_until.iter().chain(&self.conflicts).all(|&until| until <= now)
    }

    fn touched(&self) -> Option<Time> {
        Some(self.touched)
    }
}

/// The descendants of one root event.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Chain {
    pub descendants: u32,
    pub expires: Time,
}

impl Chain {
    pub const CAP: u64 = 100_000;

    pub fn of_root(root: u64) -> Digest {
        Digest::of(&[b"root", &root.to_le_bytes()])
    }
}

impl Aging for Chain {
    fn is_expired(&self, now: Time) -> bool {
        self.expires <= now
    }

    fn touched(&self) -> Option<Time> {
        Some(self.expires)
    }
}
