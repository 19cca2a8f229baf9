//! The spool as the writer and the drain share it.

use std::{
    io,
    sync::{Arc, Mutex, PoisonError},
};

use futures_util::future::BoxFuture;
use keylane_model::Event;
use keylane_service::broker::BrokerError;
use tokio::sync::{Notify, watch};

use crate::{
    metrics,
    spool::{Prefix, Spool},
};

/// The bytes read from the spool in one step. After a crash, at most about this much is sent again.
pub(super) const DRAIN_BYTES: u64 = 1 << 20;

/// A write to the broker that took too long to keep senders waiting, but may still succeed.
pub(super) type PendingStore = BoxFuture<'static, Result<(), BrokerError>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct SpoolLevel {
    pub empty: bool,
    pub has_incoming: bool,
    pub has_parked: bool,
    pub bytes: u64,
    /// The broker took the last events that it was offered.
    pub flowing: bool,
}

impl SpoolLevel {
    /// Also sets the spool's metrics.
    fn measure(spool: &Spool, flowing: bool) -> Self {
        let Spool { incoming, parked } = spool;
        let (has_incoming, has_parked) = (!incoming.is_empty(), !parked.is_empty());
        let bytes = incoming.bytes() + parked.bytes();
        metrics::spool_bytes(bytes);
        metrics::spool_damaged_files(incoming.damaged_files + parked.damaged_files);
        Self { empty: !has_incoming && !has_parked, has_incoming, has_parked, bytes, flowing }
    }
}

pub(super) struct SharedSpool {
    spool: Mutex<Spool>,
    pub level: watch::Sender<SpoolLevel>,
    pending: Mutex<Option<(PendingStore, Prefix)>>,
    filled: Notify,
}

impl SharedSpool {
    pub fn new(spool: Spool) -> Arc<Self> {
        let level = SpoolLevel::measure(&spool, true);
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
        let appended = self.access(move |spool| spool.incoming.append(&events)).await;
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

    /// The unfinished write that came with the spool's first events, if there is one.
    pub fn take_pending(&self) -> Option<(PendingStore, Prefix)> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    /// Waits until events may have been appended.
    pub async fn filled(&self) {
        self.filled.notified().await;
    }

    /// Whether the disk takes writes again.
    pub async fn is_writable(self: &Arc<Self>) -> bool {
        self.access(|spool| spool.incoming.probe().is_ok()).await
    }

    /// Runs `work` on another thread with the spool locked, and then updates the level.
    pub async fn access<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Spool) -> T + Send + 'static,
    ) -> T {
        let shared = self.clone();
        crate::blocking::run(move || {
            let mut spool = shared.spool.lock().unwrap_or_else(PoisonError::into_inner);
            let result = work(&mut spool);
            shared.level.send_if_modified(|level| {
                let now = SpoolLevel::measure(&spool, level.flowing);
                std::mem::replace(level, now) != now
            });
            result
        })
        .await
    }
}
