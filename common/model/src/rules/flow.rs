//! Rules that control the flow of events: limits that routes share, and breakers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::codec::is_default;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub count: u32,
    pub per: Duration,
}

/// A `[limits.NAME]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LimitRule {
    /// Template. Each value has an allowance of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub per: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub concurrency: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub rate: Option<Rate>,
    /// How many starts may come at once under `rate`. `None` is 1.
    #[serde(skip_serializing_if = "is_default")]
    pub burst: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub breaker: Option<BreakerRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BreakerRule {
    /// How many retryable failures in a row open it.
    pub failures: u32,
    /// The pause between tests of the target while it is open.
    pub probe: Duration,
}
