//! Logs beside services of the release, which has none.

use keylane_tests::{Broker, Pipeline, released};

#[tokio::test]
async fn logs_begin_once_both_the_coordinator_and_the_executor_are_new() {
    let Some(released) = released() else { return };
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), "routes.job.exec = ['echo', 'said']").await;
    let start_old =
        |service| pipeline.launch(&mut pipeline.command_of(&released.join("keylane"), &[service]));
    let run = async |id| {
        pipeline.publish("job", "web", id, "").await;
        assert_eq!(pipeline.outcome(id).await.output.as_deref(), Some("said\n"));
    };
    let (old_coordinator, executor) = (start_old("coordinator"), pipeline.executor("new").await);

    run("early").await;
    executor.mentioned("keylane_LOGS is missing").await;
    pipeline.run(&["logs", "early"]).await.expect(1).says("no logs are kept");
    old_coordinator.stop().await;
    pipeline.coordinator().await;
    executor.logged("logs are stored again").await;
    assert_eq!(pipeline.run(&["logs", "early"]).await.expect(0).stdout, "said\n");

    executor.stop().await;
    start_old("executor");
    run("late").await;
    pipeline.run(&["logs", "late"]).await.expect(0).says("has no log");
}
