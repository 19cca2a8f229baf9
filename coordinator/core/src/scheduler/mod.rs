//! Which event starts next, and on which slot.
//!
//! `readiness` says whether one event may start, by its route's rules and by `exclusion` on its key.
//! `schedule` queues those that may, and `dispatch` gives them to the `seats` that have room.

pub mod dispatch;
pub mod exclusion;
pub mod readiness;
pub mod schedule;
pub mod seats;
