//! From the config file to an event's plan.
//!
//! `file` reads `keylane.toml` into a [`Config`]. [`routing`] compiles its rules, and renders each
//! event's [`template`]s over its decoded [`body`].
//!
//! This crate is internal to Keylane and has no stable API. It never talks to the broker.

pub mod body;
mod file;
pub mod routing;
pub mod template;

pub use file::*;
