//! Running dead letters again: in their order, and without taking a key back to an older state.
//!
//! An event's *age* is its seq, or for a replay the age of its letter. `ledger` is what the state
//! holds, `standing` says whether a letter is overtaken, and `replayer` admits those that are not.

pub mod ledger;
pub mod replayer;
pub mod standing;
