//! Where and how often an action runs, whether it is a route's or a group's.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Protocol, codec::is_default};

pub const DEFAULT_POOL: &str = "default";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRule {
    /// Template.
    pub pool: String,
    /// `None` is unlimited.
    pub attempts: Option<u32>,
    pub backoff_min: Duration,
    pub backoff_max: Duration,
    pub idempotent: bool,
    /// How long a stopped action has to end. If it is set, that holds after a lost lease too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub grace: Option<Duration>,
}

impl RunRule {
    /// The oldest protocol of an executor that can keep this rule.
    pub fn executor_protocol(&self) -> Protocol {
        if self.grace.is_some() { Protocol::CURRENT } else { Protocol::FIRST }
    }
}

impl Default for RunRule {
    fn default() -> Self {
        Self {
            pool: DEFAULT_POOL.into(),
            attempts: Some(5),
            backoff_min: Duration::from_secs(1),
            backoff_max: Duration::from_secs(300),
            idempotent: true,
            grace: None,
        }
    }
}
