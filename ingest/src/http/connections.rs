//! The open connections: how many there may be, and which has to go when there are too many.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use keylane_service::sync::lock;
use rustix::process::{Resource, getrlimit};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::metrics;

/// The most open connections. Each may hold a small head and a small body, which the budget for
/// bodies does not count.
const MAX_CONNECTIONS: u64 = 4096;
/// A request's head is large once this many bytes have not brought its end.
const SMALL_HEAD: usize = 8 << 10;
/// The most open connections that have sent a large head. Their buffers never shrink again.
const LARGE_HEADS: usize = 128;
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// Longer than the minute for which load balancers keep a connection, so that they close first.
const NEXT_REQUEST: Duration = Duration::from_secs(75);
const LOOK_EVERY: Duration = Duration::from_secs(2);
const EVICT_EVERY: Duration = Duration::from_millis(50);

/// Listed in the order in which connections are evicted. A connection that is owed a response still
/// gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ConnectionPhase {
    /// No request has come yet, or the last was refused.
    New,
    Idle,
    Storing,
    Receiving,
    /// Stored, and waiting for outcomes.
    Waiting,
}

pub(super) struct Connection {
    phase: Mutex<(ConnectionPhase, Instant)>,
    /// Answer what is being stored, and close.
    pub closing: CancellationToken,
    evicted: CancellationToken,
    /// The bytes that were read in this phase.
    read: AtomicUsize,
    large_head: OnceLock<OwnedSemaphorePermit>,
}

impl Connection {
    pub fn enter(&self, phase: ConnectionPhase) {
        *lock(&self.phase) = (phase, Instant::now());
        self.read.store(0, Relaxed);
    }

    pub fn note_read(&self, bytes: usize) {
        self.read.fetch_add(bytes, Relaxed);
    }

    /// How many more bytes it may read. At zero it needs [`Connections::make_room_for_head`].
    pub fn may_read(&self) -> usize {
        let awaits_head = matches!(self.phase(), ConnectionPhase::New | ConnectionPhase::Idle);
        if awaits_head && self.large_head.get().is_none() {
            SMALL_HEAD.saturating_sub(self.read.load(Relaxed))
        } else {
            usize::MAX
        }
    }

    pub fn phase(&self) -> ConnectionPhase {
        lock(&self.phase).0
    }

    /// Ends if the connection has to make room for another, and owes no answer.
    pub async fn evicted(&self) {
        self.evicted.cancelled().await;
        if matches!(self.phase(), ConnectionPhase::Storing | ConnectionPhase::Waiting) {
            std::future::pending().await
        }
    }

    /// Ends once the sender has taken too long over a request's head, or over reading an answer.
    pub async fn overdue(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let (phase, since) = *lock(&self.phase);
            let limit = match phase {
                ConnectionPhase::New => FIRST_REQUEST,
                ConnectionPhase::Idle if self.closing.is_cancelled() => LOOK_EVERY,
                ConnectionPhase::Idle => NEXT_REQUEST,
                ConnectionPhase::Receiving
                | ConnectionPhase::Waiting
                | ConnectionPhase::Storing => continue,
            };
            if since.elapsed() >= limit {
                return;
            }
        }
    }
}

pub(super) struct Connections {
    open: Mutex<HashMap<u64, Arc<Connection>>>,
    places: Arc<Semaphore>,
    large_heads: Arc<Semaphore>,
    /// Only the first of those that wait with a large head looks for a connection to evict.
    head_queue: tokio::sync::Mutex<()>,
}

impl Connections {
    pub fn new() -> Self {
        // The spool and the broker need descriptors too, as do actions under `dev`.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self::at_most((descriptors / 4 * 3).clamp(1, MAX_CONNECTIONS) as usize)
    }

    fn at_most(most: usize) -> Self {
        Self {
            open: Mutex::default(),
            places: Arc::new(Semaphore::new(most)),
            large_heads: Arc::new(Semaphore::new(LARGE_HEADS)),
            head_queue: tokio::sync::Mutex::default(),
        }
    }

