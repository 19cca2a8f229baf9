//! An executor's life: find a slot, hold it for a tenure, and find one again if that ends.

mod intake;
mod lease;
mod results;
mod room;
mod search;
mod tenure;

use std::{
    sync::{Arc, Mutex, OnceLock, PoisonError, atomic::Ordering},
    time::Duration,
};

use anyhow::bail;
use keylane_config::Config;
use keylane_model::{Text, wire::Holding};
use keylane_service::{
    broker::{Broker, Retry},
    service::Service,
};
use metrics::{counter, gauge};
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, info, warn};

pub(crate) use self::{room::Room, tenure::Tenure};
use crate::{
    action::Runner,
    clock,
    guard::GRACE,
    lease::{Holder, Standing},
    meters,
};

/// This service's part of `/readyz`.
pub(crate) const HEALTH: &str = "executor";

/// How long an executor that is about to exit keeps trying to reach the broker.
const LAST_TRIES: Duration = Duration::from_secs(3);

/// Ended tenures that are remembered, besides those with unfinished tasks.
const TENURES_KEPT: usize = 8;

pub(crate) struct Context {
    pub service: Service,
    pub name: Text,
    pub pool: Text,
    pub asked_slot: Option<u32>,
    pub room: Room,
    pub runner: Runner,
    /// For tasks and results.
    pub broker: Broker,
    /// A connection and a thread of their own, so that no action or traffic delays a renewal.
    pub leases: Broker,
    pub lease_runtime: Handle,
    /// Says that the room or the routes have changed.
    pub offer_changed: Notify,
    /// Says that a request failed in a way that a deleted stream would explain.
    pub doubt_streams: Notify,
    /// When the second signal was first noticed.
    pub aborted_at: OnceLock<Instant>,
    /// Set once a task has come in a newer format, which is why the executor drains.
    pub too_old: OnceLock<String>,
    /// Oldest first.
    pub tenures: Mutex<Vec<Arc<Tenure>>>,
}

impl Context {
    /// Returns once drained.
    pub async fn serve(self: &Arc<Self>) -> anyhow::Result<()> {
        let mut former = None;
        let mut refusal = Ok(());
        while !self.service.drain.is_cancelled() {
            match search::claim(self, former).await {
                Ok(Some((tenure, holder))) => {
                    former = Some(tenure.slot);
                    self.hold(tenure, holder).await?;
                }
                Ok(None) => {}
                Err(error) => {
                    refusal = Err(error.into());
                    break;
                }
            }
        }
        for tenure in self.tenures() {
            tokio::select! {
                () = tenure.all_reported() => {}
                () = self.out_of_patience() => bail!(
                    "results are not stored ({} of them); the coordinator counts those tasks lost",
                    self.unfinished()
                ),
            }
        }
        if self.broker.is_connected() {
            // Without their last acks, messages would stay until the slot's next holder came.
            let _ = timeout(LAST_TRIES, self.broker.client().flush()).await;
        }
        self.too_old.get().map_or(refusal, |why| Err(anyhow::anyhow!(why.clone())))
    }

    async fn hold(self: &Arc<Self>, tenure: Arc<Tenure>, holder: Holder) -> anyhow::Result<()> {
        let (slot, pool, name) = (tenure.slot, &*self.pool, &*self.name);
        self.remember(&tenure);
        let keeper = self.lease_runtime.spawn(lease::keep(self.clone(), tenure.clone(), holder));
        let keeper = AbortOnDropHandle::new(keeper);
        // On a worker rather than the caller's thread, so that actions start where it runs.
        let intake =
            AbortOnDropHandle::new(tokio::spawn(intake::run(self.clone(), tenure.clone())));
        info!(slot, pool, name, "holding slot");
        self.service.health.ready(HEALTH);
        gauge!(meters::SLOT_HELD).set(1);

        tokio::select! {
            () = self.drain(&tenure) => {}
            () = tenure.lost.cancelled() => {}
            () = self.out_of_patience() => {}
        }
        intake.abort();
        let _ = intake.await;
        self.service.health.ready(intake::HEALTH);
        let started_below = tenure.ledger.close();
        tenure.over.cancel();
        let mut holder = keeper.await?;
        gauge!(meters::SLOT_HELD).set(0);
        self.service.health.not_ready(HEALTH, "it holds no slot");
        if let Standing::Lost(cause) = holder.standing(clock::now()) {
            tenure.lose();
            counter!(meters::LEASES_LOST).increment(1);
            error!(slot, pool, name, %cause, "lease lost; stopping idempotent actions");
        }
        tokio::select! {
            biased;
            () = tenure.leased_reported() => {}
            // A release would vouch for results that are not stored.
            () = self.out_of_patience() => return Ok(()),
        }
        self.release(&tenure, &mut holder, started_below).await;
        Ok(())
    }

