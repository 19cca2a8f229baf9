//! Which arrivals join a lane, and which end at once.

pub mod admit;
pub mod arrival;
mod checks;
pub mod parts;
