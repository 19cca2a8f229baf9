//! What the parts of one tenure share.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use dashmap::DashSet;
use keylane_model::{Fence, Protocol, TenureId, wire::TaskResult};
use keylane_service::{broker::Receipt, random::nonce};
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use crate::{clock, tasks::ledger::Ledger};

pub(crate) struct Tenure {
    pub id: TenureId,
    pub slot: u32,
    /// When idempotent actions must stop, on [`clock`]. Zero while the lease is not held.
    pub deadline: watch::Sender<Duration>,
    pub lost: CancellationToken,
    /// Ends the renewals.
    pub stop_renewing: CancellationToken,
    pub draining: AtomicBool,
    /// What the leader reads, as its last message of tasks said.
    pub leader_protocol: watch::Sender<Protocol>,
    pub ledger: Arc<Ledger<Receipt>>,
    /// Running actions that the lease does not stop.
    pub unleased: DashSet<Fence>,
    /// Bounded by the room: the coordinator sends no more until results are stored.
    results: mpsc::UnboundedSender<TaskResult>,
    /// Notified each time that results have been stored.
    pub stored: Arc<Notify>,
    pub workers: TenureWorkers,
    /// Tasks that tell a guard when its command's exit is stored.
    pub finished_guards: TaskTracker,
}

/// The worker processes of one tenure, which end before its slot is released.
#[derive(Default)]
pub(crate) struct TenureWorkers {
    ending: CancellationToken,
    living: TaskTracker,
}

impl TenureWorkers {
    /// Hold this while a process lives.
    pub fn enter(&self) -> TaskTrackerToken {
        self.living.token()
    }

    pub fn are_ending(&self) -> bool {
        self.ending.is_cancelled()
    }

    pub async fn ending(&self) {
        self.ending.cancelled().await;
    }

    /// Tells them to finish and exit, and waits for that.
    pub async fn end(&self) {
        self.ending.cancel();
        self.living.close();
        self.living.wait().await;
    }
}

impl Tenure {
    /// Also returns the queue of the results that are given to [`Self::report`].
    pub fn new(slot: u32) -> (Arc<Self>, mpsc::UnboundedReceiver<TaskResult>) {
        let (results, queue) = mpsc::unbounded_channel();
        let tenure = Self {
            id: TenureId(nonce()),
            slot,
            deadline: watch::Sender::new(Duration::ZERO),
            lost: CancellationToken::new(),
            stop_renewing: CancellationToken::new(),
            draining: AtomicBool::new(false),
            leader_protocol: watch::Sender::new(Protocol::FIRST),
            ledger: Arc::default(),
            unleased: DashSet::new(),
            results,
            stored: Arc::default(),
            workers: TenureWorkers::default(),
            finished_guards: TaskTracker::new(),
        };
        (Arc::new(tenure), queue)
    }

    /// Compares the deadline with the clock, because just after a freeze `lost` may not be
    /// cancelled yet.
    pub fn is_held(&self) -> bool {
        clock::now() < *self.deadline.borrow()
    }

    pub fn lose(&self) {
        self.deadline.send_replace(Duration::ZERO);
        self.lost.cancel();
    }

    pub fn report(&self, result: TaskResult) {
        // The reporter ends only with the executor.
        self.ledger.handle_ended(result, |result| drop(self.results.send(result)));
    }

    /// Waits until the result of the task with this number is stored.
    pub async fn reported(&self, number: u64) {
        self.stored_until(|| !self.ledger.is_unfinished(number)).await;
    }

    pub async fn all_reported(&self) {
        self.stored_until(|| self.ledger.unfinished() == 0).await;
    }

    /// Waits until only actions that outlive the lease lack a stored result.
    pub async fn leased_reported(&self) {
        self.stored_until(|| self.ledger.unfinished() <= self.unleased.len()).await;
    }

    async fn stored_until(&self, enough: impl Fn() -> bool) {
        loop {
            let stored = self.stored.notified();
            if enough() {
                return;
            }
            stored.await;
        }
    }
}
