//! Bounds the memory that bodies take between their first byte and being stored.
//!
//! A request reserves memory as its bytes arrive, so a slow one holds little. Half-read bodies
//! could then use up the pool and wait for each other for ever. To prevent that, one request at a
//! time may exceed the pool, and so can always finish.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const POOL_BYTES: usize = 96 << 20;
/// What each request may hold without drawing on the pool.
pub(super) const FREE_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub(super) struct MemoryBudget {
    pool: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
}

/// What one request holds, until it is dropped.
pub(super) struct Reservation<'a> {
    budget: &'a MemoryBudget,
    paid: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl MemoryBudget {
    pub fn new() -> Self {
        Self::of(POOL_BYTES)
    }

    fn of(bytes: usize) -> Self {
        Self { pool: Arc::new(Semaphore::new(bytes)), overdraft: Arc::new(Semaphore::new(1)) }
    }

    pub fn reserve(&self) -> Reservation<'_> {
        Reservation { budget: self, paid: None, overdraft: None }
    }
}

impl Reservation<'_> {
    /// Waits until the request may hold `bytes`. A small body never waits.
    pub async fn grow_to(&mut self, bytes: usize) {
        let due = bytes.saturating_sub(FREE_BYTES + self.paid());
        if due == 0 || self.overdraft.is_some() {
            return;
        }
        let due = u32::try_from(due).unwrap_or(u32::MAX);
        tokio::select! {
            biased;
            Ok(more) = self.budget.pool.clone().acquire_many_owned(due) => match &mut self.paid {
                Some(paid) => paid.merge(more),
                None => self.paid = Some(more),
            },
            Ok(turn) = self.budget.overdraft.clone().acquire_owned() => self.overdraft = Some(turn),
        }
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let due = bytes.saturating_sub(FREE_BYTES);
        if let Some(spare) = self.paid().checked_sub(due) {
            self.overdraft = None;
            drop(self.paid.as_mut().and_then(|paid| paid.split(spare)));
        }
    }

    fn paid(&self) -> usize {
        self.paid.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn gets(reservation: &mut Reservation, beyond_free: usize) -> bool {
        reservation.grow_to(FREE_BYTES + beyond_free).now_or_never().is_some()
    }

    #[test]
    fn with_the_pool_used_up_one_large_body_and_all_small_ones_go_on() {
        let budget = MemoryBudget::of(100);
        let [mut first, mut second, mut small] = [(); 3].map(|()| budget.reserve());
        assert!(gets(&mut first, 50) && gets(&mut second, 50));
        assert!(gets(&mut first, 1000));
        assert!(!gets(&mut second, 51));
        assert!(gets(&mut small, 0));
        first.shrink_to(0);
        assert!(gets(&mut second, 100) && second.overdraft.is_none());
    }
}
