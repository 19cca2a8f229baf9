//! Watches the pool's leases until a slot can be claimed.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use keylane_model::subjects::Asset;
use keylane_service::broker::{BrokerError, Retry};
use tokio::time::sleep;
use tracing::info;

use super::{
    holder::{LeaseHolder, LeaseStatus},
    slot_picker::{SlotChoice, SlotPicker},
    stored::StoredLease,
    writer,
};
use crate::{
    state::{ExecutorState, HEALTH},
    tasks::results,
    tenure::Tenure,
};

const POLL_EVERY: Duration = Duration::from_millis(250);

/// `None` if the executor is told to drain first.
pub(crate) async fn claim(
    executor: &Arc<ExecutorState>,
    former: Option<u32>,
) -> Result<Option<(Arc<Tenure>, LeaseHolder)>, BrokerError> {
    let drain = &executor.service.drain;
    let mut slot_picker = SlotPicker::new(executor.name.clone(), executor.asked_slot, former);
    let mut retry = Retry::new("cannot claim a slot; trying again");
    while let Some(free) = drain.run_until_cancelled(find(executor, &mut slot_picker)).await {
        let (slot, revision) = free?;
        let (tenure, queue) = Tenure::new(slot);
        results::spawn_reporter(executor, &tenure, queue);
        let mut holder = LeaseHolder::new(tenure.id, revision);
        let mut status = LeaseStatus::Claiming;
        while status == LeaseStatus::Claiming && !drain.is_cancelled() {
            match writer::claim(executor, &tenure, &mut holder).await {
                Ok(()) => {}
                Err(error) if error.is_fatal() => return Err(error),
                Err(error) => retry.failed(&error).await,
            }
            status = writer::share_status(&tenure, &mut holder);
        }
        if let LeaseStatus::Holding { .. } = status {
            return Ok(Some((tenure, holder)));
        }
        // Release the slot, because a claim that got no answer may have been stored.
        writer::release(executor, &tenure, &mut holder, 0).await;
    }
    Ok(None)
}

/// A free slot, and the revision that its claim must expect.
async fn find(
    executor: &ExecutorState,
    slot_picker: &mut SlotPicker,
) -> Result<(u32, u64), BrokerError> {
    let (pool, health) = (&*executor.pool, &executor.service.health);
    let mut retry = Retry::new("cannot read the pool's leases; trying again");
    let mut logged = None;
    loop {
        let entries = match last_entries(executor).await {
            Ok(entries) => entries,
            Err(error) if error.is_fatal() => return Err(error),
            Err(error) => {
                health.not_ready(HEALTH, error.to_string());
                executor.check_streams.notify_one();
                retry.failed(&error).await;
                continue;
            }
        };
        let slots = executor.service.config().rules.pools.get(pool).copied().flatten();
        let choice = slot_picker.choose(&entries, slots);
        let is_new = logged.replace(choice) != Some(choice);
        match choice {
            SlotChoice::Claim { slot, revision } => return Ok((slot, revision)),
            SlotChoice::Await { slot } => {
                health.not_ready(HEALTH, format!("waiting for slot {slot}"));
                if is_new {
                    let entry = entries.iter().find(|entry| entry.lease.slot == slot);
                    let holder = entry.map(|entry| &*entry.lease.name);
                    let why = "it is held until released, or until a coordinator sees it lapse";
                    info!(slot, pool, holder, why, "waiting for slot");
                }
            }
            SlotChoice::StandBy => {
                // A standby counts as ready, or it would hold up a rollout.
                health.ready(HEALTH);
                if is_new {
                    info!(pool, slots, "standing by");
                }
            }
        }
        sleep(POLL_EVERY).await;
    }
}

async fn last_entries(executor: &ExecutorState) -> Result<Vec<StoredLease>, BrokerError> {
    let broker = &executor.leases;
    broker.require_connection()?;
    let stream = broker.subjects().stream(Asset::Control);
    let filter = broker.subjects().lease(&executor.pool, "*");
    let subjects = broker.stored_subjects(&stream, &filter).await?.into_keys();
    let entries: Vec<Option<StoredLease>> = stream::iter(subjects)
        .map(|subject: String| async move { writer::last_entry(broker, &subject, 0).await })
        .buffered(16)
        .try_collect()
        .await?;
    Ok(entries.into_iter().flatten().collect())
}
