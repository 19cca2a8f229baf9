//! `pause` and `resume`, and pauses that end by themselves.

use std::time::Duration;

use keylane_model::{
    codec::json::Json,
    view::{PAGE_ROWS, Reply},
    wire::{Author, Command, Selection, Target},
};

use super::reply::{NOTHING_SELECTED, count, did, refused};
use crate::{
    audit::AuditFact, decider::Decider, fact::EventFact, pauses::PauseFact,
    rules::routes::RouteFact, state::State, tasks::links,
};

const PAUSED_KEYS: usize = 100_000;
/// Each event is checked against every broad pause, so there must be few.
const BROAD_PAUSES: usize = 100;
/// How many events a broad pause looks at, to say how many it holds.
const EVENTS_COUNTED: usize = 100_000;

fn is_paused(state: &State, selection: &Selection) -> bool {
    match selection.clone().into() {
        Target::Key(key) => state.lanes().is_paused(&key),
        Target::Route(name) => {
            state.routes().find(&name).is_some_and(|id| state.routes()[id].paused)
        }
        Target::Selected(_) => state.pauses().get(selection).is_some(),
    }
}

fn check(state: &State, selection: &Selection) -> Result<(), String> {
    match &selection.route {
        Some(name) if state.routes().find(name).is_none() => {
            Err(format!("there is no route {name:?}; `keylane status` lists them"))
        }
        _ if selection.is_everything() => Err(NOTHING_SELECTED.into()),
        _ => Ok(()),
    }
}

fn check_new(state: &State, selection: &Selection) -> Result<(), String> {
    let routes = state.routes();
    if let Some(name) = &selection.route
        && routes[routes.id(name)].rule.signal.is_some()
    {
        return Err(format!(
            "route {name:?} changes a group as its events arrive, so it cannot be paused; \
             pause the group's `start` and `stop` routes instead"
        ));
    }
    match selection.clone().into() {
        _ if is_paused(state, selection) => Ok(()),
        Target::Key(_) if state.lanes().paused_keys().len() >= PAUSED_KEYS => {
            Err(format!("{PAUSED_KEYS} keys are paused; pause the route instead"))
        }
        Target::Selected(_) if state.pauses().broad().len() >= BROAD_PAUSES => Err(format!(
            "{BROAD_PAUSES} prefixes, tenants and combinations are paused; resume one first, or \
             pause a whole key or route"
        )),
        Target::Key(_) | Target::Route(_) | Target::Selected(_) => Ok(()),
    }
}

/// Such as `2 unfinished events`.
fn unfinished(state: &State, selection: &Selection) -> String {
    let (lanes, routes) = (state.lanes(), state.routes());
    let (events, is_exact) = match selection.clone().into() {
        Target::Key(key) => {
            let step = usize::from(state.groups().step_on(&key).is_some());
            (lanes.lane(&key).map_or(0, |lane| lane.events().len()) + step, true)
        }
        Target::Route(name) => (routes[routes.id(&name)].load.unfinished as usize, true),
        Target::Selected(_) => {
            let events = lanes.events().iter().take(EVENTS_COUNTED);
            let held = events.filter(|(_, record)| record.is_in(selection, routes));
            (held.count(), lanes.events().len() <= EVENTS_COUNTED)
        }
    };
    match (events, is_exact) {
        (0, true) => "nothing waiting or running".into(),
        (_, true) => count(events, "unfinished event"),
        (_, false) => format!("at least {}", count(events, "unfinished event")),
    }
}

fn set(decider: &mut Decider, selection: &Selection, paused: bool) {
    match selection.clone().into() {
        Target::Key(key) => decider.record(EventFact::KeyPaused { key, paused }),
        Target::Route(route) => decider.record(RouteFact::Paused { route, paused }),
        Target::Selected(_) => decider.review_all(),
    }
}

fn lift(decider: &mut Decider, selection: &Selection) {
    set(decider, selection, false);
    decider.record(PauseFact::Ended(selection.clone()));
}

