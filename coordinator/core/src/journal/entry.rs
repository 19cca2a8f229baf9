//! One message in JOURNAL.

use bytes::Bytes;
use keylane_model::{Protocol, stored_record};
use serde::{Deserialize, Serialize};

/// A commit is an encoded `Vec<Fact>`, cut into as many entries as it needs. It counts only if
/// they are all there, one after another.
#[derive(Debug)]
pub struct Entry {
    /// New for each claim, so that no two writers ever send the same bytes.
    pub writer: u64,
    /// The newest protocol that its writer can read.
    pub protocol: Protocol,
    pub part: u32,
    pub last: bool,
    pub snapshots: Option<Snapshots>,
    pub facts: Bytes,
}

stored_record!(Entry { writer, protocol, part, last, facts } optional { 1: snapshots });

/// The journal is trimmed only behind `previous`: a broker that does not sync can lose the newest
/// snapshot in a power cut, and keep the trim.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshots {
    pub newest: Snapshot,
    pub previous: Option<Snapshot>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub object: u64,
    pub chunks: u32,
    pub bytes: u64,
    /// It is the state after the entry with this sequence.
    pub covers: u64,
}

impl Snapshots {
    pub fn iter(self) -> impl Iterator<Item = Snapshot> {
        std::iter::once(self.newest).chain(self.previous)
    }
}
