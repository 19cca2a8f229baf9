//! `cancel`, `retry` and `unlock`.

use std::collections::BTreeSet;

use keylane_model::{
    Reason, Seq, Text,
    view::{PAGE_ROWS, Reply},
    wire::{Command, Selection, Settlement},
};

use super::reply::{NOTHING_SELECTED, count, did, refused};
use crate::{
    decider::Decider,
    fact::EventFact,
    lanes::{location::InputLocation, progress::Phase, record::Record},
    limits::{
        headroom::{Hold, headroom, named_limits},
        key::LimitKey,
    },
    outcomes::ending::Ending,
    state::State,
    tasks::{links, results::end},
};

/// How many events one step of a bulk control looks at.
const EVENTS_SEARCHED: usize = 50_000;

/// One page of the selected events below `before`, and the `before` of the next. The newest come
/// first, so that cancelling one event does not let a later one start before it is cancelled too.
fn page(
    state: &State,
    selection: &Selection,
    before: Option<Seq>,
    wanted: impl Fn(Seq, &Record) -> bool,
) -> (BTreeSet<Seq>, Option<Seq>) {
    let mut found = BTreeSet::new();
    let mut events =
        state.lanes().events().below(before.unwrap_or(Seq::MAX)).enumerate().peekable();
    while let Some((searched, (seq, record))) = events.next() {
        if record.is_in(selection, state.routes()) && wanted(*seq, record) {
            found.insert(*seq);
        }
        if found.len() == PAGE_ROWS || searched == EVENTS_SEARCHED {
            return (found, events.peek().map(|_| *seq));
        }
    }
    (found, None)
}

pub fn cancel(decider: &mut Decider, id: &Text, selection: &Selection) -> Reply {
    let state = decider.state();
    let is_selected = |&seq: &Seq| {
        state.lanes().event(seq).is_some_and(|record| record.is_in(selection, state.routes()))
    };
    let named = state.events_named(id).filter(is_selected).collect();
    let among = if selection.is_everything() { String::new() } else { format!(" and {selection}") };
    cancel_each(decider, named, format!("no unfinished event has the id {id:?}{among}"))
}

pub fn cancel_selected(decider: &mut Decider, selection: Selection, before: Option<Seq>) -> Reply {
    if selection.is_everything() {
        return refused(NOTHING_SELECTED);
    }
    let state = decider.state();
    // An earlier page may have reached another event of its batch.
    let is_stopping = |seq| {
        let progress = state.lanes().task_of(seq).and_then(|(_, task)| task.progress.as_ref());
        before.is_some() && progress.is_some_and(|it| it.cancelling && it.batch.is_some())
    };
    let (seqs, before) = page(state, &selection, before, |seq, _| !is_stopping(seq));
    let reply = cancel_each(decider, seqs, format!("no unfinished event has {selection}"));
    let next = before.map(|_| Box::new(Command::CancelSelected { id: None, selection, before }));
    Reply { next, ..reply }
}

