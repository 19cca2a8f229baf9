//! The journal's protocol, without I/O: commits, the election, and the watch on leases.
//!
//! A coordinator is a [`Follower`] until its claim is committed, and then a [`Leader`] until one
//! of its writes is not. Every write is a compare-and-set on the journal's last sequence, and only
//! one is in flight, so the journal has one history whoever believes that they lead.

mod entry;
mod follower;
mod leader;
mod lease_watch;

use std::time::Duration;

pub use entry::{Entry, Snapshot, Snapshots};
pub use follower::{FollowError, Follower};
use keylane_model::Time;
pub use leader::{Committed, Leader, Write};
pub use lease_watch::Revocation;

/// Two readings of one moment. Timers of events go by the first, which is stored and may jump.
/// Leases and the election go by the second, which never leaves this process.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Time,
    pub elapsed: Duration,
}