pub fn pause(
    decider: &mut Decider,
    selection: Selection,
    author: Author,
    length: Option<Duration>,
) -> Reply {
    let state = decider.state();
    if let Err(why) = check(state, &selection).and_then(|()| check_new(state, &selection)) {
        return refused(why);
    }
    let (was, old) = (is_paused(state, &selection), state.pauses().get(&selection));
    let by = old.map(|old| format!(" by {}", old.author)).unwrap_or_default();
    let is_timed = length.is_some() || old.is_some_and(|old| old.until().is_some());
    if was && !is_timed && author.reason.is_none() {
        return did(0, format!("{selection} was already paused{by}"));
    }
    let mut message = format!("paused {selection}, which has {}", unfinished(state, &selection));
    message.extend(length.map(|length| format!("; it resumes at {}", decider.now + length)));
    if was {
        message += &format!("; that replaces the pause{by}");
    } else {
        set(decider, &selection, true);
    }
    decider.record(PauseFact::Began { selection, author, length });
    links::recall_where(decider, |state, chain, record| {
        let mut events = chain.links.iter().filter_map(|link| state.lanes().event(link.seq));
        state.routes()[record.route].paused || events.any(|record| state.is_paused(record))
    });
    did(1, message)
}

/// Ends the pause of exactly this selection. One with a prefix also ends those that lie within it.
pub fn resume(decider: &mut Decider, selection: Selection) -> Reply {
    let state = decider.state();
    if let Err(why) = check(state, &selection) {
        return refused(why);
    }
    let mut ending = match &selection.prefix {
        Some(prefix) => {
            let keys = state.lanes().paused_keys().from(prefix.clone()).map(|(key, ())| key);
            let keys = keys.take_while(|key| key.starts_with(&**prefix)).cloned();
            let all = state.pauses().broad().iter().cloned().chain(keys.map(Selection::of_key));
            all.filter(|other| selection.includes(other)).take(PAGE_ROWS + 1).collect()
        }
        None => Vec::from_iter(is_paused(state, &selection).then(|| selection.clone())),
    };
    let has_more = ending.len() > PAGE_ROWS;
    ending.truncate(PAGE_ROWS);
    ending.iter().for_each(|selection| lift(decider, selection));
    let state = decider.state();
    let mut message = match &ending[..] {
        [] => format!("{selection} was not paused"),
        [only] => format!("resumed {only}, which has {}", unfinished(state, only)),
        all => format!("ended {}", count(all.len(), "pause")),
    };
    let whole = [
        selection.key.clone().map(Selection::of_key),
        selection.route.clone().map(Selection::of_route),
    ];
    let wider = whole.into_iter().flatten().filter(|whole| is_paused(state, whole));
    let mut others = wider.chain(state.pauses().broad().iter().cloned());
    if let Some(other) = others.find(|it| it.includes(&selection) || selection.includes(it)) {
        message += &format!("; the pause of {other} still stands");
    }
    let next = has_more.then(|| Box::new(Command::Resume(selection.into())));
    Reply { next, ..did(ending.len(), message) }
}

pub fn end_due(decider: &mut Decider) {
    for _ in 0..PAGE_ROWS {
        let first = decider.state().pauses().first_to_end();
        let Some((_, selection)) = first.filter(|(at, _)| *at <= decider.now).cloned() else {
            return;
        };
        lift(decider, &selection);
        let token = decider.state().audit().entries(u64::MAX).next().map_or(0, |last| last.number);
        let reason = Some("its time was up".into());
        let author = Author { who: "keylane".into(), claimed: false, reason };
        let (control, target) = ("resume".into(), selection.to_string());
        decider.record(AuditFact::Given { token, run: token, author, control, target });
        let reply = Json(did(1, format!("resumed {selection}")));
        decider.record(AuditFact::Answered { token, reply });
    }
}
