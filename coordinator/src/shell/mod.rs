//! The shell: all the I/O around the core.
//!
//! `follow` keeps a standby current until it wins the journal. `lead` is then the one task that
//! holds the core; it is fed by `intake` and `control`, writes through `commit`, and hands what is
//! committed to `tasks` and `outcomes`. The rest keeps the broker's disk bounded and answers
//! operators.

mod aside;
mod commit;
mod control;
mod follow;
mod inputs;
mod intake;
mod lead;
mod metrics;
mod orphans;
mod outcomes;
mod prepare;
mod queries;
mod rules;
mod snapshots;
mod stream;
mod tasks;
mod trim;

use std::{sync::Arc, time::Instant};

use keylane_model::{Text, subjects::Asset};
use keylane_service::{
    broker::{Broker, BrokerError, Expect, Retry},
    clock::wall_clock,
    service::Service,
};

use crate::journal::Now;

/// What every part of the shell shares.
pub struct Shell {
    name: Text,
    service: Service,
    broker: Broker,
    /// Carries only the journal, so that no bulk traffic delays a heartbeat.
    journal: Broker,
    started: Instant,
}

impl Shell {
    fn now(&self) -> Now {
        Now { wall: wall_clock(), elapsed: self.started.elapsed() }
    }

    fn stream(&self, asset: Asset) -> String {
        self.broker.subjects().stream(asset)
    }

    /// Paces a job that failed, and creates its stream again if that is what it lacks.
    async fn failed(&self, retry: &mut Retry, error: &BrokerError) {
        retry.failed(error).await;
        if error.may_lack_stream()
            && let Err(error) = self.broker.create_deleted(&self.service.config()).await
            && error.is_fatal()
        {
            retry.failed(&error).await;
            tracing::debug!(%error, "cannot create what is missing");
        }
    }

    /// Repeats a call until it succeeds. `job` is what the log says meanwhile.
    async fn persist<T, F>(&self, job: &'static str, mut call: impl FnMut() -> F) -> T
    where
        F: Future<Output = Result<T, BrokerError>>,
    {
        let mut retry = Retry::new(job);
        loop {
            match call().await {
                Ok(value) => return value,
                Err(error) => self.failed(&mut retry, &error).await,
            }
        }
    }

    /// Stores a message at least once.
    async fn store(&self, job: &'static str, subject: &str, payload: bytes::Bytes) -> u64 {
        self.persist(job, || self.broker.store(subject, payload.clone(), Expect::Anything)).await
    }
}

pub async fn run(service: Service, name: Text) -> anyhow::Result<()> {
    metrics::describe();
    let (health, drain) = (service.health.clone(), service.drain.clone());
    health.not_ready("coordinator", "waiting for the broker");
    let connect = async {
        let broker = Broker::open(&service.config(), "coordinator").await?;
        let journal = broker.fork("journal").await?;
        anyhow::Ok(Arc::new(Shell { name, service, broker, journal, started: Instant::now() }))
    };
    let Some(shell) = drain.run_until_cancelled(connect).await.transpose()? else { return Ok(()) };
    shell.broker.announce(&shell.service, "coordinator", &shell.name);
    let Some(sent) = drain.run_until_cancelled(rules::apply(&shell)).await else { return Ok(()) };
    sent?;
    let _reloads = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(rules::apply_on_reload(
        shell.clone(),
    )));

    let mut lost_writes = None;
    loop {
        let Some(won) =
            drain.run_until_cancelled(follow::until_won(&shell, &mut lost_writes)).await
        else {
            return Ok(());
        };
        let (leader, claim) = won?;
        match lead::lead(&shell, leader, claim, lost_writes.take()).await? {
            None => return Ok(()),
            Some(commit::Deposed::ByAnother) => tracing::warn!("another coordinator took over"),
            Some(commit::Deposed::ByLostWrites(detail)) => {
                tracing::error!(detail, "the broker lost writes");
                lost_writes = Some(detail);
            }
        }
    }
}
