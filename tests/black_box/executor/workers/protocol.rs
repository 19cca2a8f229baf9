//! What a worker is told, and what its answers mean.

use base64::{Engine, engine::general_purpose::STANDARD};
use keylane_tests::eventually;
use serde_json::json;

use super::{WorkerRig, done_by};
use crate::executor::{expect_done, expect_failed};

#[tokio::test]
async fn one_process_gets_task_after_task_with_all_that_an_action_gets() {
    let config = r#"
        [routes.job]
        worker = [$WORKER]
        tenant = "acme"
        [routes.parts]
        worker = [$WORKER]
        split = "body"
        batch = { size = 2, wait = "1m" }
    "#;
    let Some(rig) = WorkerRig::new(config).await else { return };
    rig.ingest().await;
    let request = rig.request("/in/job/a%20%22b%E2%80%A8?page=2").header("Keylane-Id", "one");
    let body = "{\n  \"big\": 12345678901234567890123\n}\n";
    request.header("X-Tag", "a").header("X-Tag", "b").body(body).send().await.unwrap();

    let outcome = rig.outcome("one").await;

    let line = rig.line("one");
    for (name, value) in [
        ("id", json!("one")),
        ("key", json!("a \"b\u{2028}")),
        ("route", json!("job")),
        ("source", json!("job")),
        ("tenant", json!("acme")),
        ("seq", json!(outcome.seq)),
        ("attempt", json!(1)),
        ("fence", json!(outcome.fence)),
        ("slot", json!(0)),
        ("query", json!({ "page": "2" })),
    ] {
        assert_eq!(line[name], value, "{name} in {line}");
    }
    assert_eq!(line["headers"]["x-tag"], "a");
    assert_eq!(line["idempotency_key"].as_str().unwrap().len(), 32);
    assert!(line["cause"].as_str().unwrap().ends_with("/job"));
    let text = rig.read("one.json");
    assert!(text.contains("12345678901234567890123") && text.is_ascii(), "{text}");

    let (text, bytes) = ("é\"\n".repeat(1 << 20), [0xff, 0, b'\n'].repeat(1 << 20));
    rig.post("job", "text", "text", text.clone()).await;
    assert_eq!(done_by(&rig.outcome("text").await).0, done_by(&outcome).0);
    rig.post("job", "bytes", "bytes", bytes.clone()).await;
    assert_eq!(done_by(&rig.outcome("bytes").await).0, done_by(&outcome).0);
    assert!(rig.line("text")["body"] == text);
    assert!(rig.line("bytes")["body_base64"] == STANDARD.encode(bytes));

    rig.publish("parts", "parts", "parts", "[{\"a\":\n1}, \"b\"]").await;
    expect_done(&rig.outcome("parts#0").await);
    assert_eq!(rig.line("parts#0")["body"], json!([{ "a": 1 }, "b"]));
}

#[tokio::test]
async fn a_worker_starts_in_its_dir() {
    let config = "[routes.job]\nworker = [$WORKER]\ndir = 'team'";
    let Some(rig) = WorkerRig::new(config).await else { return };
    rig.write("team/worker.py", include_str!("worker.py"));

    expect_done(&rig.outcome_after("one", &["keep"]).await);
    assert_eq!(rig.line("team/one")["id"], "one");
}

#[tokio::test]
async fn an_answer_decides_on_another_attempt_and_costs_no_process() {
    let config = r#"
        [routes.job]
        worker = [$WORKER]
        env = { TOKEN = { file = "keylane.toml" } }
        attempts = 2
        backoff = { min = "10ms", max = "10ms" }
    "#;
    let Some(rig) = WorkerRig::new(config).await else { return };
    let failing = |answer| json!({ "answer": answer }).to_string();

    let retried = rig.outcome_of("job", "retried", failing(json!({ "error": "later" }))).await;
    expect_failed(&retried, 2, "later");
    assert_eq!(rig.line("retried")["previous"], "failed");
    let never = failing(json!({ "error": "never", "retry": false }));
    expect_failed(&rig.outcome_of("job", "final", never).await, 1, "never");
    let slow = failing(json!({ "error": "busy", "retry_after": "1h" }));
    rig.publish("job", "slow", "slow", slow).await;
    assert!(rig.obstacle("slow", "backoff").await.contains("busy"));

    assert_eq!((rig.noted("start slow"), rig.noted("up")), (1, 1));
}

#[tokio::test]
async fn whatever_it_prints_is_its_log_and_holds_no_secret() {
    let config = "[routes.job]\nworker = [$WORKER]\nattempts = 1\n";
    let Some(rig) = WorkerRig::new(config).await else { return };
    rig.write("token", "s3cr3t-t0ken");
    rig.reload(&format!("{config}env.TOKEN.file = 'token'\nenv.VERSION = 'new'"));
    rig.executor.logged("config reloaded").await;

    expect_failed(&rig.outcome_after("told", &["secret"]).await, 1, "refused [secret]");
    let crashed = rig.outcome_after("crashed", &["secret", "crash"]).await;
    assert!(crashed.output.unwrap().contains("the token is [secret]"));
    expect_done(&rig.outcome_after("noisy", &["chatter"]).await);

    let said = rig.executor.logged("worker says").await;
    assert_eq!((&*said.field("line"), &*said.field("route")), ("the token is [secret]", "job"));
    assert!(!rig.executor.stderr().contains("s3cr3t"));
}

#[tokio::test]
async fn a_full_worker_leaves_the_executor_s_room_to_other_routes() {
    let config = r#"
        [routes.job]
        worker = { exec = [$WORKER, "concurrent"], processes = 2, tasks = 2 }
        [routes.other]
        exec = ["true"]
    "#;
    let Some(rig) = WorkerRig::new(config).await else { return };
    let ids = Vec::from_iter((0..40).map(|number| format!("e{number}")));
    for id in &ids {
        rig.tell(id, &["hold"]).await;
    }
    let mut pids = Vec::new();
    for id in &ids[..4] {
        pids.push(rig.held(id).await.0);
    }

    expect_done(&rig.outcome_of("other", "other", "").await);

    assert!(rig.obstacle("e4", "no_room").await.contains("raise `processes` or `tasks`"));
    pids.sort();
    assert!(pids[0] == pids[1] && pids[1] != pids[2] && pids[2] == pids[3], "{pids:?}");
    ids.iter().for_each(|id| rig.let_go(id));
    rig.wait_for_outcomes(41, |outcome| outcome.attempts == Some(1)).await;
    assert_eq!(rig.noted("up"), 2);
    let living = || rig.executor.metric("keylane_worker_processes", &[("route", "job")]);
    eventually("the metric", || async { living().await == Some(2.0) }).await;
}
