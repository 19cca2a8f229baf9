//! Parallel if it can, queued if it can't.

use std::time::Duration;

use keylane_tests::Answer;
use serde_json::json;

use super::{Rig, route};

#[tokio::test]
async fn folded_events_get_their_outcomes_across_a_takeover() {
    let mut rig = Rig::start(&[
        route("newest", "coalesce = true"),
        route("batched", "batch = { size = 3, wait = '1h' }"),
        route("quiet", "debounce = { quiet = '1h' }"),
        route("bounded", "debounce = { quiet = '100ms', max = '100ms' }"),
    ])
    .await;
    let gate = rig.receiver().hold(|call| call.id == "n1");
    rig.publish("newest", "n", "n1", "").await;
    rig.receiver().call("n1").await;
    for (source, key, id) in [("newest", "n", "n2"), ("quiet", "q", "q1"), ("batched", "b", "b1")] {
        rig.publish(source, key, id, "1").await;
    }
    rig.waits_for("b", "batch").await;

    rig.take_over().await;
    rig.publish("newest", "n", "n3", "").await;
    rig.publish("quiet", "q", "q2", "").await;
    rig.publish("bounded", "m", "m1", "").await;
    rig.publish("batched", "b", "b2", "2").await;
    rig.publish("batched", "b", "b3", "3").await;
    rig.expect("n2:superseded q1:superseded m1:done b1:done b2:done b3:done").await;
    gate.open();

    rig.expect("n1:done n3:done").await;
    rig.waits_for("q", "debounce").await;
    assert_eq!(rig.receiver().call("b1").await.json(), json!([1, 2, 3]));
    assert_eq!(rig.receiver().calls().len(), 4);
}

#[tokio::test]
async fn timers_survive_a_takeover() {
    let mut rig = Rig::start(&[
        route("later", "delay = '{{ body }}'"),
        route("cooled", "cooldown = '1h'"),
        route("brief", "expire = '1s'"),
    ])
    .await;
    rig.publish("cooled", "c", "c1", "").await;
    rig.expect("c1:done").await;
    rig.publish("later", "far", "far", "1h").await;
    rig.publish("brief", "far", "behind", "").await;
    rig.publish("later", "near", "near", "1s").await;

    rig.take_over().await;
    rig.publish("cooled", "c", "c2", "").await;

    rig.expect("near:done behind:expired").await;
    let near = rig.outcome("near").await;
    assert!(near.started.unwrap().since(near.received) >= Duration::from_secs(1));
    rig.waits_for("far", "delay").await;
    rig.waits_for("c", "cooldown").await;
}

#[tokio::test]
async fn shared_events_overlap_and_an_exclusive_one_waits_its_turn() {
    let mut rig = Rig::start(&[route("read", "lock = 'shared'"), route("write", "")]).await;
    let gate = rig.receiver().hold(|_| true);
    for (source, id) in [("read", "r1"), ("read", "r2"), ("write", "w"), ("read", "r3")] {
        rig.publish(source, "table", id, "").await;
    }
    rig.receiver().wait_for(2, |_| true).await;
    rig.take_over().await;
    rig.waits_for("table", "behind").await;
    gate.open();

    rig.expect("r3:done").await;
    let runs = rig.receiver().runs();
    assert_eq!(rig.receiver().ids()[2..], ["w", "r3"]);
    assert!(runs[..2].iter().all(|read| read.ended.unwrap() <= runs[2].started));
    assert!(runs[2].ended.unwrap() <= runs[3].started);
}

#[tokio::test]
async fn concurrency_and_rate_hold_over_executors_and_a_takeover() {
    let mut rig =
        Rig::start(&[route("few", "concurrency = 3"), route("slow", "rate = '20/s'")]).await;
    rig.executor("second").await;
    rig.receiver().answer(|_| Answer::ok().after(Duration::from_millis(10)));
    let gate = rig.receiver().hold(|call| call.route == "few");
    for source in ["few", "slow"] {
        let events = (0..45).map(|n| (format!("{source}{n}"), format!("{source}{n}")));
        rig.publish_all(source, events, "").await;
    }
    rig.receiver().wait_for(3, |call| call.route == "few").await;

    rig.take_over().await;
    rig.waits_for("few44", "concurrency").await;
    assert_eq!(rig.ran("few").len(), 3);
    gate.open();

    let history = rig.check_all_done().await;
    let few: Vec<_> = history.runs.iter().filter(|run| run.route == "few").collect();
    for run in &few {
        let beside =
            few.iter().filter(|it| it.started <= run.started && Some(run.started) < it.ended);
        assert!(beside.count() <= 3);
    }
    assert!([0, 1].iter().all(|&slot| few.iter().any(|run| run.slot == slot)));
    let slow = history.outcomes.iter().filter(|outcome| &*outcome.route == "slow");
    let mut starts: Vec<_> = slow.map(|outcome| outcome.started.unwrap()).collect();
    starts.sort();
    assert!(starts.windows(21).all(|it| it[20].since(it[0]) >= Duration::from_secs(1)));
}
