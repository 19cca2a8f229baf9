//! `exec` and `shell`, with commands as people write them.

use std::collections::HashMap;

use keylane_tests::{Reason, Signal, eventually};
use serde_json::json;

use super::{Rig, expect_done, expect_failed};

#[tokio::test]
async fn a_command_gets_the_body_and_every_variable() {
    let config = r#"
        [routes.job]
        exec = ["sh", "-c", 'cat >body; env >env; printf %s "$1" >argument', "sh", "{{ key }}"]
        env = { GREETING = "hello {{ id }}" }
    "#;
    let (rig, _) = Rig::with_executor(config).await;
    rig.ingest().await;
    let (body, trace) =
        (b"\x00\xff raw\r\n", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    let request = rig.request("/in/job/a%20$(b);'c").header("Keylane-Id", "one").body(&body[..]);
    request.header("traceparent", trace).header("content-type", "x/raw").send().await.unwrap();

    let outcome = rig.outcome("one").await;

    expect_done(&outcome);
    assert_eq!(std::fs::read(rig.path("body")).unwrap(), body);
    assert_eq!(rig.read("argument"), "a $(b);'c");
    let env = rig.read("env");
    let env: HashMap<_, _> = env.lines().filter_map(|line| line.split_once('=')).collect();
    for (name, value) in [
        ("KEYLANE_ID", "one"),
        ("KEYLANE_KEY", "a $(b);'c"),
        ("KEYLANE_ROUTE", "job"),
        ("KEYLANE_SEQ", &outcome.seq.to_string()),
        ("KEYLANE_ATTEMPT", "1"),
        ("KEYLANE_FENCE", &outcome.fence.unwrap().to_string()),
        ("KEYLANE_SLOT", "0"),
        ("KEYLANE_CONTENT_TYPE", "x/raw"),
        ("TRACEPARENT", trace),
        ("GREETING", "hello one"),
    ] {
        assert_eq!(env.get(name), Some(&value), "{name}");
    }
    assert!(env["KEYLANE_CAUSE"].ends_with("/job"));
    assert!(!env.contains_key("KEYLANE_SUBJECT") && !rig.read("env").contains("MIMALLOC"));
}

#[tokio::test]
async fn a_command_sees_only_its_own_secrets_and_they_are_masked() {
    let config = r#"
        [console]
        token = { env = "ADMIN" }
        [routes.job]
        shell = 'echo "$MINE,${ADMIN-},${THEIRS-},${SOURCE-},${KEYLANE_GROUP-},$PLAIN,$NATS_URL"'
        env = { MINE = { env = "SOURCE" } }
        [routes.other]
        shell = "true"
        env = { TOKEN = { env = "THEIRS" } }
    "#;
    let broker = keylane_tests::Broker::start().await;
    let url = broker.url().replace("nats://", "nats://user:hunter2@");
    let pipeline = keylane_tests::Pipeline::new(&url, config).await;
    pipeline.connect_with(broker.jetstream().await);
    pipeline.set_env("ADMIN", "admin-token");
    pipeline.set_env("SOURCE", "my-token");
    for (name, value) in [("THEIRS", "their-token"), ("KEYLANE_GROUP", "stale"), ("PLAIN", "kept")]
    {
        pipeline.set_env(name, value);
    }
    let (_, executor) = tokio::join!(pipeline.coordinator(), pipeline.executor("first"));

    pipeline.publish("job", "key", "one", "").await;

    let outcome = pipeline.outcome("one").await;
    assert_eq!(expect_done(&outcome).trim(), format!("[secret],,,,,kept,{}", broker.url()));
    executor.logged("action done").await;
    assert!(!executor.stderr().contains("my-token"));
}

#[tokio::test]
async fn send_inside_an_action_finds_the_same_pipeline() {
    let config = r#"
        name = "custom"
        [routes.job]
        shell = "cd / && keylane send next --id child --body hi"
        [routes.next]
        shell = 'echo "$KEYLANE_CAUSE"'
    "#;
    let rig = Rig::new(config).await;
    let mut command = rig.command(&["executor", "--nats", &rig.broker.url()]);
    rig.launch(command.env_remove("NATS_URL"));

    expect_done(&rig.outcome_of("job", "parent", "").await);

    assert!(expect_done(&rig.outcome("child").await).trim().ends_with("/job/next"));
}

#[tokio::test]
async fn the_exit_status_decides_on_another_attempt() {
    let config = r#"
        [routes.job]
        shell = 'echo "try $KEYLANE_ATTEMPT" >&2; code=$(cat); [ "$code" = kill ] && kill -9 $$; exit "$code"'
        attempts = 2
        backoff = { min = "10ms", max = "10ms" }
    "#;
    let (rig, _) = Rig::with_executor(config).await;
    let retried = rig.outcome_of("job", "retried", "3").await;
    expect_failed(&retried, 2, "exit status 3");
    assert_eq!(retried.output.unwrap().trim(), "try 2");
    expect_failed(&rig.outcome_of("job", "final", "65").await, 1, "exit status 65");
    expect_failed(&rig.outcome_of("job", "killed", "kill").await, 2, "signal 9");
}

#[tokio::test]
async fn a_command_that_cannot_start_says_why() {
    let config = r#"
        [routes.job]
        exec = ["{{ body.program }}", "{{ body.argument }}"]
        attempts = 2
        backoff = { min = "10ms", max = "10ms" }
    "#;
    let (rig, _) = Rig::with_executor(config).await;
    rig.write("plain.txt", "echo");
    rig.ingest().await;
    let long = "x".repeat(3 << 20);
    for (id, program, argument, attempts, hint) in [
        ("missing", "no-such-program", "", 2, "\"no-such-program\": not found in PATH"),
        ("relative", "./absent.sh", "", 2, "\"./absent.sh\": not found from"),
        ("mode", "./plain.txt", "", 2, "chmod +x"),
        ("long", "true", &long, 1, "stdin"),
    ] {
        rig.post("job", id, id, json!({ "program": program, "argument": argument }).to_string())
            .await;
        expect_failed(&rig.outcome(id).await, attempts, hint);
    }
    let invalid = rig.outcome_of("job", "invalid", r#"{"program":"true"}"#).await;
    assert_eq!(invalid.reason, Some(Reason::Invalid));
    assert!(invalid.detail.unwrap().contains("argument"));
}

#[tokio::test]
async fn endless_output_and_unread_input_hang_nothing() {
    let config = r#"
        [routes.job]
        shell = "head -c 100000000 /dev/zero | tr '\\0' x; echo the end >&2"
    "#;
    let (rig, _) = Rig::with_executor(config).await;
    rig.ingest().await;

    rig.post("job", "key", "one", vec![b'y'; 2 << 20]).await;

    let outcome = rig.outcome("one").await;
    let output = expect_done(&outcome);
    assert!(output.trim().ends_with("xxxthe end") && output.len() <= 2048, "{output}");
}

#[tokio::test]
async fn what_a_success_leaves_running_lives_on_and_may_write() {
    let config = r#"
        [routes.job]
        shell = "(sh hold.sh child; echo late && echo later && touch wrote) &"
        [routes.slow]
        shell = "sleep 100"
        timeout = "50ms"
        attempts = 1
    "#;
    let (rig, executor) = Rig::with_executor(config).await;

    expect_done(&rig.outcome_of("job", "one", "").await);
    let child = rig.held("child").await;
    expect_failed(&rig.outcome_of("slow", "two", "").await, 1, "timed out");
    executor.kill().await;

    assert!(child.is_alive());
    rig.let_go("child");
    eventually("the child to write", || async { rig.path("wrote").exists() }).await;
}

#[tokio::test]
async fn what_a_failure_leaves_running_ends_before_its_outcome() {
    let config = r#"
        [routes.job]
        shell = "sh hold.sh child & until [ -e child.pid ]; do sleep 0.05; done; exit 65"
    "#;
    let (rig, _) = Rig::with_executor(config).await;
    expect_failed(&rig.outcome_of("job", "one", "").await, 1, "exit status 65");
    assert!(!rig.held("child").await.is_alive());
}

#[tokio::test]
async fn a_time_out_ends_even_what_ignores_sigterm() {
    let config = r#"
        [routes.job]
        shell = "trap '' TERM; sh hold.sh child & exec sh hold.sh parent"
        timeout = "2s"
        attempts = 1
    "#;
    let (rig, _) = Rig::with_executor(config).await;

    expect_failed(&rig.outcome_of("job", "one", "").await, 1, "timed out after 2s");

    assert!(!rig.held("parent").await.is_alive() && !rig.held("child").await.is_alive());
}

#[tokio::test]
async fn cancel_sends_sigterm_first() {
    let config = r#"
        [routes.job]
        shell = "trap 'touch cleaned; exit 0' TERM; sh hold.sh child & wait"
        idempotent = false
    "#;
    let (rig, _) = Rig::with_executor(config).await;
    rig.publish("job", "key", "one", "").await;
    let child = rig.held("child").await;

    rig.run(&["cancel", "one"]).await.expect(0);

    assert_eq!(rig.outcome("one").await.reason, Some(Reason::Cancelled));
    assert!(rig.path("cleaned").exists() && !child.is_alive());
}

#[tokio::test]
async fn ctrl_c_drains_and_a_second_one_stops_the_commands() {
    let (rig, executor) =
        Rig::with_executor("[routes.job]\nshell = 'sh hold.sh $KEYLANE_ID'").await;
    rig.publish("job", "a", "finishes", "").await;
    rig.publish("job", "b", "stopped", "").await;
    let (_, stopped) = (rig.held("finishes").await, rig.held("stopped").await);

    executor.signal_group(Signal::INT);
    executor.logged("finishing running tasks").await;
    rig.let_go("finishes");
    assert_eq!(rig.outcome("finishes").await.attempts, Some(1));
    assert!(stopped.is_alive());

    executor.signal_group(Signal::INT);
    executor.exited().await.expect(0);
    assert!(!stopped.is_alive());
    rig.let_go("stopped");
    rig.executor("second").await;
    expect_done(&rig.outcome("stopped").await);
}

#[tokio::test]
async fn a_reload_interrupts_nothing_and_a_missing_secret_keeps_the_old_action() {
    let route = |name: &str, rest: &str| format!("[routes.{name}]\n{rest}\n");
    let held = route("job", "shell = 'sh hold.sh old; echo old'");
    let (rig, executor) = Rig::with_executor(&held).await;
    rig.publish("job", "key", "running", "").await;
    rig.held("old").await;

    let lacking = route("job", "shell = 'echo new'\nenv = { TOKEN = { env = 'NOT_SET' } }");
    rig.configure(&(lacking + &route("added", "shell = 'echo added'")));

    executor.mentioned("NOT_SET").await;
    let mut tries = 0..;
    // Until the coordinator has reloaded too, the new source has no route.
    let added = loop {
        let outcome = rig.outcome_of("added", &format!("try{}", tries.next().unwrap()), "").await;
        if outcome.reason != Some(Reason::Unrouted) {
            break outcome;
        }
    };
    assert_eq!(expect_done(&added).trim(), "added");
    rig.let_go("old");
    assert_eq!(rig.outcome("running").await.attempts, Some(1));
    assert_eq!(expect_done(&rig.outcome_of("job", "later", "").await).trim(), "old");
}
