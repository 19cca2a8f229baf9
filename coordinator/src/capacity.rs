//! How much the state may hold, given the caps of the streams that store it.

use keylane_model::{ObjectStore, subjects::Asset, wire::Capacity};

use crate::storage::usage::StreamUsage;

const DEAD_LETTERS: u64 = 250_000;
/// The bytes that one id and one key take in a snapshot. The core gives most of the ids' share to segments.
const ID_BYTES: u64 = 32;
const KEY_BYTES: u64 = 80;

/// Divides the room for one snapshot among the parts of the state. That room is a third of the
/// store, which holds two snapshots and the one being written. `None` until the streams are measured.
pub fn capacity(usage: &StreamUsage) -> Option<Capacity> {
    let percent = usage.cap(Asset::Objects(ObjectStore::Snapshots))? / 3 / 100;
    Some(Capacity {
        ids: 45 * percent / ID_BYTES,
        keys: 8 * percent / KEY_BYTES,
        waiting_bytes: 30 * percent,
        dead_letters: DEAD_LETTERS,
        dead_bytes: 12 * percent,
    })
}
