//! Takes whatever is waiting and stores it with one flush: in INBOX if it can, else in the spool.

use std::{sync::Arc, time::Duration};

use keylane_model::{Event, limits::INLINE_BODY};
use keylane_service::service::Service;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout_at},
};

use super::{
    inbox::Inbox,
    shared_spool::{DRAIN_BYTES, PendingStore, SharedSpool},
};
use crate::{log_throttle::LogThrottle, metrics};

const FLUSH_BYTES: u64 = 4 << 20;
/// How long after its arrival an event goes to the spool if the broker has not stored it.
const SPOOL_AFTER: Duration = Duration::from_millis(750);
/// The least time that the broker gets to answer, however long the event has been queued.
const MIN_BROKER_WAIT: Duration = Duration::from_millis(300);
/// How long a full spool that is draining gets to make room.
const MAX_ROOM_WAIT: Duration = Duration::from_secs(5);
const RECHECK: Duration = Duration::from_millis(250);
const HEALTH_PART: &str = "spool";

/// Events that are accepted or refused together.
pub(super) struct Submission {
    pub events: Vec<Event>,
    pub weight: u64,
    pub arrived: Instant,
    /// Signalled once the events are stored. Dropping it refuses them.
    pub stored: oneshot::Sender<()>,
}

struct Flush {
    events: Arc<Vec<Event>>,
    weight: u64,
    arrived: Instant,
    /// For each submission: its number of events, its weight and its sender.
    parts: Vec<(usize, u64, oneshot::Sender<()>)>,
}

impl Flush {
    fn gather(first: Submission, queue: &mut mpsc::Receiver<Submission>) -> Self {
        let Submission { mut events, mut weight, arrived, stored } = first;
        let mut parts = vec![(events.len(), weight, stored)];
        while weight < FLUSH_BYTES
            && let Ok(next) = queue.try_recv()
        {
            parts.push((next.events.len(), next.weight, next.stored));
            events.extend(next.events);
            weight += next.weight;
        }
        Self { events: Arc::new(events), weight, arrived, parts }
    }

    /// The submissions that fit in `room`. The others are refused.
    fn within(self, mut room: u64) -> Option<Self> {
        let mut all = self.events.iter();
        let (mut events, mut parts, mut total) = (Vec::new(), Vec::new(), 0);
        for (count, weight, stored) in self.parts {
            let own: Vec<_> = all.by_ref().take(count).collect();
            if weight <= room {
                (room, total) = (room - weight, total + weight);
                events.extend(own.into_iter().cloned());
                parts.push((count, weight, stored));
            }
        }
        let flush = Self { events: Arc::new(events), weight: total, arrived: self.arrived, parts };
        Some(flush).filter(|flush| !flush.parts.is_empty())
    }

    fn accept(self) {
        metrics::stored_after(self.arrived.elapsed());
        for (_, _, stored) in self.parts {
            // The sender may have hung up.
            let _ = stored.send(());
        }
    }
}

pub(super) struct FlushWriter {
    inbox: Inbox,
    spool: Arc<SharedSpool>,
    service: Service,
    /// Set while the ingest is not ready: the free space that the last refused flush needed.
    room_needed: Option<u64>,
    /// Whether the start of spooling was logged and its end not yet.
    logged_spooling: bool,
    spooling: LogThrottle,
    refusing: LogThrottle,
}

impl FlushWriter {
    pub fn new(inbox: Inbox, spool: Arc<SharedSpool>, service: Service) -> Self {
        let (spooling, refusing) = Default::default();
        Self {
            inbox,
            spool,
            service,
            room_needed: None,
            logged_spooling: false,
            spooling,
            refusing,
        }
    }

    pub async fn run(mut self, mut queue: mpsc::Receiver<Submission>) {
        let mut config = self.service.config.clone();
        config.mark_changed();
        loop {
            tokio::select! {
                biased;
                Ok(()) = config.changed() => metrics::spool_cap(config.borrow().ingest.spool_size),
                first = queue.recv() => match first {
                    Some(first) => {
                        // Requests that are ready to be read join this flush.
                        tokio::task::yield_now().await;
                        self.flush(Flush::gather(first, &mut queue)).await;
                    }
                    None => return,
                },
                () = sleep(RECHECK), if self.room_needed.is_some() || self.logged_spooling => {
                    self.recheck().await;
                }
            }
        }
    }

