//! The ids that each route has seen, and the tokens that must take effect only once.

pub mod digests;
pub mod ids;
pub mod outlook;
pub mod seen;
