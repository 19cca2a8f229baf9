//! A busy key's events are chained, with and without `run_ahead`.

use std::ops::Range;

use keylane_tests::{Answer, Gate, Signal, eventually};

use super::{Rig, route};

const CHAINED: &str = "keylane_executor_chained_tasks";

fn ids(key: &str, numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{key}{number}")).collect()
}

/// Sends the key events until one of them is held at the receiver, with the other seven
/// chained behind it. Returns their ids, the place of the held one, and its gate.
async fn hold_a_chain(rig: &Rig, route: &str, key: &str) -> (Vec<String>, usize, Gate) {
    let mut sent = Vec::new();
    // On a busy machine an action may be too slow for a chain to follow it.
    for round in 0..50 {
        let (events, held) = (ids(key, 14 * round..14 * (round + 1)), 14 * round + 6);
        sent.extend(events.clone());
        let id = sent[held].clone();
        let gate = rig.receiver().hold(move |call| call.id == id);
        rig.run(&["pause", key]).await.expect(0);
        rig.publish_all(route, events.into_iter().map(|id| (key.into(), id)), "").await;
        eventually("all to wait", || async { rig.json(&["why", key]).await["waiting"] == 14 })
            .await;
        rig.run(&["resume", key]).await.expect(0);
        rig.receiver().call(&sent[held]).await;
        rig.outcome(&sent[held - 1]).await;
        if rig.services.executor.metric(CHAINED, &[]).await == Some(7.0) {
            return (sent, held, gate);
        }
        gate.open();
        rig.outcome(&sent[sent.len() - 1]).await;
    }
    panic!("the executor was never sent the events behind the one that it runs");
}

#[tokio::test]
async fn a_chain_meets_a_cancel_a_pause_and_a_failure_and_keeps_its_order() {
    let rig = Rig::start(&[route("job", "backoff = { min = '10ms' }")]).await;
    let executor = &rig.services.executor;
    let ran = |key: &str| {
        Vec::from_iter(
            rig.receiver().calls_where(|it| it.key == key).iter().map(|it| it.id.clone()),
        )
    };

    let (mut sent, held, gate) = hold_a_chain(&rig, "job", "c").await;
    let cancelled = sent.remove(held + 2);
    rig.run(&["cancel", &cancelled]).await.expect(0);
    rig.expect(&format!("{cancelled}:cancelled")).await;
    gate.open();
    rig.outcome(sent.last().unwrap()).await;
    assert_eq!(ran("c"), sent);

    let (sent, held, gate) = hold_a_chain(&rig, "job", "p").await;
    eventually("only the held one to count as load", || async {
        executor.metric("keylane_executor_tasks", &[]).await == Some(1.0)
    })
    .await;
    rig.run(&["pause", "p"]).await.expect(0);
    eventually("the recall", || async { executor.metric(CHAINED, &[]).await == Some(0.0) }).await;
    gate.open();
    rig.outcome(&sent[held]).await;
    assert_eq!(rig.json(&["why", "p"]).await["waiting"], 7);
    assert_eq!(ran("p"), sent[..=held]);
    rig.run(&["resume", "p"]).await.expect(0);
    rig.outcome(sent.last().unwrap()).await;

    let (mut sent, held, gate) = hold_a_chain(&rig, "job", "f").await;
    let failing = sent[held + 2].clone();
    sent.insert(held + 2, failing.clone());
    rig.receiver().answer(move |it| {
        Answer::status(if it.id == failing && it.attempt == 1 { 500 } else { 200 })
    });
    gate.open();
    assert_eq!(rig.outcome(sent.last().unwrap()).await.attempts, Some(1));
    assert_eq!(ran("f"), sent);
}

#[tokio::test]
async fn a_drained_executor_hands_its_chain_back_and_nothing_runs_twice() {
    let rig = Rig::start(&[route("job", "run_ahead = 100")]).await;
    let (sent, held, gate) = hold_a_chain(&rig, "job", "k").await;
    let (first, _next) = (&rig.services.executor, rig.executor("next").await);
    first.signal(Signal::TERM);
    eventually("the chain to go back", || async { first.metric(CHAINED, &[]).await == Some(0.0) })
        .await;
    gate.open();
    rig.outcome(sent.last().unwrap()).await;

    assert_eq!(rig.ran("job"), sent);
    let calls = rig.receiver().calls();
    assert!(calls.iter().all(|it| it.attempt == 1), "{calls:?}");
    assert!(calls[held + 1..].iter().all(|it| it.slot != calls[held].slot), "{calls:?}");
}

#[tokio::test]
async fn a_killed_executor_repeats_one_event_of_a_chain_or_as_many_as_ran_ahead() {
    for (rule, ahead) in [("", 1), ("run_ahead = 3", 3)] {
        let mut rig = Rig::start(&["lease = '3s'\n".into(), route("job", rule)]).await;
        let (sent, held, gate) = hold_a_chain(&rig, "job", "k").await;
        rig.take_over().await;

        // No result can be stored, so the executor goes only as far as it may run ahead.
        rig._broker.freeze();
        gate.open();
        rig.receiver().call(&sent[held + ahead - 1]).await;
        rig.services.executor.kill().await;
        rig._broker.thaw();
        let first = rig.receiver().calls_where(|_| true);
        let _next = rig.executor("next").await;
        rig.outcome(sent.last().unwrap()).await;

        assert_eq!(Vec::from_iter(first.iter().map(|it| it.id.clone())), sent[..held + ahead]);
        // A result that was on its way to the broker may have been stored after all.
        let again = rig.receiver().calls().split_off(first.len());
        let from = sent.len() - again.len();
        assert!((held..=held + ahead).contains(&from), "{rule}: {again:?}");
        assert_eq!(Vec::from_iter(again.iter().map(|it| it.id.clone())), sent[from..]);
        assert!(again[0].fence > first.last().unwrap().fence);
        assert!(again[0].attempt == 2 && again[1..].iter().all(|it| it.attempt == 1), "{again:?}");
    }
}
