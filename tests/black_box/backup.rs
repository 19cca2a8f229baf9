//! Backup and restore, with the very commands that `docs/operating.md` gives.

use std::{fs, process::Command};

use keylane_tests::{Answer, Broker, Pipeline, Process, RECORDED, repository};

/// Runs the first shell block under a heading of the page.
async fn follow_the_docs(heading: &str, pipeline: &Pipeline, broker: &Broker) {
    let page = fs::read_to_string(repository().join("docs/operating.md")).unwrap();
    let (_, section) = page.split_once(&format!("# {heading}\n")).unwrap();
    let (script, _) = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-euc", script]).env("STORE", broker.store()).current_dir(pipeline.dir());
    Process::spawn(heading, &mut shell).exited().await.expect(0);
}

#[tokio::test]
async fn a_restored_pipeline_goes_on_from_its_backup() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let receiver = pipeline.receiver();
    receiver.answer(|call| Answer::status(if call.id == "dead" { 422 } else { 200 }));
    let services = pipeline.start_all().await;
    pipeline.run(&["pause", "paused"]).await.expect(0);
    pipeline.post("job", "paused", "waiting", "kept").await;
    pipeline.post("job", "web", "done", "").await;
    pipeline.post("job", "web", "dead", "kept too").await;
    pipeline.outcome("dead").await;

    services.executor.stop().await;
    services.coordinator.stop().await;
    broker.stop().await;
    follow_the_docs("Backup", &pipeline, &broker).await;
    pipeline.post("job", "web", "spooled", "").await;
    broker.up().await;
    let (coordinator, executor) = tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
    pipeline.outcome("spooled").await;
    pipeline.run(&["resume", "paused"]).await.expect(0);
    pipeline.outcome("waiting").await;

    for service in [services.ingest, executor, coordinator] {
        service.stop().await;
    }
    broker.stop().await;
    follow_the_docs("Restore", &pipeline, &broker).await;
    broker.up().await;
    let before = receiver.calls();
    receiver.answer(|_| Answer::ok());
    pipeline.start_all().await;

    let status = pipeline.json(&["status"]).await;
    assert_eq!((&status["waiting"], &status["dead"]), (&1.into(), &1.into()), "{status}");
    let again = ["send", "job", "web", "--id", "done", "--body", "", "--wait"];
    pipeline.run(&again).await.expect(0);
    pipeline.run(&["resume", "paused"]).await.expect(0);
    receiver.wait_for(2, |call| call.id == "waiting" && call.text() == "kept").await;
    pipeline.run(&["dead", "replay", "dead"]).await.expect(0);
    receiver.wait_for(2, |call| call.id == "dead" && call.text() == "kept too").await;
    // The backup knows nothing of this id, so it runs when its sender repeats it.
    pipeline.post("job", "web", "spooled", "").await;
    receiver.wait_for(2, |call| call.id == "spooled").await;

    let after = &receiver.calls()[before.len()..];
    assert_eq!(
        after.iter().map(|call| &*call.id).collect::<Vec<_>>(),
        ["waiting", "dead", "spooled"]
    );
    let highest = before.iter().map(|call| call.fence).max().unwrap();
    assert!(after.iter().all(|call| call.fence > highest), "fences grow past a restore");
}
