//! Commands with `idempotent = false` that outlived an earlier executor of this name.
//!
//! Their guards keep their exits. This executor finds those guards, says in its lease which commands
//! still run, and stores each exit as a late result of the tenure that started it.

use std::{
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use dashmap::DashSet;
use futures_util::{StreamExt, stream::FuturesUnordered};
use keylane_model::{
    Digest, Fence, Protocol, Seq, TenureId, Text, codec, stored_record,
    subjects::Asset,
    wire::{Control, Task},
};
use keylane_service::broker::{Broker, BrokerError, Expect, Retry};
use tokio::{sync::Notify, time::interval};
use tracing::info;

use super::{exit, secrets::Secrets, stop::StopReason};
use crate::{
    guard::{Guards, Handover, Survivor},
    tenure::Tenure,
};

/// Rises if what a guard sends to a successor ever changes.
const VERSION: u32 = 1;
/// An earlier executor may die after this one has started.
const SEARCH_EVERY: Duration = Duration::from_secs(5);

/// What a successor must know of a task to report it.
struct Note {
    tenure: TenureId,
    leader: Protocol,
    number: u64,
    seq: Seq,
    fence: Fence,
    route: Text,
    id: Text,
    /// To be masked in its output. The guard has them anyway, for the command's environment.
    secrets: Vec<String>,
}

stored_record!(Note { tenure, leader, number, seq, fence, route, id, secrets });

#[derive(Default)]
pub(crate) struct Survivors {
    /// How the addresses of this name's guards begin.
    prefix: RwLock<Option<String>>,
    met: DashSet<String>,
    running: DashSet<Fence>,
}

impl Survivors {
    /// Two pipelines on one host may have the same name, so the address also holds when this one's
    /// CONTROL was made. Call it again when that may have changed.
    pub async fn identify(&self, broker: &Broker, name: &str) -> Result<(), BrokerError> {
        if cfg!(target_os = "linux") && Guards::are_available() {
            let stream = broker.subjects().stream(Asset::Control);
            let created = broker.stream_info(&stream).await?.created.0.to_le_bytes();
            let scope = Digest::of(&[stream.as_bytes(), &created, name.as_bytes()]);
            let prefix = format!("keylane/guard/{VERSION}/{:032x}/", scope.0);
            *self.prefix.write().unwrap_or_else(PoisonError::into_inner) = Some(prefix);
        }
        Ok(())
    }

    fn prefix(&self) -> Option<String> {
        self.prefix.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn handover(
        &self,
        task: &Task,
        tenure: &Tenure,
        secrets: &Secrets,
    ) -> Option<Handover> {
        let Task { number, seq, fence, .. } = *task;
        let (route, id, leader) =
            (task.route.clone(), task.id.clone(), *tenure.leader_protocol.borrow());
        let secrets = secrets.exposed();
        let mut note = Vec::new();
        let written = Note { tenure: tenure.id, leader, number, seq, fence, route, id, secrets };
        codec::write_into(&written, &mut note).ok()?;
        Some(Handover { address: format!("{}{fence}", self.prefix()?), note: note.into() })
    }

    pub fn running(&self) -> impl Iterator<Item = Fence> {
        self.running.iter().map(|fence| *fence)
    }

    /// Never returns.
    pub async fn adopt(&self, broker: &Broker, offer_changed: &Arc<Notify>) {
        let (mut searches, mut adopted) = (interval(SEARCH_EVERY), FuturesUnordered::new());
        loop {
            tokio::select! {
                _ = searches.tick() => {
                    let found = self.prefix().into_iter().flat_map(|it| Survivor::find(&it));
                    for address in found.filter(|address| self.met.insert(address.clone())) {
                        adopted.push(async move {
                            self.report(&address, broker, offer_changed).await;
                            self.met.remove(&address);
                        });
                    }
                }
                Some(()) = adopted.next() => {}
            }
        }
    }

    async fn report(&self, address: &str, broker: &Broker, offer_changed: &Notify) -> Option<()> {
        let (mut survivor, note) = Survivor::meet(address).await?;
        let Note { tenure, leader, number, seq, fence, route, id, secrets } =
            codec::read(&note).ok()?;
        info!(route = &*route, id = &*id, "found a command that outlived its executor");
        self.running.insert(fence);
        offer_changed.notify_one();
        if let Some(exit) = survivor.exit().await {
            // Only a cancel or a second signal stops such a command, and either way it was cut short.
            let ended = exit::attempt_end(exit, StopReason::Aborted);
            let result = Secrets::from(secrets).conclude(number, seq, fence, ended);
            let (error, subject) = (result.error.clone(), broker.subjects().results());
            let payload = Control::encode_results(tenure, vec![result], leader);
            let mut retry = Retry::new("cannot store a result; keeping it");
            while let Err(error) = broker.store(&subject, payload.clone(), Expect::Anything).await {
                retry.failed(&error).await;
            }
            info!(
                route = &*route,
                id = &*id,
                error,
                "reported a command that outlived its executor"
            );
            survivor.confirm_stored().await;
        }
        self.running.remove(&fence);
        offer_changed.notify_one();
        Some(())
    }
}