    /// Admits a connection, evicting another if necessary, so that idle connections never keep a
    /// sender out. Meanwhile further senders queue in the kernel. Hold the returned permit until
    /// the socket is closed.
    pub async fn admit(
        &self,
        number: u64,
        drain: &CancellationToken,
    ) -> (Arc<Connection>, OwnedSemaphorePermit) {
        let place = self.acquire(&self.places, |_| true).await;
        let connection = Arc::new(Connection {
            phase: Mutex::new((ConnectionPhase::New, Instant::now())),
            closing: drain.child_token(),
            evicted: CancellationToken::new(),
            read: AtomicUsize::new(0),
            large_head: OnceLock::new(),
        });
        let mut open = lock(&self.open);
        open.insert(number, connection.clone());
        metrics::connections(open.len());
        (connection, place)
    }

    /// Waits until the connection may read a large head, evicting another such one if necessary.
    pub async fn make_room_for_head(&self, connection: &Connection) {
        let _first = self.head_queue.lock().await;
        let room = self.acquire(&self.large_heads, |other| other.large_head.get().is_some()).await;
        drop(connection.large_head.set(room));
    }

    async fn acquire(
        &self,
        permits: &Arc<Semaphore>,
        holds_one: fn(&Connection) -> bool,
    ) -> OwnedSemaphorePermit {
        loop {
            if permits.available_permits() == 0 {
                self.evict_one(holds_one);
            }
            if let Ok(Ok(permit)) = timeout(EVICT_EVERY, permits.clone().acquire_owned()).await {
                return permit;
            }
        }
    }

    fn evict_one(&self, among: fn(&Connection) -> bool) {
        let (open, now) = (lock(&self.open), Instant::now());
        let candidates = open.values().filter(|it| among(it) && !it.evicted.is_cancelled());
        let ranked = candidates.filter_map(|connection| {
            let (phase, since) = *lock(&connection.phase);
            let spared = match phase {
                // Spare a new connection briefly, because in a burst its request is about to
                // arrive.
                ConnectionPhase::New | ConnectionPhase::Idle => Duration::from_secs(1),
                ConnectionPhase::Receiving => Duration::from_secs(5),
                ConnectionPhase::Waiting | ConnectionPhase::Storing => Duration::ZERO,
            };
            (since + spared <= now).then_some(((phase, since), connection))
        });
        if let Some((_, connection)) = ranked.min_by_key(|&(rank, _)| rank) {
            connection.evicted.cancel();
            connection.closing.cancel();
        }
    }

    pub fn forget(&self, number: u64) {
        let mut open = lock(&self.open);
        open.remove(&number);
        metrics::connections(open.len());
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn room_is_made_where_it_harms_least() {
        let (connections, drain) = (Connections::at_most(4), CancellationToken::new());
        let (long_ago, just_now) = (Instant::now() - FIRST_REQUEST, Instant::now() + NEXT_REQUEST);
        let mut all = Vec::new();
        for state in [
            (ConnectionPhase::Receiving, long_ago),
            (ConnectionPhase::Storing, long_ago),
            (ConnectionPhase::New, long_ago),
            (ConnectionPhase::New, just_now),
        ] {
            let (connection, _) = connections.admit(all.len() as u64, &drain).await;
            *lock(&connection.phase) = state;
            all.push(connection);
        }
        let dropped =
            || all.iter().map(|c| c.evicted().now_or_never().is_some()).collect::<Vec<_>>();

        connections.evict_one(|_| true);
        assert_eq!(dropped(), [false, false, true, false]);
        connections.evict_one(|_| true);
        assert!(all[1].closing.is_cancelled());
        assert_eq!(dropped(), [false, false, true, false]);
        connections.evict_one(|_| true);
        connections.evict_one(|_| true);
        assert_eq!(dropped(), [true, false, true, false]);
    }
}
