//! After lost writes, reads the last entry of every lease for the leader.

use std::{sync::Arc, time::Duration};

use keylane_core::journal::{Leader, Now};
use keylane_model::{
    subjects::Asset,
    wire::{Control, Lease},
};
use keylane_service::broker::{BrokerError, Lookup};
use tokio::task::JoinError;

use crate::{context::Context, job::Job};

/// Dispatch waits for the scan, so one that failed is soon tried again.
const RETRY_AFTER: Duration = Duration::from_millis(500);

/// Each entry with its sequence.
pub type Scanned = Result<Vec<(u64, Lease)>, BrokerError>;

pub struct LeaseScanner {
    context: Arc<Context>,
    job: Job<Scanned>,
}

impl LeaseScanner {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, job: Job::default() }
    }

    pub fn start_if_due(&mut self, leader: &mut Leader, now: Duration) {
        if self.job.may_start(now) && leader.begin_lease_scan() {
            self.job.start(last_entries(self.context.clone()));
        }
    }

    pub async fn finished(&mut self) -> Result<Scanned, JoinError> {
        self.job.finished().await
    }

    pub fn finish(&mut self, scanned: Scanned, leader: &mut Leader, now: Now) {
        if let Err(error) = &scanned {
            tracing::warn!(%error, "cannot read the leases; trying again");
            self.job.delay_until(now.elapsed + RETRY_AFTER);
        }
        leader.handle_lease_scan(scanned.ok(), now);
    }
}

async fn last_entries(context: Arc<Context>) -> Scanned {
    let (broker, stream) = (&context.broker, context.stream(Asset::Control));
    // A node that is behind lacks the newest entries.
    broker.stream_info_from_leader(&stream).await?;
    let mut entries = Vec::new();
    let subjects = broker.stored_subjects(&stream, &broker.subjects().lease("*", "*")).await?;
    for subject in subjects.into_keys() {
        if let Some(last) = broker.message(&stream, Lookup::LastOn(&subject)).await?
            && let Ok(Control::Lease(lease)) = Control::decode(&last.payload)
        {
            entries.push((last.seq, lease));
        }
    }
    Ok(entries)
}
