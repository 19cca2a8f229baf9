//! Unfinished events, each key's order among them, and where their inputs are stored.

mod aliases;
pub mod all;
pub mod chains;
pub mod details;
pub mod inputs;
pub mod lane;
pub mod location;
pub mod marked;
pub mod marks;
pub mod priorities;
pub mod progress;
pub mod record;
