//! Carries out the writes that a [`LeaseHolder`] calls for.

use std::{sync::Arc, time::Duration};

use keylane_model::{
    subjects::Asset,
    wire::{Control, Lease, LeaseState},
};
use keylane_service::broker::{Broker, BrokerError, Expect, Lookup, Retry};
use tokio::time::Instant;
use tracing::{info, warn};

use super::{
    holder::{LeaseHolder, LeaseStatus, write_timeout},
    route_list::RouteList,
    stored::StoredLease,
};
use crate::{
    clock,
    state::{ExecutorState, HEALTH, LAST_TRIES},
    tenure::Tenure,
};

/// The least time between two warnings about failed renewals.
const WARN_EVERY: Duration = Duration::from_secs(30);

/// Renews until the lease is lost or the tenure is over.
pub(crate) async fn keep_renewing(
    executor: Arc<ExecutorState>,
    tenure: Arc<Tenure>,
    mut holder: LeaseHolder,
) -> LeaseHolder {
    let (mut warned, mut routes) = (None::<Instant>, RouteList::default());
    while let LeaseStatus::Holding { until } = share_status(&tenure, &mut holder) {
        tokio::select! {
            biased;
            () = tenure.stop_renewing.cancelled() => break,
            () = clock::sleep_until(holder.due().min(until)) => {}
            () = executor.offer_changed.notified() => {}
        }
        if !matches!(share_status(&tenure, &mut holder), LeaseStatus::Holding { .. }) {
            break;
        }
        match tenure
            .stop_renewing
            .run_until_cancelled(renew(&executor, &tenure, &mut holder, &mut routes))
            .await
        {
            Some(Ok(())) => executor.service.health.ready(HEALTH),
            Some(Err(error)) => {
                executor.service.health.not_ready(HEALTH, format!("cannot renew: {error}"));
                if warned.is_none_or(|at| at.elapsed() > WARN_EVERY) {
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
pub(super) fn share_status(tenure: &Tenure, holder: &mut LeaseHolder) -> LeaseStatus {
    let status = holder.status(clock::now());
    match status {
        LeaseStatus::Holding { until } => {
            tenure.deadline.send_if_modified(|old| std::mem::replace(old, until) != until);
        }
        LeaseStatus::Lost(_) => tenure.lose(),
        LeaseStatus::Claiming | LeaseStatus::Refused => {}
    }
    status
}

async fn renew(
    executor: &ExecutorState,
    tenure: &Tenure,
    holder: &mut LeaseHolder,
    routes: &mut RouteList,
) -> Result<(), BrokerError> {
    let duration = executor.service.config().lease;
    let mut holding = executor.holding(tenure, duration);
    routes.shorten(&mut holding);
    if write(executor, tenure, holder, LeaseState::Held(holding), duration).await? {
        routes.handle_stored();
        if !routes.knows_leader() {
            // This must be over before the next renewal is due.
            let spare = holder.due().saturating_sub(clock::now());
            routes.look_at_leader(&executor.leases.with_timeout(spare)).await;
        }
    }
    Ok(())
}

pub(super) async fn claim(
    executor: &ExecutorState,
    tenure: &Tenure,
    holder: &mut LeaseHolder,
) -> Result<(), BrokerError> {
    let duration = executor.service.config().lease;
    let state = LeaseState::Held(executor.holding(tenure, duration));
    write(executor, tenure, holder, state, duration).await.map(drop)
}

/// Releases the slot. An executor that is exiting gives up after [`LAST_TRIES`].
pub(crate) async fn release(
    executor: &ExecutorState,
    tenure: &Tenure,
    holder: &mut LeaseHolder,
    started_below: u64,
) {
    let exiting = async {
        executor.service.drain.cancelled().await;
        tokio::time::sleep(LAST_TRIES).await;
    };
    tokio::select! {
        () = write_release(executor, tenure, holder, started_below) => {}
        () = exiting => warn!(slot = tenure.slot, "cannot release the slot; it will lapse"),
    }
}

/// Returns once the lease subject no longer shows the tenure as held.
async fn write_release(
    executor: &ExecutorState,
    tenure: &Tenure,
    holder: &mut LeaseHolder,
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

/// Writes one entry and gives the answer to `holder`. Returns whether this write was stored.
async fn write(
    executor: &ExecutorState,
    tenure: &Tenure,
    holder: &mut LeaseHolder,
    state: LeaseState,
    duration: Duration,
) -> Result<bool, BrokerError> {
    let (pool, name) = (executor.pool.clone(), executor.name.clone());
    let subject = executor.leases.subjects().lease(&pool, tenure.slot);
    let lease = Lease { pool, slot: tenure.slot, tenure: tenure.id, name, state };
    let expected = holder.begin_write(clock::now(), duration);
    let status = share_status(tenure, holder);
    let timeout = write_timeout(duration);
    // While no deadline is running, give a slow broker more time.
    let broker = match status {
        LeaseStatus::Holding { .. } => executor.leases.with_timeout(timeout),
        LeaseStatus::Claiming | LeaseStatus::Refused | LeaseStatus::Lost(_) => {
            executor.leases.with_timeout(timeout.max(Duration::from_secs(2)))
        }
    };
    let exchange = async {
        broker.require_connection()?;
        match broker.store(&subject, lease.encode(), Expect::LastOnSubject(expected)).await {
            Ok(revision) => Ok(Ok(revision)),
            Err(error) if error.is_mismatch() => {
                last_entry(&broker, &subject, expected).await.map(Err)
            }
            Err(error) => Err(error),
        }
    };
    let answer = match status {
        LeaseStatus::Holding { until } => tokio::select! {
            answer = exchange => answer,
            () = clock::sleep_until(until) => Err(BrokerError::TimedOut(timeout)),
        },
        LeaseStatus::Claiming | LeaseStatus::Refused | LeaseStatus::Lost(_) => exchange.await,
    };
    match &answer {
        Ok(Ok(revision)) => holder.handle_stored(clock::now(), *revision),
        Ok(Err(last)) => holder.handle_conflict(clock::now(), last.as_ref()),
        Err(_) => {
            holder.handle_unknown(clock::now());
            executor.check_streams.notify_one();
        }
    }
    answer.map(|answer| answer.is_ok())
}

/// `known` is a revision that the subject has had, or 0. An earlier one is returned only if the
/// broker has really lost that.
pub(super) async fn last_entry(
    broker: &Broker,
    subject: &str,
    known: u64,
) -> Result<Option<StoredLease>, BrokerError> {
    let stream = broker.subjects().stream(Asset::Control);
    let last = broker.stored_message_since(&stream, Lookup::LastOn(subject), known).await?;
    let Some(message) = last else { return Ok(None) };
    let why = match Control::decode(&message.payload) {
        Ok(Control::Lease(lease)) => return Ok(Some(StoredLease { revision: message.seq, lease })),
        Ok(_) => "it is no lease".into(),
        Err(error) => error.to_string(),
    };
    Err(BrokerError::Unusable(format!("cannot read the last message on {subject}: {why}")))
}
