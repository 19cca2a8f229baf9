//! Keylane's nouns as plain data: events, rules, views, and the formats in which they are stored.
//!
//! This crate is internal to Keylane and has no stable API. Its invariants:
//! - It has no I/O, clock or randomness.
//! - Whatever is stored goes through [`codec`], so it carries a format version.
//! - [`Rules`] is all that the broker learns of a config: never an action or a secret.
//! - Keys and ids never appear in a subject.

mod author;
mod cause;
pub mod codec;
mod digest;
mod event;
pub mod follow_up;
pub mod header;
mod ids;
mod input;
pub mod limits;
pub mod live;
pub mod masking;
mod object;
mod outcome;
pub mod plan;
mod protocol;
mod result;
mod rules;
mod safeguard;
pub mod stall;
pub mod subjects;
pub mod text;
mod time;
pub mod v1;
pub mod view;
pub mod wire;

pub use cause::Cause;
pub use digest::Digest;
pub use event::{Body, Event};
pub use ids::{Fence, Seq, TenureId};
pub use input::{Input, Item};
pub use object::{ObjectRef, ObjectStore};
pub use outcome::{Attempt, Outcome, OutcomeKind, Reason};
pub use protocol::{Protocol, ReaderTooOld};
pub use result::ActionResult;
pub use rules::*;
pub use safeguard::Safeguard;
pub use text::{NO_ROUTE, Text};
pub use time::Time;