    async fn flush(&mut self, flush: Flush) {
        let mut level = self.spool.level.subscribe();
        let disk_fault = loop {
            // Let a nearly empty spool finish draining. Otherwise a steady load would keep it in
            // use for ever.
            let settled =
                level.wait_for(|now| now.empty || !now.flowing || now.bytes > DRAIN_BYTES);
            drop(timeout_at(flush.arrived + SPOOL_AFTER - MIN_BROKER_WAIT, settled).await);
            let before = *level.borrow_and_update();
            let mut pending = None;
            if before.empty && self.offer_to_broker(&flush, &mut pending).await {
                self.note_drained();
                return self.accept(flush);
            }
            let mut disk_fault = None;
            if flush.weight <= self.room() {
                match self.spool.append(flush.events.clone(), &mut pending).await {
                    Ok(()) => return self.accept(flush),
                    Err(error) => disk_fault = Some(error),
                }
            }
            // With no spool to fall back on, a late answer is better than a refusal.
            if let Some(pending) = pending
                && pending.await.is_ok()
            {
                return self.accept(flush);
            }
            let moved = level.wait_for(|now| now.empty || !now.flowing || now.bytes < before.bytes);
            if before.empty
                || Instant::now() > flush.arrived + MAX_ROOM_WAIT
                || !timeout_at(flush.arrived + MAX_ROOM_WAIT, moved)
                    .await
                    .is_ok_and(|now| now.is_ok_and(|now| now.flowing || now.empty))
            {
                break disk_fault;
            }
        };
        match disk_fault {
            Some(error) => self.note_refusal(&flush, format!("cannot write to it ({error})")),
            None => {
                self.note_refusal(
                    &flush,
                    "it is full; repair the broker, or raise spool_size".into(),
                );
                if let Some(fitting) = flush.within(self.room())
                    && self.spool.append(fitting.events.clone(), &mut None).await.is_ok()
                {
                    fitting.accept();
                }
            }
        }
    }

    /// Whether the broker stored the events in time. If it has not answered yet, the unfinished
    /// write is left in `pending`.
    async fn offer_to_broker(&mut self, flush: &Flush, pending: &mut Option<PendingStore>) -> bool {
        let (inbox, events) = (self.inbox.clone(), flush.events.clone());
        let mut storing: PendingStore = Box::pin(async move { inbox.store(&events).await });
        let deadline = (flush.arrived + SPOOL_AFTER).max(Instant::now() + MIN_BROKER_WAIT);
        let cause = match timeout_at(deadline, &mut storing).await {
            Ok(Ok(())) => return true,
            Ok(Err(error)) => error.to_string(),
            Err(_) => {
                *pending = Some(storing);
                "the broker is slow to answer".into()
            }
        };
        self.spool.set_flowing(false);
        if self.spooling.is_due() {
            self.logged_spooling = true;
            tracing::warn!(cause, "spooling events to disk");
        }
        false
    }

    fn room(&self) -> u64 {
        let cap = self.service.config.borrow().ingest.spool_size;
        cap.saturating_sub(self.spool.level().bytes)
    }

    fn accept(&mut self, flush: Flush) {
        self.note_ready();
        flush.accept();
    }

    fn note_ready(&mut self) {
        if self.room_needed.take().is_some() {
            self.service.health.ready(HEALTH_PART);
        }
    }

    fn note_drained(&mut self) {
        if std::mem::take(&mut self.logged_spooling) {
            tracing::info!("the spool has drained");
        }
    }

    fn note_refusal(&mut self, flush: &Flush, why: String) {
        if self.refusing.is_due() {
            tracing::error!(
                spool = why,
                "refusing events: the broker and the spool cannot take them"
            );
        }
        // One large body that does not fit is no reason to turn all senders away.
        self.room_needed = Some(flush.weight.min(INLINE_BODY as u64));
        self.service.health.not_ready(HEALTH_PART, why);
    }

    /// An ingest that is not ready gets no requests, so it has to notice a recovery by itself.
    async fn recheck(&mut self) {
        if self.spool.level().empty && self.inbox.connected().await.is_ok() {
            self.note_drained();
            self.note_ready();
        } else if self.room_needed.is_some_and(|room_needed| room_needed <= self.room())
            && self.spool.is_writable().await
        {
            self.note_ready();
        }
    }
}
