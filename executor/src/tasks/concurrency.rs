//! Limits how many actions run at once. It may offer the coordinator more room than that, so that
//! the next tasks are already here (prefetched) when an action ends.
//!
//! - Tasks are prefetched only while actions are so quick that each permit is used several times a
//!   second.
//! - One that has waited for [`LONGEST_WAIT`] goes back untouched, to run elsewhere (P4), and
//!   prefetch then ends for a while.

use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use keylane_model::limits::ROOM;
use tokio::{
    sync::{Notify, Semaphore, SemaphorePermit},
    time::{sleep, timeout},
};

pub(crate) const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// For how many checks, [`LONGEST_WAIT`] apart, prefetch stays off after a task was handed back.
const CHECKS_OFF: u32 = 20;

pub(crate) struct ConcurrencyLimit {
    concurrency: u32,
    running: Semaphore,
    prefetching: AtomicBool,
    /// The actions that started since the last check, and whether a task was handed back since
    /// then.
    entered: AtomicU32,
    handed_back: AtomicBool,
}

impl ConcurrencyLimit {
    pub fn new(concurrency: u32) -> Self {
        let (prefetching, entered, handed_back) = Default::default();
        let running = Semaphore::new(concurrency as usize);
        Self { concurrency, running, prefetching, entered, handed_back }
    }

    /// How many tasks the coordinator may send.
    pub fn offered(&self) -> u32 {
        ROOM.min(self.concurrency * (1 + u32::from(self.prefetching.load(Relaxed))))
    }

    /// A permit to hold while the action runs, or `None` if none came free in time.
    pub async fn enter(&self) -> Option<SemaphorePermit<'_>> {
        let permit = match self.running.try_acquire() {
            Ok(permit) => Some(permit),
            Err(_) => timeout(LONGEST_WAIT, self.running.acquire()).await.ok().and_then(Result::ok),
        };
        match permit {
            Some(_) => _ = self.entered.fetch_add(1, Relaxed),
            None => self.handed_back.store(true, Relaxed),
        }
        permit
    }

    /// Turns prefetch on and off, and says so to `changed`. Never returns.
    pub async fn adapt(&self, changed: &Notify) {
        let mut checks_off = 0u32;
        loop {
            sleep(LONGEST_WAIT).await;
            let handed_back = self.handed_back.swap(false, Relaxed);
            checks_off = if handed_back { CHECKS_OFF } else { checks_off.saturating_sub(1) };
            // Starting to prefetch takes a higher rate than continuing, so that the offer does not
            // flap.
            let was = self.prefetching.load(Relaxed);
            let needed = self.concurrency * if was { 1 } else { 2 };
            let is = self.entered.swap(0, Relaxed) >= needed && checks_off == 0;
            if is != was {
                self.prefetching.store(is, Relaxed);
                changed.notify_one();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn quick_actions_are_prefetched_until_a_task_waits_behind_a_slow_one() {
        let (limit, changed) = (ConcurrencyLimit::new(1), Notify::new());
        let story = async {
            for _ in 0..2 {
                assert!(limit.enter().await.is_some());
            }
            assert_eq!(limit.offered(), 1);
            changed.notified().await;
            assert_eq!(limit.offered(), 2);

            let slow = limit.enter().await;
            assert!(limit.enter().await.is_none(), "the concurrency holds");
            drop(slow);
            let quick_for = async |checks| {
                for _ in 0..4 * checks {
                    assert!(limit.enter().await.is_some());
                    sleep(LONGEST_WAIT / 4).await;
                }
            };
            quick_for(CHECKS_OFF / 2).await;
            assert_eq!(limit.offered(), 1);
            quick_for(CHECKS_OFF).await;
            assert_eq!(limit.offered(), 2);
        };
        tokio::select! {
            () = story => {}
            () = limit.adapt(&changed) => {}
        }
    }
}
