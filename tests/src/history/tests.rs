//! The checker catches each broken promise, and nothing else.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{Breach::*, *};

fn at(tick: u64) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + Duration::from_secs(tick)
}

/// A success of event `seq` on slot 0, from `tick` to the next.
fn run(seq: u64, tick: u64) -> Run {
    Run {
        id: format!("e{seq}"),
        key: "web".into(),
        route: "job".into(),
        seq,
        attempt: 1,
        fence: tick,
        slot: 0,
        started: at(tick),
        ended: Some(at(tick + 1)),
        succeeded: true,
    }
}

fn done(seq: u64) -> Outcome {
    let time = "2030-01-01T00:00:00Z";
    serde_json::from_value(json!({
        "id": format!("e{seq}"), "key": "web", "route": "job", "seq": seq, "outcome": "done",
        "received": time, "finished": time,
    }))
    .unwrap()
}

/// Events 1 and 2 were sent in that order, and both are recorded as done.
fn history<const N: usize>(runs: [Run; N]) -> History {
    History {
        sent: ["e1", "e2"].map(|id| Sent { id: id.into(), way: "nats".into() }).into(),
        runs: runs.into(),
        outcomes: vec![done(1), done(2)],
        ..History::default()
    }
}

fn loss(slot: u32, from: u64, until: u64) -> Loss {
    Loss { slot: Some(slot), from: at(from), until: Some(at(until)), frozen: false }
}

fn breaches(history: &History) -> Vec<Breach> {
    let mut found: Vec<_> = history.violations().iter().map(|v| v.breach).collect();
    found.dedup();
    found
}

#[test]
fn retries_and_duplicates_break_nothing() {
    let mut history = history([Run { succeeded: false, ..run(1, 10) }, run(1, 20), run(2, 30)]);
    history.sent.push(history.sent[0].clone());
    history.check_all_done();
}

#[test]
fn an_event_without_an_outcome_is_lost() {
    let mut history = history([run(1, 10), run(2, 20)]);
    history.outcomes.pop();
    assert_eq!(breaches(&history), [Lost]);
}

#[test]
fn an_event_known_only_as_a_duplicate_is_lost() {
    let mut history = history([run(1, 10)]);
    history.outcomes[1].outcome = OutcomeKind::Skipped;
    history.outcomes[1].reason = Some(Reason::Duplicate);
    assert_eq!(breaches(&history), [Lost]);
}

#[test]
fn an_event_called_done_that_never_succeeded_is_lost() {
    assert_eq!(breaches(&history([run(1, 10), Run { succeeded: false, ..run(2, 20) }])), [Lost]);
}

#[test]
fn order_is_the_senders_whatever_the_pipeline_numbered() {
    let mut history = history([Run { seq: 1, ..run(2, 10) }, Run { seq: 2, ..run(1, 20) }]);
    assert_eq!(breaches(&history), [OutOfOrder]);
    history.sent[1].way = "ingest".into();
    assert_eq!(breaches(&history), []);
}

#[test]
fn a_retry_behind_the_next_event_is_out_of_order() {
    let mut history = history([Run { succeeded: false, ..run(1, 10) }, run(2, 20), run(1, 30)]);
    history.sent.clear();
    assert_eq!(breaches(&history), [OutOfOrder]);
}

#[test]
fn runs_of_one_key_may_not_overlap() {
    for ended in [Some(at(21)), None] {
        assert_eq!(breaches(&history([Run { ended, ..run(1, 10) }, run(2, 20)])), [Overlap]);
    }
}

#[test]
fn other_keys_and_shared_routes_may_overlap() {
    let long = Run { ended: Some(at(50)), ..run(2, 10) };
    let mut history = history([Run { key: "db".into(), ..long.clone() }, run(1, 20)]);
    assert_eq!(breaches(&history), []);
    history.runs[0] = long;
    history.shared_routes.push("job".into());
    assert_eq!(breaches(&history), []);
}

#[test]
fn only_a_loss_of_its_executor_at_the_time_excuses_a_repeat() {
    let mut history = history([run(1, 10), run(1, 20), run(2, 30)]);
    history.losses = vec![loss(1, 11, 15), loss(0, 1, 5), loss(0, 25, 26)];
    assert_eq!(breaches(&history), [Repeated]);
    history.losses.push(loss(0, 11, 15));
    assert_eq!(breaches(&history), []);
}

#[test]
fn a_loss_excuses_one_repeat_of_a_key() {
    let mut history = history([run(1, 10), run(1, 20), run(2, 30), run(2, 40)]);
    history.losses = vec![loss(0, 11, 50)];
    assert_eq!(breaches(&history), [Repeated]);
}

#[test]
fn no_loss_excuses_running_a_duplicate() {
    let mut history = history([run(1, 10), run(2, 20), Run { seq: 3, ..run(2, 30) }]);
    history.losses = vec![loss(0, 21, 25)];
    assert_eq!(breaches(&history), [Repeated]);
}

#[test]
fn an_event_may_not_be_done_twice() {
    let mut history = history([run(1, 10), run(2, 20)]);
    history.outcomes.push(Outcome { id: "e2".into(), ..done(3) });
    assert_eq!(breaches(&history), [Repeated]);
}

#[test]
fn fences_must_grow() {
    assert_eq!(
        breaches(&history([run(1, 10), Run { fence: 10, ..run(2, 20) }])),
        [FenceDidNotGrow]
    );
}

#[test]
fn only_a_frozen_executor_may_straggle_in_behind_its_fence() {
    let mut history = history([run(1, 10), run(2, 20), Run { fence: 5, ..run(1, 30) }]);
    history.losses = vec![loss(0, 6, 35)];
    assert_eq!(breaches(&history), [OutOfOrder, FenceDidNotGrow]);
    history.losses[0].frozen = true;
    assert_eq!(breaches(&history), []);
}
