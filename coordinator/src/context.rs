//! The connections, clock and retry helpers that every part of the coordinator shares.

use std::sync::{Arc, atomic::AtomicU64};

use keylane_core::journal::Now;
use keylane_model::{Text, subjects::Asset};
use keylane_service::{
    broker::{Broker, BrokerError, Expect, Retry},
    clock::wall_clock,
    service::Service,
    telemetry::Tracer,
};
use tokio::time::Instant;

use crate::{failures::Failures, segment_index::SegmentIndexes};

pub struct Context {
    pub name: Text,
    pub service: Service,
    pub broker: Broker,
    /// A connection used only for JOURNAL, so that bulk traffic cannot delay a heartbeat.
    pub journal: Broker,
    /// How often that connection had dropped when JOURNAL was last seen to hold this leader's entries.
    pub journal_checked: AtomicU64,
    pub failures: Failures,
    pub indexes: SegmentIndexes,
    pub tracer: Arc<Tracer>,
    started: Instant,
}

impl Context {
    pub async fn connect(service: Service, name: Text) -> anyhow::Result<Self> {
        let broker = Broker::open(&service.config(), "coordinator").await?;
        let journal = broker.fork("journal").await?;
        Ok(Self {
            tracer: Tracer::start(&service, "coordinator"),
            name,
            service,
            broker,
            journal,
            journal_checked: AtomicU64::new(0),
            failures: Failures::default(),
            indexes: SegmentIndexes::default(),
            started: Instant::now(),
        })
    }

    pub fn now(&self) -> Now {
        Now { wall: wall_clock(), elapsed: self.started.elapsed() }
    }

    pub fn stream(&self, asset: Asset) -> String {
        self.broker.subjects().stream(asset)
    }

    /// Waits before the next try of a failed job. If the error suggests that a stream was deleted,
    /// creates it again.
    pub async fn back_off(&self, retry: &mut Retry, error: &BrokerError) {
        self.failures.note(retry.job(), error);
        retry.failed(error).await;
        if error.may_lack_stream()
            && let Err(error) = self.broker.create_deleted(&self.service.config()).await
            && error.is_fatal()
        {
            retry.failed(&error).await;
            tracing::debug!(%error, "cannot create what is missing");
        }
    }

    /// Repeats a call until it succeeds. `job` is the message that is logged while it fails.
    pub async fn retry_until_ok<T, F>(&self, job: &'static str, mut call: impl FnMut() -> F) -> T
    where
        F: Future<Output = Result<T, BrokerError>>,
    {
        let mut retry = Retry::new(job);
        loop {
            match call().await {
                Ok(value) => return value,
                Err(error) => self.back_off(&mut retry, &error).await,
            }
        }
    }

    /// Stores a message at least once.
    pub async fn store(&self, job: &'static str, subject: &str, payload: bytes::Bytes) -> u64 {
        self.retry_until_ok(job, || self.broker.store(subject, payload.clone(), Expect::Anything))
            .await
    }
}
