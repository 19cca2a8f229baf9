//! Commands with `idempotent = false` that outlive their executor.

use keylane_tests::{Process, eventually};

use super::{Rig, SHORT_LEASE, expect_done, expect_failed};

const ONCE: &str = r#"
    [routes.job]
    shell = 'echo "$KEYLANE_ID" >>runs; sh hold.sh "$KEYLANE_ID"; echo "$TOKEN" >&2; printf paid; exit "$(cat)"'
    env.TOKEN = { file = "token" }
    idempotent = false
    result = true
"#;

/// The command of `one` runs, and will exit with `status`.
async fn running(status: &'static str) -> (Rig, Process) {
    let rig = Rig::new(&format!("{SHORT_LEASE}{ONCE}")).await;
    rig.write("token", "first-secret-token");
    let executor = rig.executor("first").await;
    rig.publish("job", "key", "one", status).await;
    rig.held("one").await;
    (rig, executor)
}

#[tokio::test]
async fn a_namesake_says_that_it_still_runs_and_then_reports_it() {
    let (rig, first) = running("0").await;
    rig.publish("job", "key", "two", "0").await;
    rig.let_go("two");
    first.kill().await;
    rig.executor("stranger").await;
    rig.obstacle("key", "held").await;
    rig.write("token", "a-rotated-token");

    // The first to come back dies too.
    for _ in 0..2 {
        let namesake = rig.executor("first").await;
        rig.obstacle("key", "still_running").await;
        let why = rig.run(&["why", "key"]).await.stdout;
        assert!(!why.contains("unlock") && !why.contains("cancel"), "{why}");
        namesake.kill().await;
        rig.obstacle("key", "held").await;
    }
    rig.let_go("one");
    rig.executor("first").await;

    let outcome = rig.outcome("one").await;
    let output = expect_done(&outcome);
    assert!(output.contains("[secret]") && !output.contains("token"), "{output}");
    assert_eq!(outcome.result.as_deref(), Some("paid"));
    expect_done(&rig.outcome("two").await);
    assert_eq!(rig.read("runs"), "one\ntwo\n");
}

#[tokio::test]
async fn an_exit_that_its_executor_never_stored_is_reported_and_then_its_guard_goes() {
    let (rig, first) = running("3").await;
    let command = rig.held("one").await;
    let guard = command.parent().parent();
    first.freeze();
    rig.let_go("one");
    eventually("the command to end", || async { !command.is_alive() }).await;
    first.kill().await;
    rig.executor("first").await;

    expect_failed(&rig.outcome("one").await, 1, "exit status 3");
    guard.gone().await;
}

#[tokio::test]
async fn a_guard_keeps_nothing_that_was_stored() {
    let (rig, first) = running("0").await;
    let guard = rig.held("one").await.parent().parent();
    rig.let_go("one");
    first.stop().await;
    guard.gone().await;
    expect_done(&rig.outcome("one").await);
}
