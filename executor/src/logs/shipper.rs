//! Stores the pages of all of an executor's logs, slowly enough not to delay results.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use async_nats::{HeaderMap, header::NATS_EXPECTED_STREAM};
use bytes::Bytes;
use futures_util::future::try_join_all;
use keylane_model::subjects::OptionalAsset;
use keylane_service::{
    broker::{Broker, BrokerError},
    logs::{LogInfo, Page},
    sync::lock,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use tracing::{info, warn};

use super::pager::{CROWDED_BYTES, Pager};

/// One batch is in flight at a time, and at most one begins in each round.
const ROUND: Duration = Duration::from_millis(10);
const BATCH_BYTES: usize = 128 << 10;
const BATCH_PAGES: usize = 128;
/// With more than this in memory, no further log begins.
const FULL_BYTES: usize = 2 * CROWDED_BYTES;
/// A shorter failure is not logged, since LOGS may be created just after the first task starts.
const REPORT_AFTER: Duration = Duration::from_secs(2);
/// Longer than a failover, during which a stream seems to be missing.
const OFF_AFTER: Duration = Duration::from_secs(15);
/// The pauses after a failure. The broker logs each try that it denies.
const RETRY: Duration = Duration::from_millis(200);
const RETRY_DENIED: Duration = Duration::from_secs(30);
/// How long the last pages may hold up the executor's exit.
const LAST_PAGES: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct LogShipper {
    /// The logs that have changed, in the order of their turns.
    queue: Mutex<VecDeque<Arc<Mutex<Pager>>>>,
    queued: Notify,
    memory: Arc<AtomicUsize>,
    is_storing: AtomicBool,
    is_failing: AtomicBool,
    /// The broker refuses logs, so attempts get none.
    is_off: AtomicBool,
    was_full: AtomicBool,
}

impl LogShipper {
    pub(super) fn is_off(&self) -> bool {
        self.is_off.load(Relaxed)
    }

    /// `None` if too much waits already.
    pub(super) fn begin(&self, log: LogInfo, bytes: u64) -> Option<Arc<Mutex<Pager>>> {
        let memory = self.memory.load(Relaxed);
        if memory > FULL_BYTES {
            if !self.was_full.swap(true, Relaxed) {
                warn!("logs are written faster than they are stored, so some attempts get none");
            }
            return None;
        }
        self.was_full.fetch_and(memory > CROWDED_BYTES, Relaxed);
        Some(Arc::new(Mutex::new(Pager::new(log.named(), bytes, self.memory.clone()))))
    }

    /// Changes a log, and sees to it that the change is stored.
    pub(super) fn change(&self, log: &Arc<Mutex<Pager>>, change: impl FnOnce(&mut Pager)) {
        let was_queued = {
            let mut pager = lock(log);
            change(&mut pager);
            std::mem::replace(&mut pager.is_queued, true)
        };
        if !was_queued {
            lock(&self.queue).push_back(log.clone());
            self.queued.notify_one();
        }
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>, broker: Broker) {
        loop {
            self.queued.notified().await;
            while !lock(&self.queue).is_empty() {
                let began = Instant::now();
                self.is_storing.store(true, Relaxed);
                let message = |page: Page| {
                    let Page { log, layout, content } = &page;
                    let subject = layout.subject(broker.subjects(), &log.name, content.number);
                    (subject, Bytes::from(serde_json::to_vec(&page).expect("plain data")))
                };
                let batch = Vec::from_iter(self.next_batch(began).into_iter().map(message));
                self.store(&broker, &batch).await;
                self.is_storing.store(false, Relaxed);
                sleep_until(began + ROUND).await;
            }
        }
    }

    /// Waits a while for what is not stored yet, unless storing fails.
    pub async fn finish(&self) {
        let deadline = Instant::now() + LAST_PAGES;
        let is_busy = || !lock(&self.queue).is_empty() || self.is_storing.load(Relaxed);
        while is_busy() && !self.is_failing.load(Relaxed) && Instant::now() < deadline {
            sleep(ROUND).await;
        }
    }

    fn next_batch(&self, now: Instant) -> Vec<Page> {
        let (mut queue, mut pages, mut bytes) = (lock(&self.queue), Vec::new(), 0);
        for _ in 0..queue.len() {
            let has_room = bytes < BATCH_BYTES && pages.len() < BATCH_PAGES;
            let Some(log) = has_room.then(|| queue.pop_front()).flatten() else { break };
            let (mut pager, before) = (lock(&log), pages.len());
            pager.take_due(now, &mut pages);
            bytes += pages[before..].iter().map(|page| page.content.text.len()).sum::<usize>();
            pager.is_queued = pager.has_changed();
            if pager.is_queued {
                queue.push_back(log.clone());
            }
        }
        pages
    }

    /// Returns once all are stored. After a failure it begins again, which keeps them in order.
    async fn store(&self, broker: &Broker, batch: &[(String, Bytes)]) {
        let Some((first, rest)) = batch.split_first() else { return };
        let (began, mut is_reported) = (Instant::now(), false);
        loop {
            // One goes first, so that a refusal costs the broker one message and one line of its log.
            let stored = async {
                store_page(broker, first).await?;
                try_join_all(rest.iter().map(|page| store_page(broker, page))).await
            };
            let Err(error) = stored.await else { break };
            let is_lasting = |time| error.is_fatal() || began.elapsed() > time;
            self.is_failing.store(true, Relaxed);
            if is_lasting(REPORT_AFTER) && !std::mem::replace(&mut is_reported, true) {
                let why = explain(&error, broker);
                warn!(why, "cannot store logs; everything else works without them");
            }
            // Through an outage, logs wait in memory.
            let is_outage = matches!(error, BrokerError::TimedOut(_) | BrokerError::Unreachable(_));
            self.is_off.store(!is_outage && is_lasting(OFF_AFTER), Relaxed);
            sleep(if error.is_fatal() { RETRY_DENIED } else { RETRY }).await;
        }
        self.is_failing.store(false, Relaxed);
        self.is_off.store(false, Relaxed);
        if is_reported {
            info!("logs are stored again");
        }
    }
}

/// This is not `Broker::store`, which would take a missing LOGS for a silent node, and reconnect.
async fn store_page(
    broker: &Broker,
    (subject, page): &(String, Bytes),
) -> Result<u64, BrokerError> {
    let mut headers = HeaderMap::new();
    headers.insert(NATS_EXPECTED_STREAM, broker.subjects().optional_stream(OptionalAsset::Logs));
    broker.store_with_headers(subject, Some(headers), page.clone()).await
}

fn explain(error: &BrokerError, broker: &Broker) -> String {
    let (subjects, logs) = (broker.subjects(), OptionalAsset::Logs);
    match error {
        BrokerError::Denied(_) => format!(
            "the broker denies a permission; let this user publish to {}",
            subjects.optional(logs, ">")
        ),
        BrokerError::NoResponders(_) => format!(
            "the stream {} is missing or has no leader; a coordinator of release 0.2 or later \
             creates it, or says in its log why not",
            subjects.optional_stream(logs)
        ),
        _ => error.to_string(),
    }
}
