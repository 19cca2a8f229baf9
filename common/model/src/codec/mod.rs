//! The one place that names the binary encoding: a format byte, then bincode.
//!
//! Each kind of message has format numbers of its own, from 1 to 8. A kind grows without a new
//! number in three ways:
//! - An enum gains variants at its end.
//! - A [`stored_record!`](crate::stored_record) gains optional fields.
//! - A value that is stored as [`json`] gains fields that are left out at their defaults.
//!
//! A reader that meets any of these without knowing it reports [`CodecError::Newer`]. Other stored
//! structs are read by position and must never change, nor use serde's `flatten`, `skip*`, `tag`
//! or `untagged`.

mod binary;
mod error;
pub mod json;
#[doc(hidden)]
pub mod record;
#[cfg(test)]
mod tests;

pub use binary::{Stored, decode, encode, encode_as, read, read_from, split, write_into};
pub use error::{CodecError, check_format};
pub use record::is_default;
