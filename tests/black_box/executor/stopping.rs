//! `grace`, `stop_signal` and `KEYLANE_PREVIOUS`.

use keylane_tests::{Reason, eventually};

use super::{Rig, SHORT_LEASE, expect_done};

/// The first attempt at `one` runs until it gets SIGINT, and then cleans up until the test lets it go.
/// Every other run fails if that is still going on.
const SCRIPT: &str = r#"
    shell = '''
    if [ "$KEYLANE_ID$KEYLANE_ATTEMPT" = one1 ]; then
        trap 'sh hold.sh cleanup; touch cleaned; exit 1' INT
        echo $$ >main.pid
        while [ -e hold.sh ]; do sleep 0.05; done
    fi
    [ "$KEYLANE_KEY" = free ] || ! kill -0 "$(cat main.pid)" 2>/dev/null || exit 65
    echo "after ${KEYLANE_PREVIOUS:-nothing}"
    '''
    stop_signal = "INT"
"#;

fn config(rules: &str) -> String {
    format!("{SHORT_LEASE}pools.default.slots = 2\n[routes.job]{SCRIPT}{rules}")
}

#[tokio::test]
async fn a_time_out_sends_the_stop_signal_and_the_next_attempt_is_told() {
    let (rig, _) = Rig::with_executor(&config("timeout = '3s'\ngrace = '1h'")).await;
    rig.publish("job", "key", "one", "").await;
    rig.held("cleanup").await;
    rig.let_go("cleanup");
    assert_eq!(expect_done(&rig.outcome("one").await), "after timeout\n");
    assert!(rig.path("cleaned").exists());
}

#[tokio::test]
async fn a_repeat_attempt_is_told_of_a_failure_in_a_header() {
    let (rig, _) = Rig::with_executor(
        "[routes.job]\nhttp.url = '$RECEIVER'\nbackoff = { min = '10ms', max = '10ms' }",
    )
    .await;
    rig.receiver().answer(|call| {
        keylane_tests::Answer::status(call.header("keylane-previous").map_or(500, |_| 200))
    });
    expect_done(&rig.outcome_of("job", "one", "").await);
    let calls = rig.receiver().calls();
    let previous = Vec::from_iter(calls.iter().map(|call| call.header("keylane-previous")));
    assert_eq!(previous, [None, Some("failed")]);
}

#[tokio::test]
async fn a_killed_executor_s_command_has_its_grace_and_only_its_key_waits() {
    let (rig, first) = Rig::with_executor(&config("grace = '12s'")).await;
    rig.publish("job", "key", "one", "").await;
    rig.publish("job", "key", "two", "").await;
    rig.held("main").await;
    rig.executor("second").await;
    first.kill().await;

    let cleanup = rig.held("cleanup").await;
    rig.obstacle("key", "grace").await;
    assert_eq!(expect_done(&rig.outcome_of("job", "free", "").await), "after nothing\n");
    // It never ends by itself, so it is killed when the grace is over.
    assert_eq!(expect_done(&rig.outcome("one").await), "after lost\n");
    expect_done(&rig.outcome("two").await);
    assert!(!cleanup.is_alive() && !rig.path("cleaned").exists());
}

#[tokio::test]
async fn a_grace_holds_a_pinned_slot_through_a_cancel_a_reload_and_a_takeover() {
    let pinned = config("grace = '1h'\npinned = true").replace("slots = 2", "slots = 1");
    let rig = Rig::new(&pinned).await;
    let first = rig.executor("first").await;
    rig.publish("job", "key", "one", "").await;
    rig.held("main").await;
    first.kill().await;
    let cleanup = rig.held("cleanup").await;
    rig.executor("first").await;
    rig.publish("job", "other", "two", "").await;
    rig.obstacle("other", "grace").await;

    rig.run(&["cancel", "one"]).await.expect(0);
    rig.configure(&pinned.replace("grace = '1h'", ""));
    rig.coordinator.kill().await;
    rig.coordinator().await.logged("rules in force").await;
    rig.obstacle("key", "grace").await;
    rig.obstacle("other", "grace").await;
    rig.run(&["why", "key"]).await.expect(0).says("may still be using its `grace`");
    assert!(cleanup.is_alive() && rig.outcomes().await.is_empty());
}

#[tokio::test]
async fn a_frozen_executor_s_command_has_its_grace_which_ends_once_it_is_known_to_have_stopped() {
    let (rig, first) = Rig::with_executor(&config("grace = '1h'")).await;
    rig.publish("job", "key", "one", "").await;
    rig.held("main").await;
    first.freeze();
    rig.held("cleanup").await;
    rig.obstacle("key", "grace").await;
    rig.run(&["cancel", "one"]).await.expect(0);
    rig.let_go("cleanup");
    eventually("the cleanup", || async { rig.path("cleaned").exists() }).await;

    first.thaw();
    assert_eq!(rig.outcome("one").await.reason, Some(Reason::Cancelled));
}
