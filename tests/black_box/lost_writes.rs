//! A broker that loses what it acknowledged is reported, and what comes afterwards still runs.

use std::{path::Path, process::Command};

use keylane_tests::{Broker, Pipeline, RECORDED, Services, eventually};

const STREAMS: [&str; 8] =
    ["JOURNAL", "INBOX", "CONTROL", "WORK", "HISTORY", "BODIES", "ASIDE", "SNAPSHOTS"];

async fn running(broker: &Broker) -> (Pipeline, Services) {
    let config = format!("lease = '5s'\ntakeover = '1s'\n{RECORDED}");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    let services = pipeline.start_all().await;
    run(&pipeline, "first", 3).await;
    (pipeline, services)
}

/// Sends events one by one, so that each takes sequences of its own, and sees them all run.
async fn run(pipeline: &Pipeline, tag: &str, count: usize) {
    send(pipeline, tag, count).await;
    ran(pipeline, tag, count).await;
}

async fn send(pipeline: &Pipeline, tag: &str, count: usize) {
    for n in 0..count {
        pipeline.publish("job", "web", &format!("{tag}-{n}"), "").await;
    }
}

async fn ran(pipeline: &Pipeline, tag: &str, count: usize) {
    for n in 0..count {
        pipeline.receiver().call(&format!("{tag}-{n}")).await;
    }
    eventually("the pipeline to be idle", || async {
        let status = status(pipeline).await?;
        (status["waiting"] == 0 && status["running"] == 0).then_some(())
    })
    .await;
}

async fn status(pipeline: &Pipeline) -> Option<serde_json::Value> {
    let output = pipeline.run(&["status", "--json"]).await;
    (output.code == Some(0)).then(|| output.json())
}

async fn assert_reported_and_fenced(pipeline: &Pipeline) {
    eventually("status to report lost writes", || async {
        let status = status(pipeline).await?;
        status["incidents"].as_array()?.iter().any(|it| it["kind"] == "writes_lost").then_some(())
    })
    .await;
    let fences: Vec<_> = pipeline.receiver().runs().iter().map(|run| run.fence).collect();
    assert!(fences.is_sorted_by(|a, b| a < b), "{fences:?}");
}

fn replace(target: &Path, with: &Path) {
    let _ = std::fs::remove_dir_all(target);
    assert!(Command::new("cp").arg("-R").args([with, target]).status().unwrap().success());
}

/// Puts a part of the store back as it was earlier, and sends enough to use its sequences again.
async fn roll_back(part: &str, coordinator_sees_it: bool) {
    let broker = Broker::start().await;
    let (pipeline, services) = running(&broker).await;
    let (live, backup) = (broker.store().join(part), pipeline.path("backup"));
    broker.stop().await;
    replace(&backup, &live);
    broker.up().await;
    run(&pipeline, "second", 5).await;

    if !coordinator_sees_it {
        services.coordinator.kill().await;
    }
    broker.stop().await;
    replace(&live, &backup);
    broker.up().await;
    send(&pipeline, "third", 10).await;
    if !coordinator_sees_it {
        pipeline.spawn(&["coordinator"]);
    }

    ran(&pipeline, "third", 10).await;
    assert_reported_and_fenced(&pipeline).await;
}

#[tokio::test]
async fn a_whole_store_is_restored_from_a_backup() {
    roll_back("jetstream", true).await;
}

#[tokio::test]
async fn the_inbox_loses_its_end() {
    roll_back("jetstream/$G/streams/keylane_INBOX", true).await;
}

#[tokio::test]
async fn the_inbox_loses_its_end_while_no_coordinator_runs() {
    roll_back("jetstream/$G/streams/keylane_INBOX", false).await;
}

#[tokio::test]
async fn the_journal_loses_its_end() {
    roll_back("jetstream/$G/streams/keylane_JOURNAL", true).await;
}

#[tokio::test]
async fn control_loses_its_end() {
    roll_back("jetstream/$G/streams/keylane_CONTROL", true).await;
}

#[tokio::test]
async fn a_slot_comes_free_although_control_lost_its_release() {
    let broker = Broker::start().await;
    let config = format!("lease = '5s'\ntakeover = '1s'\npools.default.slots = 1\n{RECORDED}");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    let services = pipeline.start_all().await;
    let live = broker.store().join("jetstream/$G/streams/keylane_CONTROL");
    let backup = pipeline.path("backup");
    broker.stop().await;
    replace(&backup, &live);
    broker.up().await;
    run(&pipeline, "first", 3).await;
    services.executor.stop().await;
    eventually("the coordinator to forget the executor", || async {
        status(&pipeline).await?["slots"].as_array()?.is_empty().then_some(())
    })
    .await;

    broker.stop().await;
    replace(&live, &backup);
    broker.up().await;
    pipeline.spawn(&["executor"]);
    run(&pipeline, "second", 3).await;
    assert_reported_and_fenced(&pipeline).await;
}

async fn delete(labels: &[&str]) -> (Broker, Pipeline) {
    let broker = Broker::start().await;
    let (pipeline, _) = running(&broker).await;
    for label in labels {
        pipeline.jetstream().await.delete_stream(format!("keylane_{label}")).await.unwrap();
    }
    run(&pipeline, "second", 10).await;
    (broker, pipeline)
}

#[tokio::test]
async fn every_stream_is_deleted() {
    assert_reported_and_fenced(&delete(&STREAMS).await.1).await;
}

#[tokio::test]
async fn one_stream_that_holds_state_is_deleted() {
    futures_util::future::join_all(["INBOX", "JOURNAL", "CONTROL"].map(async |label| {
        assert_reported_and_fenced(&delete(&[label]).await.1).await;
    }))
    .await;
}

#[tokio::test]
async fn work_and_history_are_deleted_and_no_promise_is_broken() {
    let (_broker, pipeline) = delete(&["WORK", "HISTORY"]).await;
    pipeline.outcome("second-9").await;
    assert_eq!(pipeline.receiver().calls().len(), 3 + 10);
}
