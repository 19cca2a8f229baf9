//! Sources that the ingest feeds itself.

mod cron;
mod kv;
mod routes;
mod stream;
mod subject;

use keylane_tests::{Broker, Pipeline, Process, RECORDED};

fn config(bridge: &str) -> String {
    format!("takeover = \"1s\"\n[sources.job]\n{bridge}\n{RECORDED}")
}

/// A pipeline whose source `job` is the bridge, with no ingest yet.
async fn pipeline_with(broker: &Broker, bridge: &str) -> Pipeline {
    let pipeline = Pipeline::new(&broker.url(), &config(bridge)).await;
    tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
    pipeline
}

/// Starts an ingest, and waits until it holds the bridge.
async fn holder(pipeline: &Pipeline) -> Process {
    let ingest = pipeline.ingest().await;
    ingest.logged("holding bridge").await;
    ingest
}

/// Starts a further ingest, and waits until it wants the bridge.
async fn rival(pipeline: &Pipeline) -> Process {
    let ingest = pipeline.spawn(&["ingest", "--data", "rival"]);
    keylane_tests::eventually("its bridge", || ingest.metric("keylane_bridge_held", &[])).await;
    ingest
}

/// The body of every call, once one of them is `last`.
async fn bodies_up_to(pipeline: &Pipeline, last: &str) -> Vec<String> {
    pipeline.receiver().wait_for(1, |call| call.text() == last).await;
    pipeline.receiver().calls().iter().map(|call| call.text().into()).collect()
}
