//! A commit as the coordinator sees it: the entries to store, and what it may do once they are.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use keylane_model::{Rules, TenureId};

use super::entry::Snapshots;
use crate::{effect::Effect, leadership::Position, state::State};

/// An entry to store by compare-and-set, directly after the sequence `after`. After a time-out, send
/// the same bytes again. After a mismatch, it was stored if the entry after `after` has these bytes.
#[derive(Clone, Debug)]
pub struct JournalWrite {
    pub after: u64,
    pub bytes: Bytes,
    pub names_snapshot: bool,
}

/// What a commit allows.
pub struct Committed {
    pub effects: Vec<Effect>,
    pub inbox: Position,
    /// INBOX may be trimmed below this.
    pub inbox_floor: u64,
    pub control: Position,
    pub snapshots: Option<Snapshots>,
    /// The state to write as a snapshot, and the entry that it covers.
    pub to_snapshot: Option<(State, u64)>,
    /// The rules in force.
    pub rules: Arc<Rules>,
    /// The bytes that this leader has written so far, for a [`JournalSize`](super::JournalSize).
    pub written: u64,
    pub resigned: bool,
    pub(super) distrusted: BTreeSet<TenureId>,
}
