//! All that the journal's facts add up to.
//!
//! Only this module can reach a part mutably. `apply` hands each fact to its part, and `events`,
//! `tasks`, `chains` and `rewind` pass on the facts that concern several.

mod apply;
mod chains;
mod derived;
mod drafts;
mod events;
mod outcomes;
mod parts;
mod rewind;
mod sections;
mod segments;
mod tasks;

pub use parts::{Parts, State};
