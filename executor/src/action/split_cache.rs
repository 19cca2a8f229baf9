//! The bodies of splits, fetched and decoded once for all their elements.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use keylane_config::{
    body::{UNPACKED_BYTES, is_packed},
    template::Scope,
};
use keylane_model::{Event, ObjectRef};
use tokio::{sync::OnceCell, time::Instant};

/// The most bytes that are cached. The latest body is always cached, whatever its size.
const CACHED_BYTES: u64 = 64 << 20;
const CACHED_FOR: Duration = Duration::from_secs(5);

/// An event with its body, which is decoded on first use.
#[derive(Clone)]
pub(super) struct EventBody {
    pub scope: Scope,
    /// Whether decoding unpacks the body, which may then be of any size.
    pub packed: bool,
}

impl EventBody {
    pub fn new(event: &Event, body: &Bytes) -> Self {
        let packed = !body.is_empty() && is_packed(event.header("content-encoding"), body);
        Self { scope: Scope::new(event, body), packed }
    }
}

/// Least recently used first.
#[derive(Default)]
pub(super) struct SplitCache(Mutex<VecDeque<Entry>>);

struct Entry {
    object: ObjectRef,
    bytes: u64,
    used: Instant,
    fetched: Arc<OnceCell<EventBody>>,
}

impl SplitCache {
    /// Awaits `fetch` only if the event's body is not cached.
    pub async fn get<E>(
        &self,
        event: &Event,
        fetch: impl Future<Output = Result<EventBody, E>>,
    ) -> Result<EventBody, E> {
        let Some(object) = event.body.object() else { return fetch.await };
        let cell = self.touch(object, event.body.size());
        let fetched = cell.get_or_try_init(|| fetch).await?.clone();
        if fetched.packed {
            self.touch(object, UNPACKED_BYTES as u64);
        }
        Ok(fetched)
    }

    /// Makes the object the latest entry, of at least `bytes`.
    fn touch(&self, object: ObjectRef, bytes: u64) -> Arc<OnceCell<EventBody>> {
        let mut entries = self.entries();
        let index = entries.iter().position(|entry| entry.object == object);
        let (bytes, fetched) = match index.and_then(|index| entries.remove(index)) {
            Some(old) => (bytes.max(old.bytes), old.fetched),
            None => (bytes, Arc::default()),
        };
        while entries.iter().map(|entry| entry.bytes).sum::<u64>() + bytes > CACHED_BYTES
            && entries.pop_front().is_some()
        {}
        entries.push_back(Entry { object, bytes, used: Instant::now(), fetched: fetched.clone() });
        fetched
    }

    pub fn shed_idle(&self) {
        self.entries().retain(|entry| entry.used.elapsed() < CACHED_FOR);
    }

    fn entries(&self) -> MutexGuard<'_, VecDeque<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
