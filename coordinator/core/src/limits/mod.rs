//! Limits on how many tasks run and how fast they start, and the breakers that stop them.
//!
//! A route's own `concurrency`, `rate` and `breaker` are one limit, and each value of a named limit
//! is another. A task takes all of its limits or none. Its dispatch records the ones that it took, so
//! that it gives back the same ones whatever the rules are by then.

pub mod all;
pub mod breaker;
pub mod headroom;
pub mod key;
pub mod outage;
pub mod size;
