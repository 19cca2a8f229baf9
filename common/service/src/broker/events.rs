//! What a connection reports outside of any reply: disconnects and denied permissions.

use async_nats::{Event, ServerError};
use tokio::sync::watch;

use super::error::BrokerError;

const DENIALS_KEPT: usize = 16;

#[derive(Default)]
pub(super) struct Events {
    pub disconnects: watch::Sender<u64>,
    /// The latest denials, and how many there have been.
    pub denials: watch::Sender<(Vec<String>, usize)>,
}

impl Events {
    pub fn handle(&self, event: Event, purpose: &str) {
        match event {
            Event::Disconnected => self.disconnects.send_modify(|count| *count += 1),
            Event::ServerError(ServerError::Other(text))
                if text.to_ascii_lowercase().contains("permissions violation") =>
            {
                self.denials.send_modify(|(latest, count)| {
                    if !latest.contains(&text) {
                        tracing::error!("{}", BrokerError::Denied(text.clone()));
                    }
                    latest.insert(0, text);
                    latest.truncate(DENIALS_KEPT);
                    *count += 1;
                });
            }
            other => tracing::debug!(connection = purpose, "broker: {other}"),
        }
    }
}
