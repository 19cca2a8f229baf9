//! How many actions run at once, and prefetch: tasks that wait here so that no round trip to the
//! coordinator leaves that room unused.
//!
//! - Tasks are prefetched only while the room turns over several times a second.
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

const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// Without prefetch after a task went back, in looks of [`LONGEST_WAIT`].
const LOOKS_OFF: u32 = 20;

pub(crate) struct Room {
    concurrency: u32,
    running: Semaphore,
    prefetching: AtomicBool,
    /// Both since the last look.
    entered: AtomicU32,
    turned_away: AtomicBool,
}

impl Room {
    pub fn new(concurrency: u32) -> Self {
        let (prefetching, entered, turned_away) = Default::default();
        let running = Semaphore::new(concurrency as usize);
        Self { concurrency, running, prefetching, entered, turned_away }
    }

    /// The tasks that the coordinator may send.
    pub fn offered(&self) -> u32 {
        ROOM.min(self.concurrency * (1 + u32::from(self.prefetching.load(Relaxed))))
    }

    /// A place for as long as an action runs, or `None` if none came free in time.
    pub async fn enter(&self) -> Option<SemaphorePermit<'_>> {
        let place = match self.running.try_acquire() {
            Ok(place) => Some(place),
            Err(_) => timeout(LONGEST_WAIT, self.running.acquire()).await.ok().and_then(Result::ok),
        };
        match place {
            Some(_) => _ = self.entered.fetch_add(1, Relaxed),
            None => self.turned_away.store(true, Relaxed),
        }
        place
    }

    /// Turns prefetch on and off, and says so to `changed`. Never returns.
    pub async fn adapt(&self, changed: &Notify) {
        let mut looks_off = 0u32;
        loop {
            sleep(LONGEST_WAIT).await;
            let turned_away = self.turned_away.swap(false, Relaxed);
            looks_off = if turned_away { LOOKS_OFF } else { looks_off.saturating_sub(1) };
            // Harder to begin than to go on, so that the offer does not flap.
            let was = self.prefetching.load(Relaxed);
            let needed = self.concurrency * if was { 1 } else { 2 };
            let is = self.entered.swap(0, Relaxed) >= needed && looks_off == 0;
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
        let (room, changed) = (Room::new(1), Notify::new());
        let story = async {
            for _ in 0..2 {
                assert!(room.enter().await.is_some());
            }
            assert_eq!(room.offered(), 1);
            changed.notified().await;
            assert_eq!(room.offered(), 2);

            let slow = room.enter().await;
            assert!(room.enter().await.is_none(), "the concurrency holds");
            drop(slow);
            let quick_for = async |looks| {
                for _ in 0..4 * looks {
                    assert!(room.enter().await.is_some());
                    sleep(LONGEST_WAIT / 4).await;
                }
            };
            quick_for(LOOKS_OFF / 2).await;
            assert_eq!(room.offered(), 1);
            quick_for(LOOKS_OFF).await;
            assert_eq!(room.offered(), 2);
        };
        tokio::select! {
            () = story => {}
            () = room.adapt(&changed) => {}
        }
    }
}
