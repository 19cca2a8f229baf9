//! What the parts of an executor share, across all its tenures.

use std::{
    sync::{Arc, Mutex, OnceLock, PoisonError, atomic::Ordering},
    time::Duration,
};

use keylane_config::Config;
use keylane_model::{
    Protocol, Text,
    wire::{Holding, still_running},
};
use keylane_service::{
    broker::{Broker, Retry},
    service::Service,
};
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use crate::{action::Runner, tasks::concurrency::ConcurrencyLimit, tenure::Tenure};

/// This service's part of `/readyz`.
pub(crate) const HEALTH: &str = "executor";

/// How long an executor that is about to exit keeps trying to reach the broker.
pub(crate) const LAST_TRIES: Duration = Duration::from_secs(3);

/// How often a secret that is missing is looked for.
const SECRET_RETRY: Duration = Duration::from_secs(2);

/// Ended tenures that are remembered, besides those with unfinished tasks.
const TENURES_KEPT: usize = 8;

pub(crate) struct ExecutorState {
    pub service: Service,
    pub name: Text,
    pub pool: Text,
    pub asked_slot: Option<u32>,
    pub concurrency: ConcurrencyLimit,
    pub runner: Runner,
    /// For tasks and results.
    pub broker: Broker,
    /// A connection and a thread of their own, so that no action or traffic delays a renewal.
    pub leases: Broker,
    pub lease_runtime: Handle,
    /// Notified when the room or the routes to offer have changed, so that the lease is renewed at
    /// once.
    pub offer_changed: Arc<Notify>,
    /// Notified when a request failed in a way that a deleted stream would explain.
    pub check_streams: Notify,
    /// When the second signal was first noticed.
    pub aborted_at: OnceLock<Instant>,
    /// Why the executor drains by itself: a task has come in a newer format, or none can come.
    pub gave_up: OnceLock<String>,
    /// Oldest first.
    pub tenures: Mutex<Vec<Arc<Tenure>>>,
}

impl ExecutorState {
    /// What a lease entry says of `tenure` now.
    pub fn holding(&self, tenure: &Tenure, duration: Duration) -> Holding {
        // Actions that still run from an earlier tenure count against the room.
        let earlier = self.tenures().into_iter().filter(|other| other.id != tenure.id);
        let mut running = Vec::from_iter(self.runner.survivors.running());
        earlier.for_each(|other| running.extend(other.unleased.iter().map(|fence| *fence)));
        let (taken, mut routes) = (running.len() as u32, self.runner.offered_routes());
        still_running::add_to(&mut routes, &running);
        let draining = tenure.draining.load(Ordering::Relaxed);
        // Read this before `received_below`, so that it is never the greater of the two.
        let reported_below = tenure.ledger.reported_below();
        Holding {
            protocol: Protocol::CURRENT,
            duration,
            room: if draining { 0 } else { self.concurrency.offered().saturating_sub(taken) },
            routes,
            received_below: tenure.ledger.received_below(),
            reported_below,
        }
    }

    pub fn tenures(&self) -> Vec<Arc<Tenure>> {
        self.tenures.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn unfinished(&self) -> usize {
        self.tenures().iter().map(|tenure| tenure.ledger.unfinished()).sum()
    }

    pub fn remember(&self, tenure: &Arc<Tenure>) {
        let mut tenures = self.tenures.lock().unwrap_or_else(PoisonError::into_inner);
        let old = tenures.len().saturating_sub(TENURES_KEPT);
        tenures.extract_if(..old, |tenure| tenure.ledger.unfinished() == 0).for_each(drop);
        tenures.push(tenure.clone());
    }

    /// Creates deleted streams again. Never returns.
    pub async fn recreate_streams(&self) {
        let mut retry = Retry::new("cannot check the pipeline's streams");
        loop {
            self.check_streams.notified().await;
            let check = async {
                self.broker.create_deleted(&self.service.config()).await?;
                self.runner.survivors.identify(&self.broker, &self.name).await
            };
            if self.broker.is_connected()
                && let Err(error) = check.await
            {
                retry.failed(&error).await;
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// Applies each reload to the actions, and each secret that appears or is lost, and tells the
    /// coordinator. Never returns.
    pub async fn follow_reloads(&self, mut config: watch::Receiver<Arc<Config>>) {
        loop {
            let catalog = self.runner.catalog();
            tokio::select! {
                biased;
                Ok(()) = config.changed() => {}
                () = sleep(SECRET_RETRY), if !catalog.missing.is_empty() => {
                    if !catalog.can_recover(&self.service.config()) {
                        continue;
                    }
                }
                () = self.runner.secret_lost.notified() => {}
            }
            let config = config.borrow_and_update().clone();
            self.runner.reload(&config);
            self.offer_changed.notify_one();
        }
    }
}
