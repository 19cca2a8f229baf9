//! Admits the queued dead letters, strictly in order. One that must be rendered again holds back
//! those behind it until intake has done that.

use keylane_model::{Seq, wire::replay::Standing};

use super::{
    ledger::{Queued, ReplayFact},
    standing,
};
use crate::{
    admission::{
        admit::{Replay, admit_replay},
        arrival::Arrival,
        parts,
    },
    decider::Decider,
    fact::EventFact,
    lanes::{details::Details, record::Record},
    outcomes::dead_letters::DeadLetterFact,
    rules::key_memory::KeyMemory,
    state::State,
};

const LETTERS_PER_STEP: usize = 1000;

/// The bytes that replayed letters may add to one commit. A record can hold a whole body, so a count
/// of letters would not keep a commit smaller than JOURNAL.
pub struct CommitBudget {
    pub most: u64,
    pub taken: u64,
}

impl Default for CommitBudget {
    fn default() -> Self {
        Self { most: u64::MAX, taken: 0 }
    }
}

/// What became of a queued letter. [`Standing::Current`] means that it was replayed.
pub type Settled = (Seq, Standing);

/// Starts to remember the newest events of each route that needs it.
pub fn track_routes(decider: &mut Decider) {
    for (name, rule) in &decider.state().routes().rules().clone().routes {
        let route = decider.state().routes().id(name);
        if standing::only_newest_counts(rule) && !decider.state().replays().is_tracked(route) {
            decider.record(ReplayFact::Tracked(route));
        }
    }
}

pub fn queue(decider: &mut Decider, letter: Seq, force: bool) {
    let Some(dead) = decider.state().dead_letters().get(letter) else { return };
    let age = dead.record.age(letter);
    decider.record(DeadLetterFact::Replaying(letter));
    decider.record(ReplayFact::Queued(Queued { age, letter, force }));
}

/// Release 0.1 marked letters for a replay without queueing them.
pub fn queue_replaying(decider: &mut Decider) {
    if decider.state().replays().queue().next().is_none() {
        let marked = decider.state().dead_letters().replaying().map(|(seq, _)| seq);
        Vec::from_iter(marked).into_iter().for_each(|letter| queue(decider, letter, false));
    }
}

/// The first of the queue, unless it waits to be rendered.
pub fn next_due(state: &State) -> Option<Queued> {
    let letters = state.dead_letters();
    state.replays().queue().next().filter(|first| {
        let letter = letters.get_replaying(first.letter);
        !letter.is_some_and(|letter| standing::needs_rendering(state, first.letter, letter))
    })
}

pub fn advance(decider: &mut Decider, budget: &mut CommitBudget, settled: &mut Vec<Settled>) {
    for _ in 0..LETTERS_PER_STEP {
        let due = next_due(decider.state()).filter(|_| budget.taken <= budget.most);
        let Some(queued) = due else { return };
        let letters = decider.state().dead_letters();
        // It may have been dropped meanwhile, or have lost its body.
        let letter = letters.get_replaying(queued.letter);
        budget.taken += letter.map_or(0, |letter| letter.record.weight());
        let standing = letter.map_or(Standing::Lost, |letter| {
            standing::of_letter(decider.state(), queued.letter, letter)
        });
        settled.push(replay_as_it_was(decider, queued, standing));
    }
}

fn replay_as_it_was(decider: &mut Decider, queued: Queued, standing: Standing) -> Settled {
    let letter = decider.state().dead_letters().get(queued.letter);
    let Some(record) = letter.filter(|_| standing.runs(queued.force)).map(|it| it.record.clone())
    else {
        return take(decider, queued, standing);
    };
    let settled = take(decider, queued, Standing::Current);
    admit_as_it_was(decider, record, queued.age, queued.force);
    settled
}

pub fn admit_as_it_was(decider: &mut Decider, record: Record, age: Seq, force: bool) {
    let state = decider.state();
    let details = Details {
        delayed_until: None,
        delay: None,
        burst: None,
        quiet_from: None,
        flaw: None,
        marks: record.marks().of_replay(decider.now).boxed(),
        age: Some(age),
        uncoalesced: force || standing::is_behind_newer(state, &record, age),
        ..record.details().clone()
    };
    let record = Record { received: decider.now, details: details.boxed(), ..record };
    if record.is_part() {
        decider.record(EventFact::Admitted(record));
        return parts::settle(decider, decider.state().lanes().last_seq());
    }
    // The replay overwrites the effect of the key's last value, so that value must run if it comes
    // again.
    let digest = KeyMemory::of_key(state.routes().name(record.route), &record.key);
    decider.remember(digest, KeyMemory { previous: None, ..decider.memory_of(digest) });
    decider.record(EventFact::Admitted(record));
}

/// Admits a letter that was rendered again. If it is not first in the queue, the arrival is dropped
/// and the letter is rendered again later.
pub fn readmit(
    decider: &mut Decider,
    seq: Seq,
    mut arrival: Arrival,
    budget: &mut CommitBudget,
    settled: &mut Vec<Settled>,
) {
    advance(decider, budget, settled);
    let state = decider.state();
    let first = state.replays().queue().next();
    let Some(queued) =
        first.filter(|it| it.letter == seq && state.dead_letters().is_replaying(seq))
    else {
        return decider.release(arrival.objects());
    };
    if let Some(letter) = state.dead_letters().get(seq).filter(|it| !standing::died_on_arrival(it))
    {
        let version =
            arrival.candidates.iter().find_map(|(candidate, _)| candidate.fit.values()?.version);
        let standing = standing::by_version(state, &letter.record, version, decider.now);
        decider.release(arrival.objects());
        settled.push(replay_as_it_was(decider, queued, standing));
        return advance(decider, budget, settled);
    }
    let standings = arrival.candidates.iter().filter_map(|(candidate, _)| {
        let values = candidate.fit.values()?;
        let place = (state.routes().id(&candidate.route), &*candidate.key);
        Some(standing::of_rendered(state, place, queued.age, values.version, decider.now).0)
    });
    let standings = Vec::from_iter(standings);
    let is_left = !standings.iter().any(|standing| standing.runs(queued.force));
    let standing = standings.first().copied().filter(|_| is_left).unwrap_or(Standing::Current);
    settled.push(take(decider, queued, standing));
    if standing == Standing::Current {
        // It begins a new lineage, because one that died of a loop would otherwise only die again.
        (arrival.received, arrival.wait, arrival.cause) = (decider.now, None, None);
        if arrival.body_missing {
            arrival.body = None;
        }
        admit_replay(decider, arrival, Replay { age: queued.age, force: queued.force });
    } else {
        decider.release(arrival.objects());
    }
    advance(decider, budget, settled);
}

/// A letter is cleared before it is admitted, so that it evicts no other if it dies again at once.
fn take(decider: &mut Decider, Queued { letter, .. }: Queued, standing: Standing) -> Settled {
    decider.record(ReplayFact::Taken);
    decider.record(match standing {
        Standing::Current => DeadLetterFact::Cleared(letter),
        Standing::Overtaken | Standing::Unsure | Standing::Lost | Standing::Unrendered => {
            DeadLetterFact::Left(letter)
        }
    });
    (letter, standing)
}
