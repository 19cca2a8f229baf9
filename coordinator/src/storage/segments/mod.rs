//! Segments as they are stored in SNAPSHOTS. Their form must stay the same in every release.
//!
//! | Chunk | Holds |
//! |---|---|
//! | `block.N` | about 256 entries, sorted and of fixed width |
//! | `1` and up | a page: the first key of each of 256 blocks and, for ids, a filter over those blocks |
//! | `0` | nothing. Listings skip blocks, so this shows what a crashed writer has left |
//!
//! Only the pages are held in memory.

mod block;
pub mod merge;
pub mod read;
pub mod write;

pub const READ_JOB: &str = "cannot read ids from SNAPSHOTS";
pub const WRITE_JOB: &str = "cannot write ids to SNAPSHOTS";
