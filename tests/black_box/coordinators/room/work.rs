//! WORK, in which an executor leaves a task until it has ended.

use keylane_tests::{Broker, Pipeline, Process, RECORDED, Reason, eventually};

use super::{MIB, events};

const TASKS: usize = 130;

/// Sends tasks that take twice what WORK holds to the default pool's executor, after `prepare`.
async fn flood(
    broker: &Broker,
    lease: &str,
    prepare: impl FnOnce(&Pipeline, &Process),
) -> Pipeline {
    let other = "[routes.other]\npool = 'other'\nhttp.url = '$RECEIVER/other'";
    let pipeline =
        Pipeline::new(&broker.url(), &format!("lease = '{lease}'{RECORDED}{other}")).await;
    let executor = pipeline.spawn(&["executor", "--concurrency", "200"]);
    executor.slot().await;
    pipeline.set_cap("WORK", 4 * MIB).await;
    pipeline.spawn(&["executor", "--pool", "other", "--name", "other"]).slot().await;
    pipeline.coordinator().await;
    prepare(&pipeline, &executor);
    pipeline.publish_all("job", events("key#", TASKS), vec![b'x'; 60_000]).await;
    eventually("all to be dispatched", || async {
        pipeline.json(&["status"]).await["running"] == TASKS
    })
    .await;
    pipeline
}

async fn another_pool_runs(pipeline: &Pipeline) {
    pipeline.publish("other", "web", "beside", vec![b'x'; 60_000]).await;
    assert_eq!(pipeline.outcome("beside").await.reason, None);
}

#[tokio::test]
async fn running_tasks_that_outweigh_work_block_no_pool_and_no_cancel() {
    let (broker, mut gate) = (Broker::start().await, None);
    let pipeline = flood(&broker, "8s", |pipeline, _| {
        gate = Some(pipeline.receiver().hold(|call| call.route == "job"));
    })
    .await;
    pipeline.receiver().wait_for(TASKS, |call| call.route == "job").await;

    another_pool_runs(&pipeline).await;
    pipeline.run(&["cancel", "event-0"]).await.expect(0);
    assert_eq!(pipeline.outcome("event-0").await.reason, Some(Reason::Cancelled));
    gate.unwrap().open();
    pipeline.wait_for_outcomes(TASKS, |outcome| outcome.reason.is_none()).await;
    assert_eq!(pipeline.receiver().calls().len(), TASKS + 1);
    pipeline.emptied("WORK").await;
}

#[tokio::test]
async fn an_executor_that_takes_nothing_does_not_fill_work() {
    let (broker, mut frozen) = (Broker::start().await, None);
    let pipeline = flood(&broker, "1h", |_, executor| {
        executor.freeze();
        frozen = Some(executor.clone());
    })
    .await;
    eventually("WORK to be half full", || async {
        pipeline.stream_state("WORK").await.bytes > 2 * MIB
    })
    .await;

    another_pool_runs(&pipeline).await;
    assert!(pipeline.stream_state("WORK").await.bytes < 7 * MIB / 2);
    frozen.unwrap().thaw();
    pipeline.check_all_done().await;
}
