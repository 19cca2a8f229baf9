//! An executor's life: find a slot, hold it for a tenure, and find one again if that ends.

use std::sync::{Arc, atomic::Ordering};

use anyhow::bail;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, info};

use crate::{
    clock,
    guard::DEFAULT_GRACE,
    lease::{LeaseHolder, LeaseStatus, search, writer},
    metrics,
    state::{ExecutorState, HEALTH, LAST_TRIES},
    tasks::receiver,
    tenure::Tenure,
};

impl ExecutorState {
    /// Returns once drained.
    pub async fn serve(self: &Arc<Self>) -> anyhow::Result<()> {
        let mut former = None;
        let mut claimed = Ok(());
        while !self.service.drain.is_cancelled() {
            match search::claim(self, former).await {
                Ok(Some((tenure, holder))) => {
                    former = Some(tenure.slot);
                    self.hold(tenure, holder).await?;
                }
                Ok(None) => {}
                Err(error) => {
                    claimed = Err(error.into());
                    break;
                }
            }
        }
        for tenure in self.tenures() {
            tokio::select! {
                () = tenure.all_reported() => {}
                () = self.abort_deadline() => bail!(
                    "results are not stored ({} of them); the coordinator counts those tasks lost",
                    self.unfinished()
                ),
            }
            tenure.finished_guards.close();
            tenure.finished_guards.wait().await;
        }
        if self.broker.is_connected() {
            // Flush the last acks, or their messages would stay in WORK until the slot's next
            // holder came.
            let _ = timeout(LAST_TRIES, self.broker.client().flush()).await;
        }
        self.gave_up.get().map_or(claimed, |why| Err(anyhow::anyhow!(why.clone())))
    }

    async fn hold(
        self: &Arc<Self>,
        tenure: Arc<Tenure>,
        holder: LeaseHolder,
    ) -> anyhow::Result<()> {
        let (slot, pool, name) = (tenure.slot, &*self.pool, &*self.name);
        self.remember(&tenure);
        let renewals =
            self.lease_runtime.spawn(writer::keep_renewing(self.clone(), tenure.clone(), holder));
        let renewals = AbortOnDropHandle::new(renewals);
        // Spawned, so that tasks are received on a worker thread, where their actions can start
        // without a thread switch.
        let receiver =
            AbortOnDropHandle::new(tokio::spawn(receiver::run(self.clone(), tenure.clone())));
        info!(slot, pool, name, "holding slot");
        self.service.health.ready(HEALTH);
        metrics::slot_held().set(1);

        tokio::select! {
            () = self.drain(&tenure) => {}
            () = tenure.lost.cancelled() => {}
            () = self.abort_deadline() => {}
        }
        receiver.abort();
        let _ = receiver.await;
        self.service.health.ready(receiver::HEALTH);
        let started_below = tenure.ledger.close();
        tenure.stop_renewing.cancel();
        let mut holder = renewals.await?;
        metrics::slot_held().set(0);
        self.service.health.not_ready(HEALTH, "it holds no slot");
        if let LeaseStatus::Lost(cause) = holder.status(clock::now()) {
            tenure.lose();
            metrics::leases_lost().increment(1);
            error!(slot, pool, name, %cause, "lease lost; stopping idempotent actions");
        }
        tokio::select! {
            biased;
            _ = async { tokio::join!(tenure.workers.end(), tenure.leased_reported()) } => {}
            // Do not release the slot, since a release tells the coordinator that the results are
            // stored.
            () = self.abort_deadline() => return Ok(()),
        }
        writer::release(self, &tenure, &mut holder, started_below).await;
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
        tenure.workers.end().await;
    }

    /// Completes when, after a second signal, actions have had time to stop and their results to be
    /// stored.
    async fn abort_deadline(&self) {
        self.service.abort.cancelled().await;
        let signalled = *self.aborted_at.get_or_init(Instant::now);
        // Only an action that still runs may use up its grace, and not one whose result waits.
        let mut stopped = signalled + DEFAULT_GRACE;
        loop {
            sleep_until(stopped).await;
            let longest = signalled + self.runner.longest_grace();
            if longest <= stopped {
                return sleep_until(stopped + LAST_TRIES).await;
            }
            stopped = longest.min(stopped + LAST_TRIES);
        }
    }
}
