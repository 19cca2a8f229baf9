//! The config file, checked and resolved.

mod resolved;
mod secret;

pub use resolved::*;
pub use secret::Secret;
