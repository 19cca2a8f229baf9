//! A segment as the state knows it, and the entries in one.

use keylane_model::{ObjectRef, ObjectStore, Time, stored_record};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Table {
    /// The ids whose events have ended, to find duplicates.
    Ids,
    /// Where each id's outcomes are in HISTORY, for `show`.
    Outcomes,
}

impl Table {
    pub const ALL: [Self; 2] = [Self::Ids, Self::Outcomes];
}

/// It has expired once `until` is below its table's horizon.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SegmentEntry {
    /// An id's digest. The table of outcomes uses only the upper half.
    pub key: u128,
    /// For an id, the second in which its window ends. For an outcome, the last message of HISTORY
    /// that may hold it.
    pub until: u64,
    /// For an id, the message of HISTORY after which its outcome is. For an outcome, how many
    /// messages may hold it.
    pub place: u64,
}

/// The horizon of the table of ids. That of the outcomes is HISTORY's first sequence.
pub fn id_horizon(now: Time) -> u64 {
    now.0.div_ceil(1_000_000)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Segment {
    pub name: u64,
    pub entries: u64,
    /// What it takes on the broker.
    pub bytes: u64,
    pub pages: u32,
    /// No entry counts beyond this, whatever its own `until` says.
    pub until: u64,
    /// About half of its entries have expired by then.
    pub median: u64,
    /// The longest dedupe window of its ids, in seconds.
    pub window: u64,
}

stored_record!(Segment { name, entries, bytes, pages, until, median, window });

impl Segment {
    pub fn object(&self) -> ObjectRef {
        ObjectRef { store: ObjectStore::Snapshots, name: self.name }
    }

    /// One of its entries as it counts now, unless that has expired.
    pub fn live(&self, entry: SegmentEntry, horizon: u64) -> Option<SegmentEntry> {
        Some(SegmentEntry { until: entry.until.min(self.until), ..entry })
            .filter(|it| it.until >= horizon)
    }
}
