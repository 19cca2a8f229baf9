//! Bounds the memory that tasks' bodies take, from their fetch until the action has consumed them.
//!
//! What a body turns into is known only once it is decoded, so a task may come to hold more than it
//! reserved. So only a few tasks decode at once, and none begins while the budget is overdrawn.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, watch};

/// The bytes that tasks hold at once. A task that needs more runs alone.
const BUDGET: u64 = 256 << 20;
const DECODES_AT_ONCE: usize = 2;

pub(super) struct MemoryBudget {
    held: watch::Sender<u64>,
    /// Keeps waiting tasks in order, so that small ones cannot starve a large one.
    queue: Mutex<()>,
    decodes: Arc<Semaphore>,
}

/// What one task holds, until it is dropped.
pub(super) struct Reservation {
    held: watch::Sender<u64>,
    bytes: u64,
}

impl MemoryBudget {
    pub fn new() -> Self {
        let decodes = Arc::new(Semaphore::new(DECODES_AT_ONCE));
        Self { held: watch::Sender::new(0), queue: Mutex::new(()), decodes }
    }

    /// Waits until `bytes` more fit. Nothing waits for zero bytes.
    pub async fn reserve(&self, bytes: u64) -> Reservation {
        let mut reservation = Reservation { held: self.held.clone(), bytes: 0 };
        let bytes = bytes.min(BUDGET);
        if bytes > 0 {
            let _first = self.queue.lock().await;
            self.until_at_most(BUDGET - bytes).await;
            reservation.set(bytes);
        }
        reservation
    }

    /// A permit to hold while decoding and rendering. Only tasks that have done so can overdraw the
    /// budget, and they wait for nothing here, so this cannot deadlock.
    pub async fn turn_to_decode(&self) -> Option<OwnedSemaphorePermit> {
        let turn = self.decodes.clone().acquire_owned().await.ok();
        self.until_at_most(BUDGET).await;
        turn
    }

    async fn until_at_most(&self, bytes: u64) {
        drop(self.held.subscribe().wait_for(|held| *held <= bytes).await);
    }
}

impl Reservation {
    /// Corrects it to what the task really holds, without waiting.
    pub fn set(&mut self, bytes: u64) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if before != bytes {
            self.held.send_modify(|held| *held = *held - before + bytes);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn an_overdraft_stops_fetching_and_decoding_but_not_small_tasks() {
        let budget = MemoryBudget::new();
        let reserve = |bytes| budget.reserve(bytes).now_or_never();
        let (mut first, _second) = (reserve(BUDGET / 2).unwrap(), reserve(1).unwrap());
        assert!(reserve(BUDGET / 2).is_none());

        first.set(BUDGET);
        assert!(reserve(1).is_none() && reserve(0).is_some());
        assert!(budget.turn_to_decode().now_or_never().is_none());

        drop(first);
        assert!(budget.turn_to_decode().now_or_never().is_some());
        assert!(reserve(BUDGET - 1).is_some() && reserve(2 * BUDGET).is_none());
    }
}
