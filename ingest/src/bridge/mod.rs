//! Bridges: sources that the ingest feeds itself, from subjects, streams, buckets and schedules.
//!
//! One ingest at a time holds each bridge, under a [`lease`] that also carries its cursor.

mod consumer;
mod cron;
mod lease;
mod removal;
mod stream;
mod subject;

use std::{collections::BTreeMap, pin::pin, time::Duration};

use futures_util::future::join_all;
use keylane_config::Bridge;
use keylane_model::{Event, Text};
use keylane_service::{
    broker::{Broker, BrokerError, Retry},
    service::Service,
};
use lease::{Cursor, Lease};
pub use removal::remove_bridge_consumers;
use stream::Upstream;
use tokio::{sync::watch, time::timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use crate::{metrics, store::Store};

/// For a bridge to finish storing what it has read, and then again to release its lease.
const GRACE: Duration = Duration::from_secs(2);

/// What a bridge works with while it is held.
struct Holding {
    source: Text,
    service: Service,
    broker: Broker,
    store: Store,
    /// The lease records it soon after each change.
    cursor: watch::Sender<Option<Cursor>>,
    stop: CancellationToken,
}

struct Running {
    bridge: Bridge,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

/// Runs the config's bridges until the service drains. A reload touches only those that changed.
pub(crate) async fn run(service: &Service, broker: &Broker, store: &Store) {
    let mut config = service.config.clone();
    let mut running = BTreeMap::<Text, Running>::new();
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
                let holding = Holding {
                    source: source.clone(),
                    service: service.clone(),
                    broker: broker.clone(),
                    store: store.clone(),
                    cursor: watch::Sender::new(None),
                    stop: stop.clone(),
                };
                let span = tracing::warn_span!("bridge", source = &**source);
                let task = tokio::spawn(holding.contend(bridge.clone()).instrument(span));
                Running { bridge: bridge.clone(), stop, task: AbortOnDropHandle::new(task) }
            });
        }
        tokio::select! {
            Ok(()) = config.changed() => {}
            () = service.drain.cancelled() => return stop(running.into_values().collect()).await,
        }
    }
}

async fn stop(bridges: Vec<Running>) {
    bridges.iter().for_each(|bridge| bridge.stop.cancel());
    join_all(bridges.into_iter().map(|bridge| bridge.task)).await;
}

impl Holding {
    /// Takes the bridge whenever it is free, until it is stopped.
    async fn contend(self, bridge: Bridge) {
        let source = &*self.source;
        let mut lease = Lease::new(&self.broker, source, self.service.config().takeover);
        metrics::bridge_held(source, false);
        metrics::bridge_missed(source).increment(0);
        metrics::bridge_errors(source).increment(0);
        while let Some(cursor) = self.stop.run_until_cancelled(lease.acquire()).await {
            self.cursor.send_replace(cursor);
            metrics::bridge_held(source, true);
            let mut work = pin!(self.work(&bridge));
            let stopped = tokio::select! {
                () = lease.keep(self.cursor.subscribe()) => false,
                () = &mut work => true,
                () = async { self.stop.cancelled().await; tokio::time::sleep(GRACE).await } => true,
            };
            metrics::bridge_held(source, false);
            if stopped {
                let cursor = self.cursor.borrow().clone();
                drop(timeout(GRACE, lease.release(cursor)).await);
                return tracing::info!(source, "bridge released");
            }
            tracing::warn!(source, "bridge lost to another ingest");
        }
    }

    /// Returns only once stopped.
    async fn work(&self, bridge: &Bridge) {
        let mut retry = Retry::new("the bridge is interrupted");
        let (mut link, mut announced) = (None, false);
        while !self.stop.is_cancelled() {
            let mut started = false;
            let ready = || {
                started = true;
                if !std::mem::replace(&mut announced, true) {
                    tracing::info!(source = &*self.source, "holding bridge");
                }
            };
            let Err(error) = self.attempt(bridge, &mut link, ready).await else { return };
            metrics::bridge_errors(&self.source).increment(1);
            if started && !error.is_fatal() {
                retry.succeeded();
            }
            retry.failed(&error).await;
        }
    }

    /// `ready` is called once nothing that comes later will be missed.
    async fn attempt(
        &self,
        bridge: &Bridge,
        link: &mut Option<Broker>,
        ready: impl FnOnce(),
    ) -> Result<(), BrokerError> {
        let upstream = match bridge {
            Bridge::Cron { schedule, timezone } => {
                return cron::run(self, schedule, timezone, ready).await;
            }
            Bridge::Subject(subject) => {
                return subject::run(self, self.link(link).await?, subject, ready).await;
            }
            Bridge::Stream { stream, filter, start } => {
                Upstream::stream(stream, filter.as_deref(), *start)
            }
            Bridge::Kv { bucket, start } => Upstream::bucket(bucket, *start),
        };
        upstream.run(self, self.link(link).await?, ready).await
    }

    /// A connection that carries nothing else, since a message that cannot be parsed drops it.
    async fn link<'a>(&self, link: &'a mut Option<Broker>) -> Result<&'a Broker, BrokerError> {
        match link {
            Some(link) => Ok(link),
            None => Ok(link.insert(self.broker.fork(&format!("bridge {}", self.source)).await?)),
        }
    }

    /// Stores events that have no other copy, so through the spool if need be.
    async fn accept(&self, events: Vec<Event>) {
        let mut retry = Retry::new("the bridge cannot store its events yet");
        retry.until_ok(|| self.store.accept(events.clone())).await;
        metrics::accepted(&self.source).increment(events.len() as u64);
    }

    fn report_missed(&self, count: u64, what: &str) {
        metrics::bridge_missed(&self.source).increment(count);
        tracing::warn!(source = &*self.source, count, "{what}");
    }
}
