//! What the pipeline is asked to do: its configs, its senders, its actions and its operator.

pub mod actions;
mod busy_keys;
pub mod config;
mod operator;
pub mod payload;
mod senders;
pub mod state;
