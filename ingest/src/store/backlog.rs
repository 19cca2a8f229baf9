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

use super::Inbox;
use crate::{
    calm::Calm,
    metrics,
    spool::{Prefix, Spool},
};

/// Read from the spool at once. A crash repeats at most about this much.
pub(super) const DRAIN_BYTES: u64 = 1 << 20;

/// A try at storing that outlasted the senders' patience, and may yet succeed.
pub(super) type Late = BoxFuture<'static, Result<(), BrokerError>>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Level {
    pub empty: bool,
    pub bytes: u64,
    /// The broker took the last events that it was offered.
    pub flowing: bool,
}

pub(super) struct Backlog {
    spool: Mutex<Spool>,
    pub level: watch::Sender<Level>,
    late: Mutex<Option<(Late, Prefix)>>,
    filled: Notify,
}

impl Backlog {
    pub fn new(spool: Spool) -> Arc<Self> {
        let level = Level { empty: spool.is_empty(), bytes: spool.bytes(), flowing: true };
        metrics::spool_bytes(level.bytes);
        Arc::new(Self {
            spool: Mutex::new(spool),
            level: watch::Sender::new(level),
            late: Mutex::default(),
            filled: Notify::new(),
        })
    }

    pub fn level(&self) -> Level {
        *self.level.borrow()
    }

    pub fn set_flowing(&self, flowing: bool) {
        self.level
            .send_if_modified(|level| std::mem::replace(&mut level.flowing, flowing) != flowing);
    }

    /// `late` is a try at storing the same events. If they are spooled, the drain takes it over.
    pub async fn append(
        self: &Arc<Self>,
        events: Arc<Vec<Event>>,
        late: &mut Option<Late>,
    ) -> io::Result<()> {
        let count = events.len();
        let appended = self.with_spool(move |spool| spool.append(&events)).await;
        if let Ok(prefix) = appended {
            metrics::spooled(count);
            if let Some(late) = late.take() {
                *self.late.lock().unwrap_or_else(PoisonError::into_inner) = Some((late, prefix));
            }
        }
        // Even a failure can leave a file for the drain to clear away.
        self.filled.notify_one();
        appended.map(drop)
    }

    /// Moves the spool's events to INBOX in order, for ever.
    pub async fn drain(self: Arc<Self>, inbox: Inbox, service: Service) {
        let mut retry = Retry::new("cannot read the spool");
        let unconfirmed = Calm::default();
        loop {
            let late = self.late.lock().unwrap_or_else(PoisonError::into_inner).take();
            let stored = match late {
                Some((late, prefix)) => match late.await {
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
                        inbox.insist(&events, &service, || self.set_flowing(false)).await;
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
        crate::blocking(move || {
            let mut spool = backlog.spool.lock().unwrap_or_else(PoisonError::into_inner);
            let result = work(&mut spool);
            let (empty, bytes) = (spool.is_empty(), spool.bytes());
            metrics::spool_bytes(bytes);
            backlog.level.send_if_modified(|level| {
                let before = std::mem::replace(level, Level { empty, bytes, ..*level });
                (before.empty, before.bytes) != (empty, bytes)
            });
            result
        })
        .await
    }
}
