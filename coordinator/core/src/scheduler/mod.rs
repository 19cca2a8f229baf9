//! Which event starts next, and on which slot.
//!
//! `readiness` says whether one event may start, `schedule` queues those that may, and `dispatch`
//! gives them to the `seats` that have room.

pub mod dispatch;
pub mod readiness;
pub mod schedule;
pub mod seats;
