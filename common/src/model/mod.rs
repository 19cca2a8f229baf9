//! The nouns of the design, as plain data.

mod cause;
mod event;
mod outcome;
mod rules;
pub mod text;
mod time;

pub use cause::Cause;
pub use event::{Body, Event, Input, Item, ObjectRef, Shelf, header};
pub use outcome::{Attempt, Outcome, OutcomeKind, Reason};
pub use rules::*;
pub use time::Time;

/// A name, key or id. Shared, since every waiting event of a key holds it.
pub type Text = std::sync::Arc<str>;

/// An event's place in the order of admission, from 1.
pub type Seq = u64;

/// Grows with every dispatch.
pub type Fence = u64;

/// Names one unbroken holding of a slot. The executor picks it at random.
pub type TenureId = u64;

/// The route of an event that has none.
pub const NO_ROUTE: &str = "_";

/// A hash that is safe to treat as the thing itself.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Digest(pub u128);

impl Digest {
    pub fn of(parts: &[&[u8]]) -> Self {
        // A hasher takes longer to set up than these few bytes take to hash.
        let mut framed = Vec::with_capacity(parts.iter().map(|part| 4 + part.len()).sum());
        for part in parts {
            framed.extend((part.len() as u32).to_le_bytes());
            framed.extend_from_slice(part);
        }
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&blake3::hash(&framed).as_bytes()[..16]);
        Self(u128::from_le_bytes(bytes))
    }
}

/// A new id for an event whose sender gave none.
pub fn new_id() -> String {
    uuid::Uuid::now_v7().to_string()
}

/// A random number that names a tenure, an object, a writer or a reply.
pub fn nonce() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}
