//! Runs one bridge: takes its lease, reads while it holds the lease, and retries after errors.

use std::{pin::pin, time::Duration};

use keylane_config::Bridge;
use keylane_service::broker::{Broker, BrokerError, Retry};
use tokio::time::timeout;

use super::{context::BridgeContext, cron, lease::BridgeLease, stream::Upstream, subject};
use crate::metrics;

/// How long a stopped bridge gets to store what it has read. Releasing its lease gets the same time
/// again.
const GRACE: Duration = Duration::from_secs(2);

impl BridgeContext {
    /// Takes the bridge's lease whenever it is free and runs the bridge, until it is stopped.
    pub async fn hold_when_free(self, bridge: Bridge) {
        let source = &*self.source;
        let mut lease = BridgeLease::new(&self.broker, source, self.service.config().takeover);
        metrics::bridge_held(source, false);
        metrics::bridge_waiting(source, false);
        metrics::bridge_missed(source).increment(0);
        metrics::bridge_errors(source).increment(0);
        self.stop.run_until_cancelled(self.gate.settled()).await;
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

    /// Reads from the bridge's source and retries after errors, until the bridge is stopped.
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
            let Err(error) = self.attempt(bridge, &mut link, ready).await else { continue };
            metrics::bridge_errors(&self.source).increment(1);
            if started && !error.is_fatal() {
                retry.succeeded();
            }
            retry.failed(&error).await;
        }
    }

    /// Reads until an error, a stop or a change of whether its source has a route. It calls `ready`
    /// once every later message is sure to be read.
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

    /// The bridge's own connection. It is not shared, because a message that the client cannot
    /// parse drops the connection.
    async fn link<'a>(&self, link: &'a mut Option<Broker>) -> Result<&'a Broker, BrokerError> {
        match link {
            Some(link) => Ok(link),
            None => Ok(link.insert(self.broker.fork(&format!("bridge {}", self.source)).await?)),
        }
    }
}
