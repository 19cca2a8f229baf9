//! All that the journal's facts add up to.
//!
//! Only this module can reach a part mutably. `apply` hands each fact to its part, and `events`,
//! `tasks`, `chains`, `outcomes`, `segments` and `rewind` apply the facts that concern several.
//! `drafts`, `orders` and `replays` only read. `sections` and `derived` store and load snapshots.

mod apply;
mod chains;
mod derived;
mod drafts;
mod events;
mod orders;
mod outcomes;
mod parts;
mod replays;
mod rewind;
mod sections;
mod segments;
mod tasks;

pub use parts::{Parts, State};
