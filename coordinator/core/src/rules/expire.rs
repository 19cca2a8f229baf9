//! `expire`: an event that has waited too long, in backoff too, is skipped.

use keylane_model::{RouteRule, Time};

use crate::lanes::record::Record;

/// Time spent in the route's own `delay` does not count as waiting. An event that blocks its key,
/// or that an operator has told to run, does not expire.
pub fn deadline(rule: &RouteRule, record: &Record) -> Option<Time> {
    let limit = rule.expire.filter(|_| !record.is_flawed() && !record.is_forced())?;
    let since =
        record.details().delayed_until.map_or(record.received, |at| at.max(record.received));
    Some(since + limit)
}
