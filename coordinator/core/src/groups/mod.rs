//! Groups: a desired count and version, and the starts and stops that bring members to it.

pub mod all;
pub mod checks;
pub mod group;
pub mod healing;
pub mod health;
pub mod reconcile;
pub mod reports;
pub mod signals;
