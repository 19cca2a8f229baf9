//! `on_stuck`: one report each time that an event begins to wait for an operator.

use std::sync::Arc;

use keylane_model::{ActionResult, RouteRule, Safeguard, Time, follow_up::Sent};

use crate::lanes::{
    marks::{Marks, Stuck, StuckKind},
    progress::Phase,
    record::Record,
};

fn kind(record: &Record, blocks: bool) -> Option<StuckKind> {
    match record.phase() {
        Some(Phase::Held) => Some(StuckKind::Held),
        Some(Phase::Blocked) => Some(StuckKind::Blocked),
        Some(Phase::Running | Phase::Retrying { .. }) => None,
        None if blocks => Some(StuckKind::Blocked),
        None => record.marks().asked().map(|_| StuckKind::Approval),
    }
}

/// Its new marks, if they change. `blocks` says whether an event that never ran blocks its key.
pub fn review(rule: &RouteRule, record: &Record, blocks: bool, now: Time) -> Option<Marks> {
    let kind = rule
        .on_stuck
        .as_ref()
        .filter(|_| Safeguard::StuckReport.holds())
        .and_then(|_| kind(record, blocks));
    (kind != record.marks().stuck.as_ref().map(|stuck| stuck.kind)).then(|| Marks {
        stuck: kind.map(|kind| Stuck { kind, since: now, is_reported: false, result: None }),
        ..record.marks().clone()
    })
}

/// Its new marks after an attempt, with that attempt's result, if `on_stuck` has `send = "result"`.
pub fn with_result(
    rule: &RouteRule,
    record: &Record,
    result: &Arc<ActionResult>,
    now: Time,
) -> Option<Marks> {
    rule.on_stuck.as_ref().filter(|report| report.send == Sent::Result)?;
    let mut marks = review(rule, record, false, now)?;
    marks.stuck.as_mut()?.result = Some(result.clone());
    Some(marks)
}
