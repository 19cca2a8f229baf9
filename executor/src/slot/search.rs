//! Watches the pool's leases until a slot can be claimed.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use keylane_model::subjects::Asset;
use keylane_service::broker::{BrokerError, Retry};
use tokio::time::sleep;
use tracing::info;

use super::{Context, HEALTH, Tenure, lease};
use crate::lease::{Choice, Entry, Holder, SlotPicker, Standing};

const LOOK_EVERY: Duration = Duration::from_millis(250);

/// `None` if the executor is told to drain first.
pub(super) async fn claim(
    executor: &Arc<Context>,
    former: Option<u32>,
) -> Result<Option<(Arc<Tenure>, Holder)>, BrokerError> {
    let drain = &executor.service.drain;
    let mut slot_picker = SlotPicker::new(executor.name.clone(), executor.asked_slot, former);
    let mut retry = Retry::new("cannot claim a slot; trying again");
    while let Some(free) = drain.run_until_cancelled(find(executor, &mut slot_picker)).await {
        let (slot, revision) = free?;
        let tenure = Tenure::new(executor, slot);
        let mut holder = Holder::new(tenure.id, revision);
        let mut standing = Standing::Claiming;
        while standing == Standing::Claiming && !drain.is_cancelled() {
            match lease::hold(executor, &tenure, &mut holder).await {
                Ok(()) => {}
                Err(error) if error.is_fatal() => return Err(error),
                Err(error) => retry.failed(&error).await,
            }
            standing = lease::share_standing(&tenure, &mut holder);
        }
        if let Standing::Holding { .. } = standing {
            return Ok(Some((tenure, holder)));
        }
        // A claim that had no answer may have landed.
        executor.release(&tenure, &mut holder, 0).await;
    }
    Ok(None)
}

/// A free slot, and the revision that its claim must expect.
async fn find(executor: &Context, slot_picker: &mut SlotPicker) -> Result<(u32, u64), BrokerError> {
    let (pool, health) = (&*executor.pool, &executor.service.health);
    let mut retry = Retry::new("cannot read the pool's leases; trying again");
    let mut said = None;
    loop {
        let entries = match last_entries(executor).await {
            Ok(entries) => entries,
            Err(error) if error.is_fatal() => return Err(error),
            Err(error) => {
                health.not_ready(HEALTH, error.to_string());
                executor.doubt_streams.notify_one();
                retry.failed(&error).await;
                continue;
            }
        };
        let slots = executor.service.config().rules.pools.get(pool).copied().flatten();
        let choice = slot_picker.choose(&entries, slots);
        let news = said.replace(choice) != Some(choice);
        match choice {
            Choice::Claim { slot, revision } => return Ok((slot, revision)),
            Choice::Await { slot } => {
                health.not_ready(HEALTH, format!("waiting for slot {slot}"));
                if news {
                    let entry = entries.iter().find(|entry| entry.lease.slot == slot);
                    let holder = entry.map(|entry| &*entry.lease.name);
                    let why = "it is held until released, or until a coordinator sees it lapse";
                    info!(slot, pool, holder, why, "waiting for slot");
                }
            }
            Choice::StandBy => {
                // Standing by is its job, and must not hold up a rollout.
                health.ready(HEALTH);
                if news {
                    info!(pool, slots, "standing by");
                }
            }
        }
        sleep(LOOK_EVERY).await;
    }
}

async fn last_entries(executor: &Context) -> Result<Vec<Entry>, BrokerError> {
    let broker = &executor.leases;
    if !broker.is_connected() {
        return Err(lease::disconnected());
    }
    let stream = broker.subjects().stream(Asset::Control);
    let filter = broker.subjects().lease(&executor.pool, "*");
    let subjects = broker.stored_subjects(&stream, &filter).await?.into_keys();
    let entries: Vec<Option<Entry>> = stream::iter(subjects)
        .map(|subject: String| async move { lease::last_entry(broker, &subject).await })
        .buffered(16)
        .try_collect()
        .await?;
    Ok(entries.into_iter().flatten().collect())
}
