//! Which ingest holds a bridge, and how far the bridge has got.
//!
//! A lease is the last entry on the bridge's subject, written by compare-and-set. Another ingest
//! takes it once it has seen that entry unchanged for the entry's duration. Unlike an executor,
//! the holder goes on until it reads a rival's entry, even through a broker outage: so two may
//! overlap, which each kind of bridge makes harmless.

use std::time::Duration;

use keylane_model::{Time, codec, codec::CodecError, subjects::Asset};
use keylane_service::{
    broker::{Broker, BrokerError, Expect, Lookup, Retry},
    random::nonce,
};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

/// A busy bridge records its cursor no more often than this.
const LEAST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_LOOK: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Cursor {
    /// All messages up to `seq` are stored, or were not for us.
    Stream { stream: String, created: Time, seq: u64 },
    /// No tick up to `through` is due any more.
    Cron { schedule: String, timezone: String, through: Time },
}

#[derive(Serialize, Deserialize)]
struct LeaseEntry {
    holder: u64,
    /// Zero once released.
    duration: Duration,
    cursor: Option<Cursor>,
}

impl codec::Stored for LeaseEntry {}

pub(super) struct BridgeLease {
    broker: Broker,
    subject: String,
    holder: u64,
    duration: Duration,
    /// The sequence of the last lease entry that we have seen.
    seq: u64,
}

impl BridgeLease {
    pub fn new(broker: &Broker, source: &str, duration: Duration) -> Self {
        let subject = broker.subjects().bridge(source);
        Self { broker: broker.clone(), subject, holder: nonce(), duration, seq: 0 }
    }

    /// Waits until the lease is ours, and gives the cursor that its last holder left.
    pub async fn acquire(&mut self) -> Option<Cursor> {
        let mut retry = Retry::new("cannot take the bridge's lease yet");
        let mut seen = None;
        loop {
            match self.try_acquire(&mut seen).await {
                Ok(Some(entry)) => return entry.cursor,
                Ok(None) => sleep(LONGEST_LOOK.min(self.duration / 3)).await,
                Err(error) if error.is_mismatch() => sleep(LEAST_PAUSE).await,
                Err(error) => {
                    // The holder may be unable to renew too, so start timing its lease again.
                    seen = None;
                    retry.failed(&error).await;
                }
            }
        }
    }

    async fn try_acquire(
        &mut self,
        seen: &mut Option<(u64, Instant)>,
    ) -> Result<Option<LeaseEntry>, BrokerError> {
        let (seq, last) = self.read().await?;
        let since = seen.filter(|&(known, _)| known == seq).map_or(Instant::now(), |(_, at)| at);
        *seen = Some((seq, since));
        let held =
            |last: &LeaseEntry| last.holder != self.holder && since.elapsed() < last.duration;
        if last.as_ref().is_some_and(held) {
            return Ok(None);
        }
        self.seq = seq;
        let entry = self.entry(self.duration, last.and_then(|last| last.cursor));
        self.write(&entry).await?;
        Ok(Some(entry))
    }

    /// Renews the lease with the latest cursor, and returns once another ingest has it.
    pub async fn keep(&mut self, mut cursor: watch::Receiver<Option<Cursor>>) {
        let mut retry = Retry::new("cannot renew the bridge's lease yet");
        loop {
            drop(timeout(self.duration / 3, cursor.changed()).await);
            loop {
                let entry = self.entry(self.duration, cursor.borrow_and_update().clone());
                match self.renew(&entry).await {
                    Ok(true) => break,
                    Ok(false) => return,
                    Err(error) => retry.failed(&error).await,
                }
            }
            retry.succeeded();
            sleep(LEAST_PAUSE.min(self.duration / 6)).await;
        }
    }

    /// Lets the next holder start at once. If this fails, the lease just runs out.
    pub async fn release(&mut self, cursor: Option<Cursor>) {
        drop(self.renew(&self.entry(Duration::ZERO, cursor)).await);
    }

    /// Whether the lease is still ours.
    async fn renew(&mut self, entry: &LeaseEntry) -> Result<bool, BrokerError> {
        match self.write(entry).await {
            Err(error) if error.is_mismatch() => {}
            other => return other.map(|()| true),
        }
        // The conflicting entry may be our own write that timed out, or CONTROL may have been
        // recreated.
        let (seq, last) = self.read().await?;
        if last.is_some_and(|last| last.holder != self.holder) {
            return Ok(false);
        }
        self.seq = seq;
        self.write(entry).await.map(|()| true)
    }

    fn entry(&self, duration: Duration, cursor: Option<Cursor>) -> LeaseEntry {
        LeaseEntry { holder: self.holder, duration, cursor }
    }

    async fn write(&mut self, entry: &LeaseEntry) -> Result<(), BrokerError> {
        self.broker.require_connection()?;
        let expect = Expect::LastOnSubject(self.seq);
        self.seq = self.broker.store(&self.subject, codec::encode(entry), expect).await?;
        Ok(())
    }

    async fn read(&self) -> Result<(u64, Option<LeaseEntry>), BrokerError> {
        self.broker.require_connection()?;
        let control = self.broker.subjects().stream(Asset::Control);
        let last = self.broker.message(&control, Lookup::LastOn(&self.subject)).await?;
        let Some(last) = last else { return Ok((0, None)) };
        match codec::decode(&last.payload) {
            Err(error @ CodecError::Newer(_)) => {
                Err(BrokerError::Unusable(format!("cannot read {}: {error}", self.subject)))
            }
            entry => Ok((last.seq, entry.ok())),
        }
    }
}
