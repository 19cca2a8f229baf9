//! `batch`: a key's consecutive events of one route run as one task.

use keylane_model::{Batch, Time, limits::PACK_BYTES};

use super::expire;
use crate::{lanes::record::Record, state::State};

/// The inputs of one task, which travels in one message with room for its own fields.
const BATCH_BYTES: u32 = PACK_BYTES as u32 - (32 << 10);
/// The large bodies of one batch, which its executor fetches and holds all at once.
const LARGE_BYTES: u64 = 16 << 20;
/// What a large body of unknown size counts as. An executor has room for eight of the default
/// `max_body`.
const UNKNOWN_BYTES: u64 = LARGE_BYTES / 8;

/// Until when `first`, the lane's next event, waits for more to join its batch.
pub fn until(state: &State, first: &Record) -> Option<Time> {
    let rule = state.routes()[first.route].rule.batch?;
    let lane = state.lanes().lane_of(first);
    let last = lane.events().back().and_then(|seq| state.lanes().event(*seq))?;
    let is_cut_short = last.route != first.route
        || lane.newest_of_each().any(|(route, seq)| route != first.route && !lane.has_started(seq));
    let can_grow = lane.waiting().len() < rule.size as usize && !is_cut_short;
    can_grow.then(|| first.received + rule.wait)
}

/// How many events behind `first` go with it.
pub fn gather(state: &State, rule: Batch, first: &Record, now: Time) -> u32 {
    let lane = state.lanes().lane_of(first);
    let route_rule = &state.routes()[first.route].rule;
    let (mut bytes, mut large) = (first.size, large_bytes(first));
    let behind = lane.waiting().take(rule.size as usize).skip(1);
    let behind = behind.map_while(|seq| state.lanes().event(seq)).take_while(|record| {
        bytes += record.size + 8;
        large += large_bytes(record);
        record.route == first.route
            && bytes <= BATCH_BYTES
            && large <= LARGE_BYTES
            && !record.is_flawed()
            && state.pool_of(record) == state.pool_of(first)
            && record.tenant() == first.tenant()
            && record.details().limit_values == first.details().limit_values
            && record.details().delayed_until.is_none_or(|at| at <= now)
            && expire::deadline(route_rule, record).is_none_or(|at| at > now)
    });
    behind.count() as u32
}

fn large_bytes(record: &Record) -> u64 {
    let details = record.details();
    details.large_bytes.unwrap_or(if details.objects.is_empty() { 0 } else { UNKNOWN_BYTES })
}
