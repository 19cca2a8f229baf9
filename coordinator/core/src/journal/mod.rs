//! The journal's protocol, without I/O: commits, snapshots, the election, and the watch on leases.
//!
//! A coordinator is a [`Follower`] until its claim is committed, and then a [`Leader`] until one
//! of its writes is refused. Every write is a compare-and-set on the journal's last sequence, and
//! only one is in flight, so the journal has one history even if several believe that they lead.

mod commit;
mod entry;
mod follower;
mod formats;
mod leader;
mod lease_watch;
mod now;
mod room;
mod v1;

pub use commit::{Committed, JournalWrite};
pub use entry::{Entry, Snapshot, Snapshots};
pub use follower::{FollowError, Follower};
pub use formats::{decode_commit, encode_commit, read_snapshot, write_snapshot};
pub use leader::Leader;
pub use lease_watch::{Revocation, RevokeBy};
pub use now::Now;
pub use room::JournalSize;
