//! The spool as the writer and the drain share it, and the drain itself.

use std::{
    io,
    sync::{Arc, Mutex, PoisonError},
};

use futures_util::future::BoxFuture;
use keylane_model::Event;
use keylane_service::{
    broker::{BrokerError, Retry},
    service::Service,
};
use tokio::sync::{Notify, watch};

use super::inbox::Inbox;
use crate::{
    log_throttle::LogThrottle,
    metrics,
    spool::{Prefix, Spool},
};

/// The bytes read from the spool in one step. After a crash, at most about this much is sent again.
pub(super) const DRAIN_BYTES: u64 = 1 << 20;

/// A write to the broker that took too long to keep senders waiting, but may still succeed.
pub(super) type PendingStore = BoxFuture<'static, Result<(), BrokerError>>;

#[derive(Clone, Copy, Debug)]
pub(super) struct SpoolLevel {
    pub empty: bool,
    pub bytes: u64,
    /// The broker took the last events that it was offered.
    pub flowing: bool,
}

pub(super) struct Backlog {
    spool: Mutex<Spool>,
    pub level: watch::Sender<SpoolLevel>,
    pending: Mutex<Option<(PendingStore, Prefix)>>,
    filled: Notify,
}

impl Backlog {
    pub fn new(spool: Spool) -> Arc<Self> {
        let level = SpoolLevel { empty: spool.is_empty(), bytes: spool.bytes(), flowing: true };
        metrics::spool_bytes(level.bytes);
        Arc::new(Self {
            spool: Mutex::new(spool),
            level: watch::Sender::new(level),
            pending: Mutex::default(),
            filled: Notify::new(),
        })
    }

    pub fn level(&self) -> SpoolLevel {
        *self.level.borrow()
    }

    pub fn set_flowing(&self, flowing: bool) {
        self.level
            .send_if_modified(|level| std::mem::replace(&mut level.flowing, flowing) != flowing);
    }

    /// `pending` is an unfinished write of the same events to the broker. If the events are
    /// spooled, the drain takes that write over.
    pub async fn append(
        self: &Arc<Self>,
        events: Arc<Vec<Event>>,
        pending: &mut Option<PendingStore>,
    ) -> io::Result<()> {
        let count = events.len();
        let appended = self.with_spool(move |spool| spool.append(&events)).await;
        if let Ok(prefix) = appended {
            metrics::spooled(count);
            if let Some(pending) = pending.take() {
                *self.pending.lock().unwrap_or_else(PoisonError::into_inner) =
                    Some((pending, prefix));
            }
        }
        // Even a failure can leave a file for the drain to clear away.
        self.filled.notify_one();
        appended.map(drop)
    }

    /// Moves the spool's events to INBOX in order, for ever.
    pub async fn drain(self: Arc<Self>, inbox: Inbox, service: Service) {
        let mut retry = Retry::new("cannot read the spool");
        let unconfirmed = LogThrottle::default();
        loop {
            let pending = self.pending.lock().unwrap_or_else(PoisonError::into_inner).take();
            let stored = match pending {
                Some((pending, prefix)) => match pending.await {
                    Ok(()) => Some(prefix),
                    Err(error) => {
                        if unconfirmed.is_due() {
                            tracing::warn!(%error, "the broker never confirmed some events, so they are sent again");
                        }
                        None
                    }
                },
                None if self.level().empty => {
                    self.filled.notified().await;
                    None
                }
                None => match self.with_spool(|spool| spool.peek(DRAIN_BYTES)).await {
                    Ok(Some((events, prefix))) => {
                        inbox
                            .store_with_retries(&events, &service, || self.set_flowing(false))
                            .await;
                        Some(prefix)
                    }
                    Ok(None) => None,
                    Err(error) => {
                        self.set_flowing(false);
                        retry.failed(&error).await;
                        None
                    }
                },
            };
            if let Some(prefix) = stored {
                self.set_flowing(true);
                self.with_spool(move |spool| spool.remove(prefix)).await;
            }
        }
    }

    /// Whether the disk takes writes again.
    pub async fn is_writable(self: &Arc<Self>) -> bool {
        self.with_spool(|spool| spool.probe().is_ok()).await
    }

    async fn with_spool<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Spool) -> T + Send + 'static,
    ) -> T {
        let backlog = self.clone();
        crate::blocking::run(move || {
            let mut spool = backlog.spool.lock().unwrap_or_else(PoisonError::into_inner);
            let result = work(&mut spool);
            let (empty, bytes) = (spool.is_empty(), spool.bytes());
            metrics::spool_bytes(bytes);
            backlog.level.send_if_modified(|level| {
                let before = std::mem::replace(level, SpoolLevel { empty, bytes, ..*level });
                (before.empty, before.bytes) != (empty, bytes)
            });
            result
        })
        .await
    }
}
