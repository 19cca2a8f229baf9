//! BODIES, ASIDE and the cap on waiting events: whatever fills them can be emptied again (P8).

mod spooled_bodies;

use keylane_tests::{Broker, Pipeline, Services};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

async fn set_cap(pipeline: &Pipeline, label: &str, bytes: usize) {
    let mut config = pipeline.stream(label).await.cached_info().config.clone();
    config.max_bytes = bytes as i64;
    pipeline.jetstream().await.update_stream(config).await.unwrap();
}

/// A running pipeline in which one stream has this cap.
async fn capped(config: &str, label: &str, bytes: usize) -> (Broker, Pipeline, Services) {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), config).await;
    let services = pipeline.start_all().await;
    set_cap(&pipeline, label, bytes).await;
    (broker, pipeline, services)
}
