//! How the ids' share of SNAPSHOTS is divided.
//!
//! [`Capacity::ids`] stands for 96 bytes each: 32 in each of three snapshots. What the state holds of
//! both tables takes up to 25 of those, the segments 62, and those being written the rest.

use keylane_model::wire::Capacity;

/// What an id takes in a segment, with its share of the filter and the broker's overhead.
const ID_BYTES: u64 = 29;
/// No merge makes a segment larger than this part of its table's room.
const LARGEST_PART: u64 = 7;

/// How many recent entries make a segment.
pub fn seal_at(capacity: Capacity) -> u64 {
    (capacity.ids / 75).clamp(8, 200_000)
}

pub fn nonces(capacity: Capacity) -> u64 {
    (capacity.ids / 22).max(256)
}

pub fn id_room(capacity: Capacity) -> u64 {
    capacity.ids.saturating_mul(56)
}

/// The outcomes may also take what the ids leave unused.
pub fn outcome_room(capacity: Capacity, ids_bytes: u64) -> u64 {
    capacity.ids.saturating_mul(6).saturating_add(id_room(capacity).saturating_sub(ids_bytes))
}

pub fn largest_segment(capacity: Capacity) -> u64 {
    id_room(capacity) / LARGEST_PART
}

/// How many ids are held even just after the oldest segment was dropped for room.
pub fn ids_held(capacity: Capacity) -> u64 {
    (id_room(capacity) - largest_segment(capacity)) / ID_BYTES
}
