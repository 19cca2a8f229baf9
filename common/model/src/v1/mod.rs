//! Format 1 of the messages that have a later format, as release 0.1 reads and writes them.
//!
//! These types are frozen: only their conversions may change. They borrow the types that are the
//! same in every format, which are structs stored by position and enums that grow only at their end.

mod command;
mod control;
mod convert;
mod rules;
#[cfg(test)]
mod tests;
mod work;

pub use command::Command;
pub use control::{Capacity, Control, take_protocol};
pub use convert::{downgrade, upgrade};
pub use rules::{RouteRule, Rules};
pub use work::Work;
