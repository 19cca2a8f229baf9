//! What is too large for the state: sorted, immutable segments, each an object in SNAPSHOTS.
//!
//! A table's newest entries are in the state. Once there are enough they are frozen, written as a
//! segment, and dropped. The core only lists the segments and plans their upkeep: it never reads one.

pub mod all;
pub mod frozen;
pub mod merges;
pub mod segment;
pub mod sizes;
pub mod upkeep;
