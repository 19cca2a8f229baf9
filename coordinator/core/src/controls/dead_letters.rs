//! `dead drop`, and the pages that it and `dead replay` take.

use keylane_model::{
    Seq,
    view::{PAGE_ROWS, Reply},
    wire::DeadFilter,
};

use super::reply::{count, did, refused};
use crate::{decider::Decider, outcomes::dead_letters::DeadLetterFact, state::State};

pub const NO_MATCH: &str = "no dead letter matches; see `keylane dead list`";

/// Fixes the filter's end, so that an event that dies again between pages is not taken twice.
pub fn bounded(state: &State, filter: DeadFilter) -> DeadFilter {
    DeadFilter { before: filter.before.or(Some(state.lanes().last_seq().next())), ..filter }
}

pub fn discard(decider: &mut Decider, filter: DeadFilter) -> Reply {
    if filter.dry_run || filter.force {
        return refused("only a replay can be forced or tried out");
    }
    let filter = bounded(decider.state(), filter);
    let mut letters = decider.state().dead_letters().matching(&filter, false).map(|(seq, _)| *seq);
    let seqs: Vec<Seq> = letters.by_ref().take(PAGE_ROWS).collect();
    let remaining = letters.count() as u64;
    if seqs.is_empty() {
        return refused(NO_MATCH);
    }
    seqs.iter().for_each(|&seq| decider.record(DeadLetterFact::Cleared(seq)));
    let rest = (remaining > 0).then(|| DeadFilter { after: seqs.last().copied(), ..filter });
    let message = format!("dropped {}", count(seqs.len(), "dead letter"));
    Reply { rest, remaining, ..did(seqs.len(), message) }
}
