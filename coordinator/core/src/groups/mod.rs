//! Groups: a desired count and version, the starts and stops that bring members to it, and the
//! health checks of those members.

pub mod all;
pub mod checks;
pub mod group;
pub mod healing;
pub mod health;
pub mod hosts;
pub mod reconcile;
pub mod reports;
pub mod signals;
