//! What each of Keylane's services needs: the broker, signals, reloads, logs and the admin port.
//!
//! This crate is internal to Keylane and has no stable API.

pub mod admin;
pub mod blocking;
pub mod broker;
pub mod client;
pub mod clock;
pub mod controls;
pub mod host;
pub mod logs;
pub mod missing_secrets;
pub mod process;
pub mod random;
pub mod sender;
pub mod service;
pub mod sync;
pub mod telemetry;
pub mod transport;
