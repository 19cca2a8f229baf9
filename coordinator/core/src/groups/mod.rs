//! Groups: a desired count and version, and the starts and stops that bring members to it.

pub mod all;
pub mod group;
pub mod reconcile;
pub mod signals;
