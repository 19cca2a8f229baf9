//! A small pipeline that was stopped in good order, with something in each of its streams.

use std::path::Path;

use keylane_tests::{Answer, Broker, OutcomeKind, Pipeline, Reason, eventually};

use super::archive;

const CONFIG: &str = r#"
dedupe_window = "3650d"
history = "3650d"

[routes.job]
http = { url = "$RECEIVER/job" }
backoff = { min = "3650d", max = "3650d" }
version = "body.n"

[routes.pay]
http = { url = "$RECEIVER/pay" }
idempotent = false

[groups.db]
max = 3
count = 3
version = "v1"
hosts = ["a", "b", "c"]
start = { http = { url = "$RECEIVER/start" } }
stop = { http = { url = "$RECEIVER/stop" } }
"#;
const BODY: &str = r#"{"n":5}"#;

fn large_body() -> String {
    format!(r#"{{"n":5,"text":"{}"}}"#, "x".repeat(300_000))
}

/// Leaves events in every state and in every stream, and returns them as an archive.
async fn store(archive: &Path) {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &format!("lease = '4s'\n{CONFIG}")).await;
    let receiver = pipeline.receiver();
    let status = async |field: &str| pipeline.json(&["status"]).await[field].as_u64().unwrap();
    receiver.answer(|call| match &*call.id {
        "retrying" => Answer::status(500),
        "dead" => Answer::status(400),
        _ => Answer::ok(),
    });
    let _never = receiver.hold(|call| {
        let member = (call.header("keylane-index"), call.header("keylane-version"));
        call.id == "held" || member == (Some("1"), Some("v2"))
    });
    let reported = receiver.hold(|call| call.id == "reported");
    let services = pipeline.start_all().await;
    pipeline.run(&["group", "wait", "db"]).await.expect(0);
    pipeline.post("pay", "account", "held", BODY).await;
    receiver.call("held").await;
    services.executor.kill().await;
    eventually("the key to be held", || async { status("held").await == 1 }).await;

    let executor = pipeline.executor("second").await;
    pipeline.post("job", "account", "waiting", BODY).await;
    for id in ["done", "retrying", "dead", "reported"] {
        pipeline.post("job", id, id, BODY).await;
        receiver.call(id).await;
    }
    pipeline.run(&["group", "deploy", "db", "v2"]).await.expect(0);
    receiver.wait_for(2, |call| call.header("keylane-version") == Some("v2")).await;
    pipeline.outcome("dead").await;

    // Long duplicates fill the journal until a snapshot is due, and compress to nothing.
    let long = "d".repeat(1000);
    let snapshots = pipeline.stream("JOURNAL").await;
    while snapshots.get_last_raw_message_by_subject("keylane.journal.snapshot").await.is_err() {
        pipeline.publish_all("job", (0..500).map(|_| (long.clone(), long.clone())), BODY).await;
        pipeline.emptied("INBOX").await;
    }
    pipeline.post("job", "account", "after-snapshot", BODY).await;
    eventually("it to be admitted", || async { status("waiting").await == 4 }).await;

    services.coordinator.stop().await;
    let results = pipeline.stream("CONTROL").await;
    let last_result = async || {
        results
            .get_last_raw_message_by_subject("keylane.control.results")
            .await
            .map(|it| it.sequence)
            .ok()
    };
    let before = last_result().await;
    reported.open();
    eventually("an unread result", || async { last_result().await > before }).await;
    executor.kill().await;
    pipeline.publish("job", "account", "published", BODY).await;
    pipeline.post("job", "account", "large", large_body()).await;
    broker.stop().await;
    pipeline.post("job", "account", "spooled", BODY).await;
    services.ingest.stop().await;

    archive::pack(archive, &broker, &pipeline, &[]);
}

async fn finish(archive: &Path) {
    let broker = Broker::down();
    let pipeline = Pipeline::new(&broker.url(), CONFIG).await;
    archive::unpack(archive, &broker, &pipeline);
    broker.up().await;
    let services = pipeline.start_all().await;

    for control in [
        &["unlock", "account", "--as", "done"][..],
        &["retry", "retrying"],
        &["dead", "replay", "dead"],
    ] {
        pipeline.run(control).await.expect(0);
    }
    pipeline.run(&["group", "wait", "db"]).await.expect(0);
    pipeline.outcome("spooled").await;
    pipeline.post("job", "done", "done", BODY).await;
    pipeline.post("job", "done", "older", r#"{"n":4}"#).await;
    assert_eq!(pipeline.outcome("older").await.reason, Some(Reason::Stale));
    for id in ["held", "retrying", "dead", "reported"] {
        pipeline.wait_for_outcomes(1, |it| &*it.id == id && it.outcome == OutcomeKind::Done).await;
    }

    let receiver = pipeline.receiver();
    let ids = |key: &str| {
        Vec::from_iter(
            receiver.calls_where(|call| call.key == key).into_iter().map(|call| call.id.clone()),
        )
    };
    assert_eq!(ids("account"), ["waiting", "after-snapshot", "published", "large", "spooled"]);
    assert_eq!((ids("retrying").len(), ids("dead").len()), (1, 1));
    assert_eq!((ids("done").len(), ids("reported").len()), (0, 0));
    assert_eq!((ids("db/0").len(), ids("db/1").len(), ids("db/2").len()), (0, 1, 2));
    assert_eq!(receiver.call("waiting").await.text(), BODY);
    assert_eq!(receiver.call("large").await.text(), large_body());
    assert!(receiver.call("retrying").await.attempt > 1);
    assert_eq!(
        services.coordinator.logs("snapshot").len()
            + services.coordinator.logs("lost writes").len(),
        0
    );
}

#[tokio::test]
async fn format_1_opens_and_finishes() {
    finish(&archive::fixture("1")).await;
}

#[tokio::test]
async fn what_this_build_stores_opens_and_finishes() {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("pipeline.tar.gz");
    store(&archive).await;
    finish(&archive).await;
}
