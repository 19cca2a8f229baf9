//! `approve`: an event starts only once an operator has said so.
//!
//! Approval is asked for once its own `delay` and `debounce` are over, wherever it stands in its
//! lane. So forgotten events expire side by side, and not one after another.

use keylane_model::{Reason, RouteRule, Seq, Time};

use super::debounce;
use crate::{
    lanes::{
        marks::{Approval, Marks},
        record::Record,
    },
    outcomes::ending::Ending,
    state::State,
};

/// Whether its first attempt must wait for an approval.
pub fn is_needed(rule: &RouteRule, record: &Record) -> bool {
    rule.approve.is_some()
        && record.progress.is_none()
        && record.is_in_lane()
        && !record.is_flawed()
        && !matches!(record.marks().approval, Some(Approval::Waived | Approval::Given(_)))
}

/// Whether it needs an approval and can still wait for one. It cannot if it went to an executor in
/// a batch or a chain before its route had the rule.
pub fn can_be_given(state: &State, seq: Seq, record: &Record) -> bool {
    is_needed(&state.routes()[record.route].rule, record)
        && !state.lanes().lane_of(record).has_started(seq)
        && state.chains().link(&record.key, seq).is_none()
}

pub fn asks_at(rule: &RouteRule, record: &Record) -> Time {
    record.details().delayed_until.max(debounce::until(rule, record)).unwrap_or_default()
}

pub fn deadline(rule: &RouteRule, record: &Record) -> Option<Time> {
    Some(record.marks().asked()? + rule.approve.as_ref()?.expire)
}

/// When its approval is to be asked for or, once asked for, expires.
pub fn timer(rule: &RouteRule, record: &Record) -> Option<Time> {
    is_needed(rule, record).then(|| deadline(rule, record).unwrap_or_else(|| asks_at(rule, record)))
}

pub fn check(rule: &RouteRule, record: &Record, now: Time) -> Result<(), Ending> {
    match deadline(rule, record) {
        Some(at) if at <= now => {
            Err(Ending::because(Reason::Expired, "nobody approved it in time"))
        }
        Some(_) | None => Ok(()),
    }
}

/// Its new marks, if it now begins or ceases to await approval.
pub fn review(state: &State, seq: Seq, record: &Record, now: Time) -> Option<Marks> {
    let rule = &state.routes()[record.route].rule;
    let approval = match (can_be_given(state, seq, record), record.marks().asked()) {
        (true, None) if asks_at(rule, record) <= now => Some(Approval::Asked(now)),
        (false, Some(_)) => None,
        (true, _) | (false, None) => return None,
    };
    Some(Marks { approval, ..record.marks().clone() })
}
