//! Turns what a sender sent into an event, in the same way for HTTP, direct publishes and bridges.
//!
//! Invariants of an event that has been through [`interpret()`]:
//! - It holds no credential and no `Nats-*` header.
//! - All of it but the body is within [`keylane_model::limits`], so it fits a pack.
//! - Whatever had to be cut is named in its flaw, so an event with a shortened key never runs.

mod delivery;
mod interpret;
mod many;
#[cfg(test)]
mod tests;

pub use delivery::{CLOUD_EVENT, has_media_type};
pub use interpret::{TOKEN_PARAMETERS, add_flaw, event_from_nats, header_bytes, interpret};
pub use many::{MANY_EVENTS, expand};
