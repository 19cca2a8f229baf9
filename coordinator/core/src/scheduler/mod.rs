//! Which event starts next, and on which slot.
//!
//! `readiness` says whether one event may start, by its route's rules and by `exclusion` on its key.
//! Only the next events of lanes are ever ready, so no choice made here can reorder a key. Ready
//! events that wait for the same things share one of the `queues`. `traffic` keeps each queue in the
//! line of its pool or of a closed `gate`, `lines` says whose turn it is, and `dispatch` gives that
//! event to one of the `seats`. The `chainer` may then send the key's next events after it.

mod chainer;
mod charges;
pub mod dispatch;
pub mod exclusion;
pub mod gate;
mod ids;
mod lines;
pub mod queue;
mod queues;
pub mod readiness;
pub mod schedule;
pub mod seats;
mod traffic;
