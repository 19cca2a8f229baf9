//! An executor's side of a lease.
//!
//! `holder` and `slot_picker` decide, with no I/O and no clock of their own. `search` and `writer`
//! carry their decisions out on the broker.
//!
//! Times are durations since any fixed moment, on one clock that never steps back and runs
//! through suspend. They are never compared with another machine's.

mod holder;
mod route_list;
pub(crate) mod search;
mod slot_picker;
mod stored;
pub(crate) mod writer;

pub(crate) use holder::{LeaseHolder, LeaseStatus, write_timeout};
