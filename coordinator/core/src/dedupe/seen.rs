//! What is remembered of one id.

use std::time::Duration;

use keylane_model::{Digest, Seq, Time};
use serde::{Deserialize, Serialize};

use crate::{collections::Aging, segments::segment::SegmentEntry};

/// With its digest it takes 32 bytes of memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seen {
    /// Both are seconds since 1970.
    sighted: u32,
    expires: u32,
    at: u64,
}

/// Where to learn more about an id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SeenAt {
    Unfinished(Seq),
    /// Its outcome is in HISTORY, soon after this sequence.
    HistoryAfter(u64),
}

impl Seen {
    /// In place of an expiry time, this marked an unfinished event in release 0.1.
    const UNFINISHED: u32 = u32::MAX;

    pub fn new(at: SeenAt, now: Time, window: Duration) -> Self {
        let seconds = |time: Time| time.0.div_ceil(1_000_000).min(u64::from(u32::MAX - 1)) as u32;
        let (expires, at) = match at {
            SeenAt::Unfinished(seq) => (Self::UNFINISHED, seq.0),
            SeenAt::HistoryAfter(seq) => (seconds(now + window), seq),
        };
        Self { sighted: seconds(now), expires, at }
    }

    /// What is left of the window of a segment's entry.
    pub fn of_entry(entry: SegmentEntry, now: Time) -> Self {
        let left = Time(entry.until * 1_000_000).since(now);
        Self::new(SeenAt::HistoryAfter(entry.place), now, left)
    }

    pub fn entry(&self, digest: Digest) -> Option<SegmentEntry> {
        let entry = SegmentEntry { key: digest.0, until: self.expires.into(), place: self.at };
        (self.expires != Self::UNFINISHED).then_some(entry)
    }

    pub fn window(&self) -> Duration {
        Duration::from_secs(self.expires.saturating_sub(self.sighted).into())
    }

    /// The same window from `now`, if the id was sighted later than that.
    pub(super) fn rewound(&self, now: Time) -> Option<Self> {
        let rewound = Self::new(self.at(), now, self.window());
        (rewound.sighted < self.sighted).then_some(rewound)
    }

    pub fn at(&self) -> SeenAt {
        match self.expires {
            Self::UNFINISHED => SeenAt::Unfinished(Seq(self.at)),
            _ => SeenAt::HistoryAfter(self.at),
        }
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
