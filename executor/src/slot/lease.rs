//! Carries out the writes that a [`Holder`] calls for.

use std::{sync::Arc, time::Duration};

use keylane_model::{
    codec,
    subjects::Asset,
    wire::{Control, Lease, LeaseState},
};
use keylane_service::broker::{Broker, BrokerError, Expect, Lookup, Retry};
use tokio::time::Instant;
use tracing::{info, warn};

use super::{Context, HEALTH, Tenure};
use crate::{
    clock,
    lease::{Entry, Holder, Standing, write_timeout},
};

/// Between two warnings about renewals.
const CALM: Duration = Duration::from_secs(30);

/// Renews until the lease is lost or the tenure is over.
pub(super) async fn keep(
    executor: Arc<Context>,
    tenure: Arc<Tenure>,
    mut holder: Holder,
) -> Holder {
    let mut warned: Option<Instant> = None;
    while let Standing::Holding { until } = share_standing(&tenure, &mut holder) {
        tokio::select! {
            biased;
            () = tenure.over.cancelled() => break,
            () = clock::sleep_until(holder.due().min(until)) => {}
            () = executor.offer_changed.notified() => {}
        }
        if !matches!(share_standing(&tenure, &mut holder), Standing::Holding { .. }) {
            break;
        }
        match tenure.over.run_until_cancelled(hold(&executor, &tenure, &mut holder)).await {
            Some(Ok(())) => executor.service.health.ready(HEALTH),
            Some(Err(error)) => {
                executor.service.health.not_ready(HEALTH, format!("cannot renew: {error}"));
                if warned.is_none_or(|at| at.elapsed() > CALM) {
                    warn!(slot = tenure.slot, %error, "cannot renew the lease; trying again");
                    warned = Some(Instant::now());
                }
            }
            None => break,
        }
    }
    holder
}

/// Tells the tenure's actions, and through them their guards, how the lease stands.
pub(super) fn share_standing(tenure: &Tenure, holder: &mut Holder) -> Standing {
    let standing = holder.standing(clock::now());
    match standing {
        Standing::Holding { until } => {
            tenure.deadline.send_if_modified(|old| std::mem::replace(old, until) != until);
        }
        Standing::Lost(_) => tenure.lose(),
        Standing::Claiming | Standing::Refused => {}
    }
    standing
}

/// One claim or renewal.
pub(super) async fn hold(
    executor: &Context,
    tenure: &Tenure,
    holder: &mut Holder,
) -> Result<(), BrokerError> {
    let duration = executor.service.config().lease;
    let state = LeaseState::Held(executor.holding(tenure, duration));
    write(executor, tenure, holder, state, duration).await.map(drop)
}

/// Returns once the lease subject no longer shows the tenure as held.
pub(super) async fn release(
    executor: &Context,
    tenure: &Tenure,
    holder: &mut Holder,
    started_below: u64,
) {
    let mut retry = Retry::new("cannot release the slot; trying again");
    while holder.can_release() {
        let state = LeaseState::Released { started_below };
        match write(executor, tenure, holder, state, executor.service.config().lease).await {
            Ok(true) => return info!(slot = tenure.slot, "slot released"),
            Ok(false) => tokio::time::sleep(Duration::from_millis(5)).await,
            Err(error) => retry.failed(&error).await,
        }
    }
}

/// Returns whether this very write was stored, once the holder has the answer.
async fn write(
    executor: &Context,
    tenure: &Tenure,
    holder: &mut Holder,
    state: LeaseState,
    duration: Duration,
) -> Result<bool, BrokerError> {
    let (pool, name) = (executor.pool.clone(), executor.name.clone());
    let subject = executor.leases.subjects().lease(&pool, tenure.slot);
    let lease = Lease { pool, slot: tenure.slot, tenure: tenure.id, name, state };
    let expected = Expect::LastOnSubject(holder.begin_write(clock::now(), duration));
    let standing = share_standing(tenure, holder);
    let timeout = write_timeout(duration);
    // Without a deadline to keep, a slow broker is better waited for.
    let broker = match standing {
        Standing::Holding { .. } => executor.leases.with_timeout(timeout),
        Standing::Claiming | Standing::Refused | Standing::Lost(_) => {
            executor.leases.with_timeout(timeout.max(Duration::from_secs(2)))
        }
    };
    let exchange = async {
        if !broker.is_connected() {
            return Err(disconnected());
        }
        match broker.store(&subject, codec::encode(&Control::Lease(lease)), expected).await {
            Ok(revision) => Ok(Ok(revision)),
            Err(error) if error.is_mismatch() => last_entry(&broker, &subject).await.map(Err),
            Err(error) => Err(error),
        }
    };
    let answer = match standing {
        Standing::Holding { until } => tokio::select! {
            answer = exchange => answer,
            () = clock::sleep_until(until) => Err(BrokerError::TimedOut(timeout)),
        },
        Standing::Claiming | Standing::Refused | Standing::Lost(_) => exchange.await,
    };
    match &answer {
        Ok(Ok(revision)) => holder.handle_stored(clock::now(), *revision),
        Ok(Err(last)) => holder.handle_conflict(clock::now(), last.as_ref()),
        Err(_) => {
            holder.handle_unknown(clock::now());
            executor.doubt_streams.notify_one();
        }
    }
    answer.map(|answer| answer.is_ok())
}

pub(super) async fn last_entry(
    broker: &Broker,
    subject: &str,
) -> Result<Option<Entry>, BrokerError> {
    let stream = broker.subjects().stream(Asset::Control);
    let Some(message) = broker.message(&stream, Lookup::LastOn(subject)).await? else {
        return Ok(None);
    };
    let why = match codec::decode(&message.payload) {
        Ok(Control::Lease(lease)) => return Ok(Some(Entry { revision: message.seq, lease })),
        Ok(_) => "it is no lease".into(),
        Err(error) => error.to_string(),
    };
    Err(BrokerError::Unusable(format!("cannot read the last message on {subject}: {why}")))
}

pub(super) fn disconnected() -> BrokerError {
    BrokerError::Unreachable("the connection to the broker is down".into())
}
