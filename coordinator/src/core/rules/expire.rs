//! `expire`: an event that has waited too long, in backoff too, is skipped.

use keylane_model::{RouteRule, Time};

use crate::core::state::Record;

/// A delay that the route asked for is no waiting.
pub fn deadline(rule: &RouteRule, record: &Record) -> Option<Time> {
    let since =
        record.details().delayed_until.map_or(record.received, |at| at.max(record.received));
    rule.expire.map(|limit| since + limit)
}
