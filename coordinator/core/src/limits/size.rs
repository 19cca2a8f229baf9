//! What the rules in force allow under one limit.

use keylane_model::{BreakerRule, Rate};

use super::key::LimitKey;
use crate::rules::routes::Routes;

#[derive(Clone, Copy, Debug, Default)]
pub struct LimitSize {
    pub concurrency: Option<u32>,
    pub rate: Option<Rate>,
    pub burst: u32,
    pub breaker: Option<BreakerRule>,
}

impl LimitSize {
    /// `None` if the limit is no longer in the config.
    pub fn of(key: &LimitKey, routes: &Routes) -> Option<Self> {
        let (concurrency, rate, burst, breaker) = match key {
            LimitKey::Route(id) => {
                let rule = &routes[*id].rule;
                (rule.concurrency, rule.rate, rule.burst, rule.breaker)
            }
            LimitKey::Value { limit, .. } | LimitKey::Whole(limit) => {
                let rule = routes.rules().limits.get(limit)?;
                (rule.concurrency, rule.rate, rule.burst, rule.breaker)
            }
        };
        Some(Self { concurrency, rate, burst: burst.unwrap_or(1), breaker })
    }
}
