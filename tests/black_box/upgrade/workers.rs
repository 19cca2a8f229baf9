//! Workers beside an executor of the release, which has none.

use keylane_tests::{Broker, Pipeline, RECORDED, released};

#[tokio::test]
async fn a_released_executor_gets_no_route_that_has_a_worker() {
    let Some(released) = released() else { return };
    let broker = Broker::start().await;
    // A task's line is also an answer that says it is done.
    let config = format!("{RECORDED}[routes.moved]\nworker = ['sh', '-c', 'cat <&3 >&4']");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    let old_config = format!("{RECORDED}[routes.moved]\nexec = ['true']");
    pipeline.write("old.toml", old_config.replace("$RECEIVER", &pipeline.receiver().url()));
    pipeline.coordinator().await;
    let args = ["executor", "--name", "old", "--config", "old.toml"];
    let old = pipeline.launch(&mut pipeline.command_of(&released.join("keylane"), &args));
    let old_slot = old.slot().await;

    pipeline.publish("moved", "moved", "moved", "").await;
    pipeline.publish("job", "plain", "plain", "").await;

    assert_eq!(pipeline.outcome("plain").await.slot, Some(old_slot));
    pipeline.run(&["why", "moved"]).await.says("too old for the route moved");
    let new_slot = pipeline.executor("new").await.slot().await;
    let moved = pipeline.outcome("moved").await;
    assert_eq!((moved.reason, moved.slot), (None, Some(new_slot)));
}
