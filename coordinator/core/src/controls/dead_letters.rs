//! `dead replay` and `dead drop`.

use keylane_model::{
    Reason, Seq,
    view::{PAGE_ROWS, Reply},
    wire::DeadFilter,
};

use super::reply::{count, did, refused};
use crate::{
    admission::{admit::admit, arrival::Arrival},
    decider::Decider,
    fact::EventFact,
    lanes::record::{Details, InputLocation, Record},
    outcomes::dead_letters::{DeadLetter, DeadLetterFact},
    rules::key_memory::KeyMemory,
    state::State,
};

const NO_MATCH: &str = "no dead letter matches; see `keylane dead list`";

/// The dead letters that one command takes, and how to ask for those that follow.
struct Page {
    seqs: Vec<Seq>,
    rest: Option<DeadFilter>,
    remaining: u64,
}

fn page(state: &State, mut filter: DeadFilter) -> Page {
    // An event that dies again while the pages are being taken must not be taken a second time.
    filter.before.get_or_insert(state.lanes().last_seq().next());
    let mut letters = state.dead_letters().matching(&filter, false).map(|(seq, _)| *seq);
    let seqs: Vec<Seq> = letters.by_ref().take(PAGE_ROWS).collect();
    let remaining = letters.count() as u64;
    filter.after = seqs.last().copied();
    Page { seqs, rest: (remaining > 0).then_some(filter), remaining }
}

pub fn discard(decider: &mut Decider, filter: DeadFilter) -> Reply {
    let Page { seqs, rest, remaining } = page(decider.state(), filter);
    if seqs.is_empty() {
        return refused(NO_MATCH);
    }
    seqs.iter().for_each(|&seq| decider.record(DeadLetterFact::Cleared(seq)));
    let message = format!("dropped {}", count(seqs.len(), "dead letter"));
    Reply { rest, remaining, ..did(seqs.len(), message) }
}

pub fn replay(decider: &mut Decider, filter: DeadFilter) -> Reply {
    let Page { seqs, rest, remaining } = page(decider.state(), filter);
    if seqs.is_empty() {
        return refused(NO_MATCH);
    }
    let replayed = seqs.iter().filter(|&&seq| replay_one(decider, seq)).count();
    let mut message = format!("replayed {}", count(replayed, "dead letter"));
    if replayed < seqs.len() {
        message +=
            &format!("; {} cannot be, since the broker lost the body", seqs.len() - replayed);
    }
    Reply { ok: replayed > 0, rest, remaining, ..did(replayed, message) }
}

fn replay_one(decider: &mut Decider, seq: Seq) -> bool {
    let state = decider.state();
    let Some(DeadLetter { record, finished, .. }) = state.dead_letters().get(seq) else {
        return false;
    };
    if record.location == InputLocation::Gone {
        return false;
    }
    // An event that died at admission has yet to pass its route's templates, which may have changed.
    let outcome = &finished.outcome;
    if outcome.attempts.is_none() && outcome.reason != Some(Reason::Failed) {
        decider.record(DeadLetterFact::Recalled(seq));
        return true;
    }
    let details = Details { delayed_until: None, burst: None, ..record.details().clone() };
    let record = Record { received: decider.now, details: details.boxed(), ..record.clone() };
    // The replay overwrites the effect of the key's last value, so that value must run if it comes
    // again.
    let digest = KeyMemory::of_key(state.routes().name(record.route), &record.key);
    decider.remember(digest, KeyMemory { previous: None, ..decider.recall(digest) });
    decider.record(EventFact::Admitted(record));
    decider.record(DeadLetterFact::Cleared(seq));
    true
}

/// The event begins a new chain, because one that died of a loop would otherwise only die again.
pub fn readmit(decider: &mut Decider, seq: Seq, mut arrival: Arrival) {
    if !decider.state().dead_letters().is_recalled(seq) {
        return decider.release(arrival.objects());
    }
    (arrival.received, arrival.wait, arrival.cause) = (decider.now, None, None);
    if arrival.body_missing {
        arrival.body = None;
    }
    admit(decider, arrival);
    decider.record(DeadLetterFact::Cleared(seq));
}
