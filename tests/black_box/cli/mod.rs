//! The commands, and what all services' processes share: reloads, logs and the admin port.

mod audit;
mod config;
mod controls;
mod dev;
mod groups;
mod history;
mod process;
mod replay;
mod reports;
mod selection;
mod send;
mod stalled_logs;
mod templates;

use keylane_tests::{Broker, Pipeline};

/// A broker, a coordinator and an executor: all that events sent over NATS need.
async fn running(config: &str) -> (Broker, Pipeline) {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), config).await;
    tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
    (broker, pipeline)
}
