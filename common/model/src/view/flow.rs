//! Limits and tenants, as `keylane limits` and `keylane tenants` show them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Text, Time};

/// A named limit, or a route's own `concurrency`, `rate` and `breaker`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LimitView {
    pub name: Text,
    /// `limit` or `route`.
    pub kind: String,
    pub per: Option<String>,
    pub concurrency: Option<u32>,
    /// Such as `100/1s`.
    pub rate: Option<String>,
    pub burst: Option<u32>,
    pub has_breaker: bool,
    /// The tasks that count against it, over all its values.
    pub running: u64,
    /// The waiting events of the routes that are under it.
    pub waiting: u64,
    /// How many of its values have an open breaker. Without `per` that is 0 or 1.
    pub open_breakers: u64,
    /// Empty in `status`. Those with an open breaker come first, and then the most waited for.
    pub values: Vec<LimitValueView>,
    /// Whether more values are in use than are listed.
    pub more: bool,
}

/// One allowance. A limit without `per` has just one, with no `value`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LimitValueView {
    pub value: Option<Text>,
    pub running: u64,
    /// Events that are next on their key and are under it.
    pub waiting: u64,
    pub breaker: Option<BreakerView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BreakerView {
    /// `closed`, `open` or `ramping`.
    pub state: String,
    /// Retryable failures in a row.
    pub failures: u32,
    pub opened: Option<Time>,
    /// `None` while it is closed, or a probe is running.
    pub next_probe: Option<Time>,
}

/// A tenant that has unfinished events.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TenantView {
    pub tenant: Text,
    pub weight: u32,
    pub waiting: u64,
    pub running: u64,
}
