//! Applying a clock that went back. No wait may then last longer than its rule says.
//!
//! Whatever began in what is now the future begins now, and keeps its length.

use std::time::Duration;

use keylane_model::{RouteRule, Time};

use super::parts::{Parts, State};
use crate::{
    lanes::{progress::Phase, record::Record},
    rules::backoff,
};

impl State {
    pub(super) fn rewind(&mut self) {
        let Parts { now, routes, memory, dedupe, segments, lanes, limits, pauses, .. } =
            &mut self.parts;
        routes.rewind(*now);
        limits.rewind(*now);
        pauses.rewind(*now);
        memory.rewind(routes, *now);
        dedupe.rewind(*now);
        segments.rewind(*now);
        lanes.rewind(*now, |record| rewind_event(record, &routes[record.route].rule, *now));
    }
}

fn rewind_event(record: &mut Record, rule: &RouteRule, now: Time) {
    record.received = record.received.min(now);
    if let Some(details) = &mut record.details {
        // A delay that names a time has no length, and stays.
        if let (Some(until), Some(length)) = (&mut details.delayed_until, details.delay) {
            *until = (*until).min(now + length);
        }
        details.quiet_from = details.quiet_from.map(|from| from.min(now));
        details.marks.iter_mut().for_each(|marks| marks.rewind(now));
        if let Some(burst) = &mut details.burst {
            let quiet = rule.debounce.map(|rule| rule.quiet).unwrap_or_default();
            (burst.began, burst.ends) = (burst.began.min(now), burst.ends.min(now + quiet));
        }
    }
    if let Some(progress) = &mut record.progress {
        let (longest, last) = (backoff::longest(&rule.run, progress), &mut progress.last);
        if let Phase::Retrying { at } = &mut progress.phase {
            let length = if progress.forced { Duration::ZERO } else { at.since(last.ended) };
            *at = (*at).min(now + length.min(longest));
        }
        (last.started, last.ended) = (last.started.min(now), last.ended.min(now));
    }
}
