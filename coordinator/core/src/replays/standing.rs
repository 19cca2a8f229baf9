//! Whether a newer event has overtaken a dead letter, on a route where only the newest counts.

use std::cmp::Ordering;

use keylane_model::{
    Reason, RouteRule, Seq, Time,
    plan::Version,
    wire::replay::{LetterView, Standing},
};

use crate::{
    lanes::{location::InputLocation, record::Record},
    outcomes::{dead_letters::DeadLetter, keeping::Ended},
    rules::{key_memory::KeyMemory, route::RouteId},
    state::State,
};

/// Whether the rules say that a key's newest event is what counts, so that an older one would undo it.
pub fn only_newest_counts(rule: &RouteRule) -> bool {
    rule.supersedes() || rule.version.is_some() || rule.changed.is_some()
}

/// An event that died on arrival has yet to pass its route's templates, which may have changed.
pub fn died_on_arrival(letter: &DeadLetter) -> bool {
    let outcome = &letter.finished.outcome;
    outcome.attempts.is_none() && outcome.reason != Some(Reason::Failed) && !letter.record.is_part()
}

/// A letter that may be overtaken is rendered again too, if its version will tell.
pub fn needs_rendering(state: &State, seq: Seq, letter: &DeadLetter) -> bool {
    let record = &letter.record;
    died_on_arrival(letter)
        || (state.routes()[record.route].rule.version.is_some()
            && by_age(state, record.route, &record.key, record.age(seq)) == Standing::Unsure)
}

/// The standing of a letter that has run, and was rendered again only to learn its version.
pub fn by_version(state: &State, record: &Record, version: Option<Version>, now: Time) -> Standing {
    let digest = KeyMemory::of_key(state.routes().name(record.route), &record.key);
    match version.zip(state.memory().key(digest, now).and_then(|memory| memory.version)) {
        Some((own, highest)) if own < highest => Standing::Overtaken,
        Some(_) => Standing::Current,
        None => Standing::Unsure,
    }
}

pub fn of_letter(state: &State, seq: Seq, letter: &DeadLetter) -> Standing {
    let record = &letter.record;
    if record.location == InputLocation::Gone {
        return Standing::Lost;
    }
    if needs_rendering(state, seq, letter) {
        return Standing::Unrendered;
    }
    let fence = letter.finished.outcome.fence;
    let newest = state.replays().newest(record.route, &record.key);
    let newest = newest.and_then(|newest| state.dead_letters().get(newest.seq));
    // They died together, as one batch.
    if fence.is_some() && newest.is_some_and(|newest| newest.finished.outcome.fence == fence) {
        return Standing::Current;
    }
    by_age(state, record.route, &record.key, record.age(seq))
}

pub fn of_kept(state: &State, Ended { seq, route, record, .. }: &Ended) -> LetterView {
    let standing = match state.routes().find(route) {
        // It is from a journal that was lost, so its age says nothing.
        Some(id)
            if *seq > state.lanes().last_seq() && only_newest_counts(&state.routes()[id].rule) =>
        {
            Standing::Unsure
        }
        Some(id) => by_age(state, id, &record.key, record.age(*seq)),
        None => Standing::Lost,
    };
    let (id, key, route) = (record.id.clone(), record.key.clone(), route.clone());
    LetterView { id, key, route, seq: *seq, standing }
}

/// The standing of an event that was rendered again. Returns its age too, which a higher version
/// raises.
pub fn of_rendered(
    state: &State,
    (route, key): (RouteId, &str),
    age: Seq,
    version: Option<Version>,
    now: Time,
) -> (Standing, Seq) {
    let memory = state.memory().key(KeyMemory::of_key(state.routes().name(route), key), now);
    match version.zip(memory.and_then(|memory| memory.version)).map(|(own, top)| own.cmp(&top)) {
        Some(Ordering::Greater) => {
            let newest = state.replays().newest(route, key);
            (Standing::Current, newest.map_or(age, |newest| newest.age.max(age)))
        }
        Some(Ordering::Less) => (Standing::Overtaken, age),
        Some(Ordering::Equal) | None => (by_age(state, route, key, age), age),
    }
}

/// Whether a replay of this age would join its lane behind a newer event of its route.
pub fn is_behind_newer(state: &State, record: &Record, age: Seq) -> bool {
    let newest = state.lanes().lane(&record.key).and_then(|lane| lane.newest(record.route));
    newest.is_some_and(|seq| state.lanes().event(seq).is_some_and(|it| it.age(seq) > age))
}

fn by_age(state: &State, route: RouteId, key: &str, age: Seq) -> Standing {
    if !only_newest_counts(&state.routes()[route].rule) {
        return Standing::Current;
    }
    match state.replays().newest(route, key) {
        Some(newest) if newest.age > age => Standing::Overtaken,
        None if !state.replays().is_complete_after(route, age) => Standing::Unsure,
        Some(_) | None => Standing::Current,
    }
}
