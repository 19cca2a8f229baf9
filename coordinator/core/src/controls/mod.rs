//! An operator's commands. Each reply says what was really done.

mod approvals;
pub mod commands;
mod dead_letters;
mod events;
mod groups;
mod ids;
mod keys;
mod limits;
pub mod pauses;
pub mod replay;
mod reply;
pub mod reruns;