    /// Waits for a reason to leave the slot, and then until nothing runs on it.
    async fn drain(&self, tenure: &Tenure) {
        let mut config = self.service.config.clone();
        tokio::select! {
            () = self.service.drain.cancelled() => {}
            Ok(()) = async {
                let shrunk = config.wait_for(|config| {
                    let slots = config.rules.pools.get(&self.pool).copied().flatten();
                    slots.is_some_and(|slots| tenure.slot >= slots)
                });
                shrunk.await.map(drop)
            } => info!(slot = tenure.slot, "the pool no longer has this slot"),
        }
        tenure.ledger.close();
        tenure.draining.store(true, Ordering::Relaxed);
        self.offer_changed.notify_one();
        info!(slot = tenure.slot, tasks = tenure.ledger.unfinished(), "finishing running tasks");
        tenure.all_reported().await;
    }

    async fn release(&self, tenure: &Tenure, holder: &mut Holder, started_below: u64) {
        let exiting = async {
            self.service.drain.cancelled().await;
            sleep(LAST_TRIES).await;
        };
        tokio::select! {
            () = lease::release(self, tenure, holder, started_below) => {}
            () = exiting => warn!(slot = tenure.slot, "cannot release the slot; it will lapse"),
        }
    }

    /// Completes when a second signal has had the time that it takes.
    async fn out_of_patience(&self) {
        self.service.abort.cancelled().await;
        let signalled = *self.aborted_at.get_or_init(Instant::now);
        sleep_until(signalled + GRACE + LAST_TRIES).await;
    }

    /// What a lease entry says of `tenure` now.
    fn holding(&self, tenure: &Tenure, duration: Duration) -> Holding {
        // Actions that outlived an earlier tenure still take their room.
        let earlier = self.tenures().into_iter().filter(|other| other.id != tenure.id);
        let taken: u32 = earlier.map(|other| other.unleased()).sum();
        let draining = tenure.draining.load(Ordering::Relaxed);
        // In this order, so that the first is never above the second.
        let reported_below = tenure.ledger.reported_below();
        Holding {
            duration,
            room: if draining { 0 } else { self.room.offered().saturating_sub(taken) },
            routes: self.runner.actions().routes(),
            received_below: tenure.ledger.received_below(),
            reported_below,
        }
    }

    fn tenures(&self) -> Vec<Arc<Tenure>> {
        self.tenures.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn unfinished(&self) -> usize {
        self.tenures().iter().map(|tenure| tenure.ledger.unfinished()).sum()
    }

    fn remember(&self, tenure: &Arc<Tenure>) {
        let mut tenures = self.tenures.lock().unwrap_or_else(PoisonError::into_inner);
        let old = tenures.len().saturating_sub(TENURES_KEPT);
        tenures.extract_if(..old, |tenure| tenure.ledger.unfinished() == 0).for_each(drop);
        tenures.push(tenure.clone());
    }

    /// Creates deleted streams again. Never returns.
    pub async fn mend_streams(&self) {
        let mut retry = Retry::new("cannot check the pipeline's streams");
        loop {
            self.doubt_streams.notified().await;
            if self.broker.is_connected()
                && let Err(error) = self.broker.create_deleted(&self.service.config()).await
            {
                retry.failed(&error).await;
            }
            sleep(Duration::from_millis(250)).await;
        }
    }

    /// Applies each reload to the actions, and tells the coordinator. Never returns.
    pub async fn follow_reloads(&self, mut config: watch::Receiver<Arc<Config>>) {
        while config.changed().await.is_ok() {
            let config = config.borrow_and_update().clone();
            self.runner.reload(&config);
            self.offer_changed.notify_one();
        }
        std::future::pending().await
    }
}
