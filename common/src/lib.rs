//! What Keylane's services share: the model, the config, what travels on the broker and how.
//!
//! This crate is internal to Keylane and has no stable API. Its invariants:
//! - Whatever is stored goes through [`codec`], so it carries a format version.
//! - [`model::Rules`] is all that the broker learns of a config: never an action or a secret.
//! - Keys and ids never appear in a subject.

pub mod admin;
pub mod body;
pub mod broker;
pub mod client;
pub mod codec;
pub mod config;
pub mod lease;
pub mod limits;
pub mod model;
pub mod process;
pub mod routing;
pub mod sender;
pub mod service;
pub mod subjects;
pub mod template;
pub mod view;
pub mod wire;
