//! The ids that each route has seen, and the tokens that must take effect only once.

pub mod ids;
pub mod seen;
