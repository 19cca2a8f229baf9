//! What stands still shows in `status` and in a metric, and its cure works.

use keylane_tests::{Broker, Pipeline, Process, RECORDED, eventually};
use serde_json::Value;

use super::{KIB, MIB, events, fill};

/// Waits until `status` and the process's metric both show this stall, and returns it.
async fn stalled(pipeline: &Pipeline, process: &Process, kind: &str, reason: &str) -> Value {
    let stall = eventually(&format!("a stall of {kind} for {reason}"), || async {
        let stalls = pipeline.json(&["status"]).await["stalls"].clone();
        let mut all = stalls.as_array().expect("a list of stalls").iter();
        all.find(|it| it["kind"] == kind && it["reason"] == reason).cloned().ok_or(stalls.clone())
    })
    .await;
    let labels = [("kind", kind), ("reason", reason)];
    assert_eq!(process.metric("keylane_stalled", &labels).await, Some(1.0));
    pipeline.run(&["status"]).await.says(stall["cure"].as_str().unwrap());
    stall
}

async fn recovers(pipeline: &Pipeline, process: &Process, stall: &Value) {
    pipeline.check_all_done().await;
    let labels = ["kind", "reason"].map(|name| (name, stall[name].as_str().unwrap()));
    eventually("the stall to end", || async {
        pipeline.json(&["status"]).await["stalls"] == serde_json::json!([])
            && process.metric("keylane_stalled", &labels).await == Some(0.0)
    })
    .await;
}

#[tokio::test]
async fn a_leader_that_cannot_commit_says_why_and_is_not_ready() {
    let broker = Broker::start().await;
    // With no heartbeat and no executor, nothing is written while the caps are edited.
    let pipeline = Pipeline::new(&broker.url(), &format!("takeover = '1h'\n{RECORDED}")).await;
    let coordinator = pipeline.coordinator().await;
    pipeline.run(&["pause", "other"]).await.expect(0);
    coordinator.freeze();
    fill(&pipeline, "JOURNAL").await;
    pipeline.set_cap("SNAPSHOTS", 100).await;
    coordinator.thaw();
    pipeline.publish("job", "web", "waits", "").await;

    let stall = stalled(&pipeline, &coordinator, "commit", "snapshots_full").await;
    let (status, why) = coordinator.admin("/readyz").await;
    assert!(status == 503 && why.contains("keylane_SNAPSHOTS"), "{status} {why}");

    pipeline.set_cap(stall["stream"].as_str().unwrap(), 8 * MIB).await;
    pipeline.set_cap("JOURNAL", 8 * MIB).await;
    pipeline.executor("first").await;
    recovers(&pipeline, &coordinator, &stall).await;
    coordinator.ready().await;
}

#[tokio::test]
async fn an_intake_that_is_stopped_says_why_and_a_larger_cap_needs_no_restart() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    pipeline.executor("first").await.stop().await;
    pipeline.set_cap("SNAPSHOTS", 200 * KIB).await;
    let coordinator = pipeline.coordinator().await;
    pipeline.publish_all("job", events("key#", 600), "").await;

    let stall = stalled(&pipeline, &coordinator, "intake", "too_many_waiting").await;
    assert_eq!(coordinator.admin("/readyz").await.0, 200);

    pipeline.set_cap("SNAPSHOTS", 8 * MIB).await;
    eventually("all to be admitted", || async {
        pipeline.json(&["status"]).await["waiting"] == 600
    })
    .await;
    pipeline.executor("first").await;
    recovers(&pipeline, &coordinator, &stall).await;
}

#[tokio::test]
async fn a_task_that_work_cannot_hold_says_why() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let coordinator = pipeline.start_all().await.coordinator;
    pipeline.set_cap("WORK", KIB).await;
    pipeline.post("job", "web", "large", vec![b'x'; 2000]).await;

    let stall = stalled(&pipeline, &coordinator, "dispatch", "work_full").await;

    pipeline.set_cap(stall["stream"].as_str().unwrap(), MIB).await;
    recovers(&pipeline, &coordinator, &stall).await;
}

#[tokio::test]
async fn a_spool_that_does_not_drain_says_why() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let ingest = pipeline.start_all().await.ingest;
    pipeline.set_cap("INBOX", KIB).await;
    pipeline.post("job", "web", "spooled", vec![b'x'; 2000]).await;

    let stall = stalled(&pipeline, &ingest, "spool", "inbox_full").await;

    pipeline.set_cap(stall["stream"].as_str().unwrap(), MIB).await;
    recovers(&pipeline, &ingest, &stall).await;
}
