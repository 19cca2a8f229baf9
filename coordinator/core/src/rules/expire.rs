//! `expire`: an event that has waited too long, in backoff too, is skipped.

use keylane_model::{RouteRule, Time};

use crate::lanes::record::Record;

/// Time spent in the route's own `delay` does not count as waiting.
pub fn deadline(rule: &RouteRule, record: &Record) -> Option<Time> {
    let since =
        record.details().delayed_until.map_or(record.received, |at| at.max(record.received));
    rule.expire.map(|limit| since + limit)
}
