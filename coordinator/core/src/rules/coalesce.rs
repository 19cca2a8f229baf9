//! `coalesce`, which `debounce` implies: of a key's waiting events only the newest runs.
//!
//! The newest stands at the end of the lane and waits for its own timers, so under steady change a
//! route could wait for ever. Moving it forward would break the key's order (P3). So a route that
//! has waited long enough (see [`Turn`]) keeps one older event, which runs in its place in the
//! lane.

use keylane_model::{Reason, RouteRule, Seq, Time};

use super::{approve, debounce};
use crate::{
    lanes::{
        lane::{Lane, Turn},
        record::Record,
    },
    outcomes::ending::Ending,
    state::State,
};

pub fn check(
    state: &State,
    lane: &Lane,
    seq: Seq,
    record: &Record,
    now: Time,
) -> Result<(), Ending> {
    let rule = &state.routes()[record.route].rule;
    let newest = rule.supersedes().then(|| lane.newest(record.route)).flatten();
    let Some(newest) = newest.filter(|&it| it > seq) else {
        return Ok(());
    };
    // A batch from before a reload may hold the newest event itself.
    if record.details().uncoalesced || record.is_forced() || record.batch().contains(&newest) {
        return Ok(());
    }
    let is_kept = lane.turn(record.route).is_some_and(|turn| turn.kept == Some(seq));
    let loses_no_place = || {
        let heir = state.lanes().event(newest);
        lane.behind(seq) == Some(newest) && heir.is_some_and(|heir| is_due(rule, heir, now))
    };
    // Nobody should be asked to approve what is already out of date.
    if is_kept && !loses_no_place() && !approve::is_needed(rule, record) {
        return Ok(());
    }
    Err(Ending::because(Reason::Superseded, format!("seq {newest} is newer")))
}

/// When a kept event is superseded after all, because the newest is directly behind it and is due.
pub fn timer(state: &State, seq: Seq, record: &Record, now: Time) -> Option<Time> {
    let rule = &state.routes()[record.route].rule;
    let lane = rule.supersedes().then(|| state.lanes().lane(&record.key))??;
    let newest =
        lane.newest(record.route).filter(|&it| it > seq && lane.behind(seq) == Some(it))?;
    due_at(rule, state.lanes().event(newest)?).filter(|&at| at > now)
}

/// Whether the event is its route's newest, but its lane does not know that. A lane forgets the
/// newest when that one ends first, by being cancelled, say.
pub fn is_unknown_newest(state: &State, seq: Seq, record: &Record) -> bool {
    state.routes()[record.route].rule.supersedes()
        && !record.details().uncoalesced
        && state.lanes().lane_of(record).newest(record.route) < Some(seq)
}

/// The route's turn on the key, if it changes with the arrival of `newer`.
pub fn turn_on_arrival(state: &State, newer: &Record, now: Time) -> Option<Turn> {
    let (route, rule) = (newer.route, &state.routes()[newer.route].rule);
    // An event that was kept would only be interrupted as soon as it started.
    let lane = state.lanes().lane(&newer.key).filter(|_| !rule.interrupt)?;
    let seq = lane.newest(route).filter(|&seq| !lane.has_started(seq))?;
    let older = state.lanes().event(seq)?;
    let before = lane.turn(route);
    let mut turn = before.unwrap_or_else(|| {
        let due = older.details().delay.and(older.details().delayed_until);
        Turn { route, since: seq, due, owed: false, kept: None }
    });

    let has_passed = |time: Option<Time>| time.is_some_and(|time| time <= now);
    let delayed_again = newer.details().delayed_until > Some(now)
        && (has_passed(turn.due) || has_passed(older.details().delayed_until))
        && debounce::until(rule, older) <= Some(now);
    let stands_back =
        is_due(rule, older, now) && (turn.owed || has_endless_wait_behind(state, lane, seq, now));
    if turn.kept.is_none() && (delayed_again || stands_back) {
        (turn.owed, turn.kept) = (true, Some(seq));
    }
    (before != Some(turn)).then_some(turn)
}

/// When the event's `delay` and `debounce` are both over.
fn due_at(rule: &RouteRule, record: &Record) -> Option<Time> {
    record.details().delayed_until.max(debounce::until(rule, record))
}

fn is_due(rule: &RouteRule, record: &Record, now: Time) -> bool {
    due_at(rule, record) <= Some(now)
}

/// Whether another route's event behind `seq` waits for a time that each newer one puts off again.
/// That route may never start, and so would never make this route's turn owed.
fn has_endless_wait_behind(state: &State, lane: &Lane, seq: Seq, now: Time) -> bool {
    let later = lane.newest_of_each().filter(|&(_, other)| other > seq);
    later.filter_map(|(_, other)| state.lanes().event(other)).any(|other| {
        let (rule, details) = (&state.routes()[other.route].rule, other.details());
        let is_endless = rule.debounce.is_some_and(|it| it.max.is_none())
            || (details.delayed_until.is_some() && details.delay.is_none());
        rule.supersedes() && is_endless && !is_due(rule, other, now)
    })
}
