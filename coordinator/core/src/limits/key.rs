//! Names one allowance.

use keylane_model::Text;
use serde::{Deserialize, Serialize};

use crate::{collections::Key, rules::route::RouteId};

/// An event that has to reserve its limits does so in this order, from the narrowest to the widest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LimitKey {
    /// One value of a named limit that has `per`.
    Value { limit: Text, value: Text },
    /// A route's own `concurrency`, `rate` and `breaker`.
    Route(RouteId),
    /// A named limit without `per`.
    Whole(Text),
}

impl Key for LimitKey {}

impl LimitKey {
    /// The name of its `[limits]` table, if it has one.
    pub fn limit(&self) -> Option<&Text> {
        match self {
            Self::Value { limit, .. } | Self::Whole(limit) => Some(limit),
            Self::Route(_) => None,
        }
    }

    pub fn value(&self) -> Option<&Text> {
        match self {
            Self::Value { value, .. } => Some(value),
            Self::Route(_) | Self::Whole(_) => None,
        }
    }
}
