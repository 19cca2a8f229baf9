//! What every kind of bridge works with.

use keylane_model::{Event, Text};
use keylane_service::{
    broker::{Broker, Retry},
    service::Service,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{gate::RouteGate, lease::Cursor};
use crate::{metrics, store::Store};

/// What a bridge works with while it is held.
pub(super) struct BridgeContext {
    pub source: Text,
    pub service: Service,
    pub broker: Broker,
    pub store: Store,
    /// The lease records it soon after each change.
    pub cursor: watch::Sender<Option<Cursor>>,
    pub gate: RouteGate,
    pub stop: CancellationToken,
}

impl BridgeContext {
    /// Stores events of which no other copy exists, using the spool if the broker cannot take them.
    pub async fn accept(&self, events: Vec<Event>) {
        let mut retry = Retry::new("the bridge cannot store its events yet");
        retry.until_ok(|| self.store.accept(events.clone())).await;
        metrics::accepted(&self.source).increment(events.len() as u64);
    }

    pub fn report_missed(&self, count: u64, what: &str) {
        metrics::bridge_missed(&self.source).increment(count);
        tracing::warn!(source = &*self.source, count, "{what}");
    }
}
