//! Which executor gets which slot, and how it leaves.

use std::collections::BTreeSet;

use keylane_tests::{Call, RECORDED, Signal};

use super::{Rig, SHORT_LEASE, expect_done};

#[tokio::test]
async fn names_get_their_slots_back_in_any_order_and_a_newcomer_the_lowest() {
    let rig = Rig::new(RECORDED).await;
    let mut executors = Vec::new();
    for name in ["a", "b", "c"] {
        executors.push(rig.executor(name).await);
    }
    for executor in executors {
        executor.stop().await;
    }
    for (name, slot) in [("c", 2), ("a", 0), ("new", 1), ("b", 3)] {
        assert_eq!(rig.executor(name).await.slot().await, slot, "{name}");
    }
}

#[tokio::test]
async fn a_crashed_executor_s_name_waits_for_its_slot() {
    let (rig, _) = Rig::with_executor(&format!("{SHORT_LEASE}{RECORDED}")).await;
    rig.executor("second").await.kill().await;
    assert_eq!(rig.executor("second").await.slot().await, 1);
}

#[tokio::test]
async fn namesakes_and_the_unnamed_never_share_a_slot() {
    let (rig, _) = Rig::with_executor(&format!("lease = '8s'\n{RECORDED}")).await;
    let twin = ["executor", "--name", "first"];
    let others = [&twin[..], &twin, &["executor"], &["executor"]].map(|args| rig.spawn(args));
    let mut slots = BTreeSet::new();
    for other in &others {
        slots.insert(other.slot().await);
    }
    assert_eq!(slots, BTreeSet::from([1, 2, 3, 4]));
}

#[tokio::test]
async fn a_slot_that_is_asked_for_is_waited_for() {
    let (rig, first) = Rig::with_executor(&format!("lease = '10m'\n{RECORDED}")).await;
    let second = rig.spawn(&["executor", "--name", "second", "--slot", "0"]);
    second.logged("waiting for slot").await;
    assert_eq!(second.admin("/readyz").await.0, 503);

    first.stop().await;

    assert_eq!(second.slot().await, 0);
}

#[tokio::test]
async fn executors_beyond_the_pool_s_slots_stand_by() {
    let with_slots = |slots| format!("{RECORDED}[pools.default]\nslots = {slots}");
    let (rig, first) = Rig::with_executor(&with_slots(2)).await;
    rig.run(&["executor", "--slot", "2"]).await.expect(2).says("no slot 2");
    let second = rig.executor("second").await;
    let third = rig.spawn(&["executor", "--name", "third"]);
    third.logged("standing by").await;

    first.stop().await;
    assert_eq!(third.slot().await, 0);

    rig.configure(&with_slots(1));
    second.logged("slot released").await;
    second.logged("standing by").await;
    second.stop().await;
}

#[tokio::test]
async fn a_draining_executor_finishes_what_runs_and_the_rest_moves_on() {
    let (rig, first) = Rig::with_executor(&format!("lease = '10m'\n{RECORDED}")).await;
    let gate = rig.receiver().hold(|call| call.id == "running");
    rig.publish("job", "busy", "running", "").await;
    rig.publish("job", "busy", "behind", "").await;
    rig.receiver().call("running").await;

    first.signal(Signal::TERM);
    first.logged("finishing running tasks").await;
    rig.publish_all("job", (0..20).map(|n| (format!("key{n}"), format!("new{n}"))), "").await;
    rig.executor("second").await;
    rig.wait_for_outcomes(20, |_| true).await;
    assert!(first.is_running());
    gate.open();

    first.exited().await.expect(0);
    for run in rig.check_all_done().await.runs {
        assert_eq!((run.slot, run.attempt), (u32::from(run.id != "running"), 1), "{run:?}");
    }
}

#[tokio::test]
async fn a_slow_action_in_a_run_of_quick_ones_keeps_no_task_from_another_executor() {
    let rig = Rig::new(RECORDED).await;
    for name in ["first", "second"] {
        rig.spawn(&["executor", "--name", name, "--concurrency", "1"]).slot().await;
    }
    let gate = rig.receiver().hold(|call| call.id == "400");

    rig.publish_all("job", (0..500).map(|n| (n.to_string(), n.to_string())), "").await;

    rig.wait_for_outcomes(499, |_| true).await;
    let slow = rig.receiver().call("400").await;
    let beside = |call: &Call| call.slot == slow.slot && call.started > slow.started;
    assert!(rig.receiver().calls_where(beside).is_empty(), "the concurrency holds");
    gate.open();
    assert!(rig.check_all_done().await.runs.iter().all(|run| run.attempt == 1));
}

#[tokio::test]
async fn an_executor_needs_no_secret_of_another_pool() {
    let config = r#"
        [routes.here]
        shell = "echo $KEYLANE_SLOT"
        pool = "{{ key }}"
        [routes.there]
        shell = "true"
        env = { TOKEN = { env = "NOT_SET" } }
    "#;
    let rig = Rig::new(config).await;
    rig.spawn(&["executor", "--pool", "eu.west", "--slot", "5"]);
    assert_eq!(expect_done(&rig.outcome_of("here", "eu.west", "").await).trim(), "5");
}
