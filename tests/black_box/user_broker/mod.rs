//! The broker that users already have, with its own credentials, rules, limits and streams.

mod credentials;
mod limits;
pub(crate) mod permissions;
mod quotas;
mod sharing;
mod tls;
mod topology;

use async_nats::jetstream::stream;
use futures_util::TryStreamExt;
use keylane_tests::{Broker, Pipeline, RECORDED, Services};

/// A pipeline that knows its broker from this `[nats]` table alone.
async fn pipeline_with(nats: &str) -> Pipeline {
    Pipeline::without_broker(&format!("{RECORDED}\n[nats]\n{nats}")).await
}

/// Starts the services and sends events through every stream, needing no connection of its own.
async fn works(pipeline: &Pipeline) -> Services {
    let services = pipeline.start_all().await;
    let large = vec![b'x'; 2 << 20];
    let answer =
        pipeline.request("/in/job/web?wait=100s").body(large.clone()).send().await.unwrap();
    assert_eq!(answer.status(), 200);
    pipeline.run(&["send", "job", "web", "--body", "small", "--wait"]).await.expect(0);
    let bodies: Vec<_> = pipeline.receiver().calls().into_iter().map(|call| call.body).collect();
    assert!(bodies == [&large[..], b"small"]);
    services
}

/// A coordinator that starts after another was killed takes over, and runs an event.
async fn works_after_a_restart(pipeline: &Pipeline, services: Services) {
    services.coordinator.kill().await;
    pipeline.coordinator().await.logged("active").await;
    pipeline.run(&["send", "job", "web", "--body", "later", "--wait"]).await.expect(0);
}

/// Every service gives up, and says each of these things.
async fn refused(pipeline: &Pipeline, texts: &[&str]) {
    for service in ["ingest", "executor", "coordinator"] {
        let output = pipeline.run(&[service]).await.expect(1);
        texts.iter().fold(output, |output, text| output.says(text));
    }
}

async fn stream_names(broker: &Broker) -> Vec<String> {
    let mut names: Vec<_> = broker.jetstream().await.stream_names().try_collect().await.unwrap();
    names.sort();
    names
}

async fn tune(pipeline: &Pipeline, label: &str, change: impl FnOnce(&mut stream::Config)) {
    let mut config = settings(pipeline, label).await;
    change(&mut config);
    pipeline.jetstream().await.update_stream(config).await.unwrap();
}

async fn settings(pipeline: &Pipeline, label: &str) -> stream::Config {
    pipeline.stream(label).await.cached_info().config.clone()
}
