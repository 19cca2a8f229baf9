//! Numbers that name things. Each has a type of its own, so that none is taken for another.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// An event's place in the order of admission, from 1.
    Seq
}

id! {
    /// Grows with every dispatch, so that a receiver can refuse an older one.
    Fence
}

id! {
    /// Names one unbroken holding of a slot. The executor picks it at random.
    TenureId
}

impl Seq {
    pub const MAX: Self = Self(u64::MAX);

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl Fence {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}
