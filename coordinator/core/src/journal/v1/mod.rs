//! Format 1 of JOURNAL and of snapshots, as release 0.1 wrote them.
//!
//! These types are frozen: only their conversions may change. They borrow the types that are the
//! same in every format, which are structs stored by position and enums that grow only at their end.

mod facts;
mod records;
mod state;

pub use facts::{Entry, upgrade_facts};
pub use state::State;
