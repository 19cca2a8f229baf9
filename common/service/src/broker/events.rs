//! What a connection reports outside of any reply: disconnects, denied permissions and refusals.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use async_nats::{Event, Server, ServerAddr, ServerError};
use keylane_model::subjects::{OptionalAsset, Subjects};
use tokio::sync::watch;

use super::{error::BrokerError, refusal};

const DENIALS_KEPT: usize = 16;

#[derive(Default)]
pub(super) struct Events {
    pub disconnects: watch::Sender<u64>,
    /// The latest denials, and how many there have been.
    pub denials: watch::Sender<(Vec<String>, usize)>,
    /// The broker's latest refusal and what to do about it. It is cleared on reconnecting.
    pub refusal: watch::Sender<Option<String>>,
    /// How often connecting to each node had failed at the last look.
    pub failures: Mutex<HashMap<ServerAddr, usize>>,
    /// Parts of the subjects of optional streams. A denial there is no error, and is reported by the
    /// feature that it turns off.
    pub optional: Vec<String>,
}

impl Events {
    pub fn of(subjects: &Subjects) -> Self {
        let parts = OptionalAsset::ALL.map(|asset| {
            [format!(".{}\"", subjects.optional_stream(asset)), subjects.optional(asset, "")]
        });
        let optional = parts.as_flattened().iter().map(|part| part.to_lowercase()).collect();
        Self { optional, ..Self::default() }
    }

    pub fn handle(&self, event: Event, purpose: &str) {
        match event {
            Event::Disconnected => self.disconnects.send_modify(|count| *count += 1),
            Event::Connected => {
                if self.refusal.send_replace(None).is_some() {
                    tracing::info!(connection = purpose, "connected to the broker again");
                }
            }
            Event::ServerError(ServerError::Other(text))
                if text.to_ascii_lowercase().contains("permissions violation") =>
            {
                let is_optional = self.optional.iter().any(|it| text.to_lowercase().contains(it));
                self.denials.send_modify(|(latest, count)| {
                    if !is_optional && !latest.contains(&text) {
                        tracing::error!("{}", BrokerError::Denied(text.clone()));
                    }
                    latest.insert(0, text);
                    latest.truncate(DENIALS_KEPT);
                    *count += 1;
                });
            }
            Event::ServerError(error) => self.note_error(&error.to_string(), purpose),
            other => tracing::debug!(connection = purpose, "broker: {other}"),
        }
    }

    /// Reports why reconnects have failed since the last call. The client's events leave that out.
    pub fn note_reconnects(&self, nodes: &[Server], purpose: &str) {
        let now = nodes.iter().map(|node| (node.addr.clone(), node.failed_attempts)).collect();
        let mut failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        let before = std::mem::replace(&mut *failures, now);
        let failed = nodes.iter().filter(|it| before.get(&it.addr) != Some(&it.failed_attempts));
        for error in failed.filter_map(|node| node.last_error.as_ref()) {
            self.note_error(error, purpose);
        }
    }

    fn note_error(&self, error: &str, purpose: &str) {
        match refusal::explain(error) {
            Some(advice) => {
                if self.refusal.send_replace(Some(advice.clone())).is_none_or(|last| last != advice)
                {
                    tracing::error!(connection = purpose, "{advice}");
                }
            }
            None => tracing::debug!(connection = purpose, error, "the connection had an error"),
        }
    }
}
