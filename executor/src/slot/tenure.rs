//! What the parts of one tenure share.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use keylane_model::{TenureId, wire::TaskResult};
use keylane_service::random::nonce;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::{
    Context,
    intake::Receipt,
    results::{self, Reporter},
};
use crate::{clock, ledger::Ledger};

pub(crate) struct Tenure {
    pub id: TenureId,
    pub slot: u32,
    /// When idempotent actions must stop, on [`clock`]. Zero while the lease is not held.
    pub deadline: watch::Sender<Duration>,
    pub lost: CancellationToken,
    /// Ends the renewals.
    pub(super) over: CancellationToken,
    pub(super) draining: AtomicBool,
    pub(super) ledger: Arc<Ledger<Receipt>>,
    /// Running actions that the lease does not stop.
    pub(super) unleased: AtomicU32,
    /// Bounded by the room: the coordinator sends no more until results are stored.
    results: mpsc::UnboundedSender<TaskResult>,
    stored: Arc<Notify>,
}

impl Tenure {
    pub(super) fn new(executor: &Arc<Context>, slot: u32) -> Arc<Self> {
        let (results, queue) = mpsc::unbounded_channel();
        let tenure = Self {
            id: TenureId(nonce()),
            slot,
            deadline: watch::Sender::new(Duration::ZERO),
            lost: CancellationToken::new(),
            over: CancellationToken::new(),
            draining: AtomicBool::new(false),
            ledger: Arc::default(),
            unleased: AtomicU32::new(0),
            results,
            stored: Arc::default(),
        };
        tokio::spawn(results::run(Reporter {
            executor: Arc::downgrade(executor),
            tenure: tenure.id,
            ledger: tenure.ledger.clone(),
            queue,
            stored: tenure.stored.clone(),
        }));
        Arc::new(tenure)
    }

    /// Reads the clock, since after a freeze nothing else may have noticed yet.
    pub fn is_held(&self) -> bool {
        clock::now() < *self.deadline.borrow()
    }

    pub(super) fn lose(&self) {
        self.deadline.send_replace(Duration::ZERO);
        self.lost.cancel();
    }

    pub(super) fn report(&self, result: TaskResult) {
        // The reporter ends only with the executor.
        let _ = self.results.send(result);
    }

    pub(super) fn unleased(&self) -> u32 {
        self.unleased.load(Ordering::SeqCst)
    }

    pub(super) async fn all_reported(&self) {
        self.stored_until(|| self.ledger.unfinished() == 0).await;
    }

    /// Waits until only actions that outlive the lease lack a stored result.
    pub(super) async fn leased_reported(&self) {
        self.stored_until(|| self.ledger.unfinished() <= self.unleased() as usize).await;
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
