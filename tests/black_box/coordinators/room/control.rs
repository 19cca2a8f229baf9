//! CONTROL, which lease renewals fill while no coordinator trims it.

use keylane_tests::{Broker, Pipeline, Process, RECORDED, eventually, released};

use super::KIB;

/// A config whose routes' names take 30 KB.
fn many_routes() -> String {
    let routes = (0..500).map(|n| format!("[routes.{n:r>60}]\nexec = ['true']\n"));
    format!("lease = '3s'\n{RECORDED}{}", String::from_iter(routes))
}

async fn last_renewal(pipeline: &Pipeline) -> Vec<u8> {
    let control = pipeline.stream("CONTROL").await;
    let last = control.get_last_raw_message_by_subject("keylane.control.lease.default.0").await;
    last.unwrap().payload.into()
}

/// The executor renews until CONTROL is full, and only then does a coordinator start.
async fn recovers_from_renewals(pipeline: &Pipeline, executor: Process, cap: u64) {
    executor.slot().await;
    pipeline.set_cap("CONTROL", cap).await;
    executor.mentioned("lease lost").await;
    pipeline.publish("job", "web", "before", "").await;

    pipeline.coordinator().await;
    pipeline.check_all_done().await;
    pipeline.run(&["pause", "web"]).await.expect(0);
    pipeline.publish("job", "web", "after", "").await;
    pipeline.run(&["resume", "web"]).await.expect(0);
    pipeline.check_all_done().await;

    executor.kill().await;
    eventually("the lease to be revoked", || async {
        pipeline.json(&["status"]).await["slots"] == serde_json::json!([])
    })
    .await;
}

#[tokio::test]
async fn a_coordinator_leads_and_trims_although_renewals_have_filled_control() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &format!("lease = '2s'\n{RECORDED}")).await;
    let executor = pipeline.spawn(&["executor"]);
    recovers_from_renewals(&pipeline, executor, KIB + 512).await;
}

#[tokio::test]
async fn a_few_long_renewals_of_a_released_executor_do_not_keep_control_full() {
    let Some(released) = released() else { return };
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &many_routes()).await;
    let executor =
        pipeline.launch(&mut pipeline.command_of(&released.join("keylane"), &["executor"]));
    recovers_from_renewals(&pipeline, executor, 200 * KIB).await;
}

#[tokio::test]
async fn renewals_list_the_routes_only_when_those_change() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &many_routes()).await;
    let short = || async { last_renewal(&pipeline).await.len() < 100 };
    pipeline.executor("first").await;
    eventually("a short renewal with no coordinator", short).await;

    let coordinator = pipeline.coordinator().await;
    pipeline.configure(&(many_routes() + "[routes.added]\nhttp.url = '$RECEIVER/added'"));
    coordinator.logged_times("rules in force", 2).await;
    pipeline.publish("added", "web", "new-route", "").await;
    pipeline.check_all_done().await;
    eventually("a short renewal again", short).await;

    coordinator.stop().await;
    pipeline.coordinator().await;
    pipeline.publish("added", "web", "new-leader", "").await;
    pipeline.check_all_done().await;
}
