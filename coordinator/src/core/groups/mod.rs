//! Groups: a desired count and version, and the starts and stops that bring members to it.

mod group;
mod reconcile;
mod signals;

pub use group::{Group, Presence};
