//! What a service can read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Rises with each release that adds something to a message between services. A service announces
/// its own, and writes to another only what that one's protocol has.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct Protocol(pub u8);

impl Protocol {
    /// That of release 0.1, which announces nothing and reads only format 1.
    pub const FIRST: Self = Self(1);
    pub const CURRENT: Self = Self(2);
}

impl Default for Protocol {
    fn default() -> Self {
        Self::FIRST
    }
}

/// The active coordinator could not read the message, so it was not sent.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the active coordinator is too old for this; upgrade the coordinators first")]
pub struct ReaderTooOld;
