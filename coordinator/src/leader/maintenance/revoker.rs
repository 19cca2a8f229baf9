//! Writes the revocations of expired leases to CONTROL.

use std::{sync::Arc, time::Duration};

use keylane_core::journal::{Revocation, RevokeBy};
use keylane_model::{subjects::Asset, wire::Control};
use keylane_service::broker::{BrokerError, Expect, Lookup};
use tokio::task::{JoinError, JoinSet};

use crate::context::Context;

pub struct Revoker {
    context: Arc<Context>,
    running: JoinSet<()>,
}

impl Revoker {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, running: JoinSet::new() }
    }

    /// Tries once. The leader repeats a revocation until it reads it back from CONTROL.
    pub fn start(&mut self, revocation: Revocation) {
        let context = self.context.clone();
        self.running.spawn(async move {
            if let Err(error) = revoke(&context, revocation).await {
                tracing::debug!(%error, "cannot revoke a lease");
            }
        });
    }

    pub async fn finished(&mut self) -> Option<Result<(), JoinError>> {
        self.running.join_next().await
    }
}

async fn revoke(context: &Context, revocation: Revocation) -> Result<(), BrokerError> {
    let broker = context.broker.with_timeout(Duration::from_secs(1));
    let subject = broker.subjects().lease(&revocation.lease.pool, revocation.lease.slot);
    let last = broker.message(&context.stream(Asset::Control), Lookup::LastOn(&subject)).await?;
    let last = last.map(|message| match Control::decode(&message.payload) {
        Ok(Control::Lease(lease)) => (message.seq, lease.tenure),
        Ok(_) | Err(_) => (message.seq, revocation.lease.tenure),
    });
    let (subject, expect) = match revocation.method(last) {
        None => return Ok(()),
        Some(RevokeBy::Command) => (broker.subjects().commands(), Expect::Anything),
        Some(RevokeBy::Replacing(seq)) => (subject, Expect::LastOnSubject(seq)),
    };
    broker.store(&subject, revocation.lease.encode(), expect).await.map(drop)
}