/// `nothing` is the refusal if there is no such event.
fn cancel_each(decider: &mut Decider, named: BTreeSet<Seq>, nothing: String) -> Reply {
    let lanes = decider.state().lanes();
    let tasks = BTreeSet::from_iter(named.iter().filter_map(|&seq| Some(lanes.task_of(seq)?.0)));
    let (mut ended, mut stopping, mut others, mut held) = (0, 0, 0, Vec::new());
    let mut recalled = 0;
    for seq in tasks {
        let Some(record) = decider.state().lanes().event(seq) else { continue };
        let events = record.task_size() as usize;
        let unnamed = record.batch().iter().chain([&seq]).filter(|it| !named.contains(it)).count();
        match record.phase() {
            Some(Phase::Held) => held.push(record.key.clone()),
            Some(Phase::Running) => {
                (stopping, others) = (stopping + events, others + unnamed);
                decider.record(EventFact::Cancelling(seq));
            }
            None if decider.state().chains().link(&record.key, seq).is_some() => {
                recalled += 1;
                let key = record.key.clone();
                links::cancel(decider, &key, seq);
            }
            Some(Phase::Retrying { .. } | Phase::Blocked) | None => {
                (ended, others) = (ended + events, others + unnamed);
                end(decider, seq, Ending::cancelled());
            }
        }
    }
    let parts = [
        (ended > 0).then(|| format!("cancelled {}", count(ended, "waiting event"))),
        (stopping > 0)
            .then(|| format!("stopping the action of {}", count(stopping, "running event"))),
        (recalled > 0).then(|| {
            let events = count(recalled, "event");
            format!("cancelling {events} that an executor already has, and may yet finish")
        }),
        (others > 0)
            .then(|| format!("that includes {} of the same batch", count(others, "other event"))),
        held.first().map(|key| {
            let more = match held.len() - 1 {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            format!(
                "its action on the held key {key:?}{more} is out of reach; use `keylane unlock`"
            )
        }),
    ];
    let message = parts.into_iter().flatten().collect::<Vec<_>>().join("; ");
    match ended + stopping + recalled {
        0 if message.is_empty() => refused(nothing),
        0 => refused(message),
        changed => did(changed, message),
    }
}

/// The key's dispatched events, or a group's step on it, that are in a wanted phase. A flawed event
/// is blocked once it is the lane's next.
fn in_phase(state: &State, key: &Text, wanted: impl Fn(Phase) -> bool) -> Vec<Seq> {
    let lane = state.lanes().lane(key).into_iter();
    let in_lane =
        lane.flat_map(|lane| lane.started().chain(lane.next().filter(|_| lane.admits(true))));
    let phase = |it: &Record| if it.is_flawed() { Some(Phase::Blocked) } else { it.phase() };
    let seqs = in_lane.chain(state.groups().step_on(key));
    seqs.filter(|&seq| state.lanes().event(seq).and_then(phase).is_some_and(&wanted)).collect()
}

fn can_run(state: &State, seq: Seq) -> bool {
    let lanes = state.lanes();
    let has_input =
        |&seq: &Seq| lanes.event(seq).is_some_and(|it| it.location != InputLocation::Gone);
    let is_whole = |it: &Record| !it.is_flawed() && it.batch().iter().all(has_input);
    has_input(&seq) && lanes.event(seq).is_some_and(is_whole)
}

fn can_retry(phase: Phase) -> bool {
    matches!(phase, Phase::Retrying { .. } | Phase::Blocked)
}

fn force(decider: &mut Decider, seq: Seq) {
    decider.record(EventFact::Retried(seq));
    decider.record(EventFact::Forced(seq));
}

/// Has the events run again, and says what they still wait for, if anything.
fn run_again(
    decider: &mut Decider,
    key: &Text,
    mut seqs: Vec<Seq>,
) -> Result<(usize, &'static str), String> {
    let lanes = decider.state().lanes();
    seqs.retain(|&seq| can_run(decider.state(), seq));
    let Some(first) = seqs.first().and_then(|&seq| lanes.event(seq)) else {
        return Err(format!(
            "what blocks key {key:?} cannot run as it is; `keylane unlock --as failed` makes it a \
             dead letter and lets the key go on"
        ));
    };
    let mut limits =
        [LimitKey::Route(first.route)].into_iter().chain(named_limits(decider.state(), first));
    let when = match limits.find_map(|key| headroom(decider.state(), &key, decider.now).err()) {
        _ if lanes.is_paused(key) => "once the key is resumed",
        _ if decider.state().is_paused(first) => "once its pause has ended",
        Some(Hold::RoutePaused) => "once its route is resumed",
        Some(Hold::RouteRemoved) => "once its route is back in the config",
        Some(Hold::Breaker(_)) => "once its breaker allows",
        Some(Hold::Results | Hold::Ramp(_) | Hold::Concurrency(_) | Hold::Rate(_)) => {
            "once its limits allow"
        }
        None => "now",
    };
    seqs.iter().for_each(|&seq| force(decider, seq));
    Ok((seqs.len(), when))
}

pub fn retry(decider: &mut Decider, key: &Text) -> Reply {
    let seqs = in_phase(decider.state(), key, can_retry);
    if seqs.is_empty() {
        return refused(format!(
            "key {key:?} has nothing blocked or in backoff; see `keylane why`"
        ));
    }
    match run_again(decider, key, seqs) {
        Ok((events, when)) => {
            did(events, format!("retrying {} of key {key:?} {when}", count(events, "event")))
        }
        Err(why) => refused(why),
    }
}

pub fn retry_selected(decider: &mut Decider, selection: Selection, before: Option<Seq>) -> Reply {
    if selection.is_everything() {
        return refused(NOTHING_SELECTED);
    }
    let state = decider.state();
    let wanted =
        |seq, record: &Record| record.phase().is_some_and(can_retry) && can_run(state, seq);
    let (seqs, before) = page(state, &selection, before, wanted);
    seqs.iter().for_each(|&seq| force(decider, seq));
    let reply = match seqs.len() {
        0 => refused(format!("nothing with {selection} is in backoff, or is blocked and can run")),
        events => did(events, format!("retrying {}", count(events, "event"))),
    };
    Reply { next: before.map(|_| Box::new(Command::RetrySelected { selection, before })), ..reply }
}

pub fn unlock(decider: &mut Decider, key: &Text, settlement: Settlement) -> Reply {
    let seqs = in_phase(decider.state(), key, Phase::is_stuck);
    if seqs.is_empty() {
        return refused(format!("key {key:?} is not held; see `keylane why`"));
    }
    let unlocked = |events, how: &str| {
        did(events, format!("unlocked key {key:?}: {} {how}", count(events, "event")))
    };
    let (reason, word) = match settlement {
        Settlement::Done => (None, "done"),
        Settlement::Failed => (Some(Reason::Failed), "failed"),
        Settlement::Retry => {
            return match run_again(decider, key, seqs) {
                Ok((events, "now")) => unlocked(events, "to run again"),
                Ok((events, when)) => unlocked(events, &format!("to run again {when}")),
                Err(why) => refused(why),
            };
        }
    };
    for &seq in &seqs {
        let flaw = decider.state().lanes().event(seq).and_then(|it| it.details().flaw.clone());
        let ending = match flaw.filter(|_| reason.is_some()) {
            Some(flaw) => Ending::because(flaw.reason, flaw.detail),
            None => Ending { reason, detail: Some(format!("an operator unlocked it as {word}")) },
        };
        end(decider, seq, ending);
    }
    unlocked(seqs.len(), word)
}
