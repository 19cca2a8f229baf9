//! Bridges: sources that the ingest feeds itself, from subjects, streams, buckets and schedules.
//!
//! One ingest at a time holds each bridge, under a [`lease`] that also carries its cursor. It
//! reads only while its source has a route, which [`routes`] finds out.

mod consumer;
mod context;
mod cron;
mod gate;
mod lease;
mod removal;
mod routes;
mod runner;
mod stream;
mod subject;

use std::collections::BTreeMap;

use context::BridgeContext;
pub(crate) use cron::schedules;
use futures_util::future::join_all;
use gate::RouteGate;
use keylane_config::Bridge;
use keylane_model::Text;
use keylane_service::{broker::Broker, service::Service};
pub use removal::remove_bridge_consumers;
use routes::Routed;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use crate::store::Store;

struct RunningBridge {
    bridge: Bridge,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

/// Runs the config's bridges until the service drains. A reload touches only those that changed.
pub(crate) async fn run(service: &Service, broker: &Broker, store: &Store) {
    let routed = watch::Sender::new(Routed::new());
    tokio::select! {
        biased;
        () = routes::follow(service, broker, &routed) => {}
        () = follow_config(service, broker, store, routed.subscribe()) => {}
    }
}

async fn follow_config(
    service: &Service,
    broker: &Broker,
    store: &Store,
    routed: watch::Receiver<Routed>,
) {
    let mut config = service.config.clone();
    let mut running = BTreeMap::<Text, RunningBridge>::new();
    loop {
        let current = config.borrow_and_update().clone();
        let wanted = |source: &Text| current.sources.get(source)?.bridge.as_ref();
        let outdated = running.extract_if(.., |source, old| wanted(source) != Some(&old.bridge));
        let outdated = outdated.map(|(_, old)| old).collect();
        stop(outdated).await;
        for source in current.sources.keys() {
            let Some(bridge) = wanted(source) else { continue };
            running.entry(source.clone()).or_insert_with(|| {
                let stop = service.drain.child_token();
                let context = BridgeContext {
                    source: source.clone(),
                    service: service.clone(),
                    broker: broker.clone(),
                    store: store.clone(),
                    cursor: watch::Sender::new(None),
                    gate: RouteGate {
                        source: source.clone(),
                        routed: routed.clone(),
                        open_by_default: matches!(bridge, Bridge::Subject(_) | Bridge::Cron { .. }),
                    },
                    stop: stop.clone(),
                };
                let span = tracing::warn_span!("bridge", source = &**source);
                let task = tokio::spawn(context.hold_when_free(bridge.clone()).instrument(span));
                RunningBridge { bridge: bridge.clone(), stop, task: AbortOnDropHandle::new(task) }
            });
        }
        tokio::select! {
            Ok(()) = config.changed() => {}
            () = service.drain.cancelled() => return stop(running.into_values().collect()).await,
        }
    }
}

async fn stop(bridges: Vec<RunningBridge>) {
    bridges.iter().for_each(|bridge| bridge.stop.cancel());
    join_all(bridges.into_iter().map(|bridge| bridge.task)).await;
}
