//! Creating the streams that are missing, with caps that fit the broker's room.

use std::time::Duration;

use bytesize::ByteSize;
use keylane_config::Config;
use keylane_model::subjects::Asset;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    api::StreamInfo,
    caps::{self, HALVINGS, halvings_of, lacks_room, no_room},
    error::{BrokerError, code},
    handle::Broker,
    marks::{PROBING, UNCAPPED, is_marked, unmark},
};

/// The server reports a stream as gone before it removes its folder, and a stream that is created
/// in between loses its files for good.
const DELETION: Duration = Duration::from_secs(1);
/// Longer than a cluster's nodes take to report the room that they have set aside.
const REPORTED_WITHIN: Duration = Duration::from_secs(20);
/// Longer than a server takes from setting a stream's room aside to listing the stream.
const LISTED_WITHIN: Duration = Duration::from_secs(2);

impl Broker {
    /// Creates the streams that are missing, and refuses any that would break a promise.
    pub async fn create_missing(&self, config: &Config) -> Result<(), BrokerError> {
        let mut found = Vec::new();
        // JOURNAL is created first and so looked for last. Else another service's first start could
        // look like a pipeline that has lost it.
        for asset in Asset::ALL.into_iter().rev() {
            found.push((asset, self.existing(asset).await?));
        }
        self.check_max_payload()?;
        let is_set_up = |info: &StreamInfo| !is_marked(info, PROBING) && !is_marked(info, UNCAPPED);
        if found.iter().all(|(_, info)| info.as_ref().is_some_and(is_set_up)) {
            return Ok(());
        }
        self.recreate(config, &found).await?;
        let halvings = self.create_journal(config).await?;
        for asset in Asset::ALL.into_iter().filter(|&asset| asset != Asset::Journal) {
            if self.existing(asset).await?.is_none() {
                let cap = caps::cap(asset, config, halvings);
                match self.create_after_probe(self.settings(asset, config, cap)).await {
                    Err(error) if lacks_room(&error) => {
                        self.await_rival(asset, &error, caps::total(config, halvings)).await?;
                    }
                    created => created?,
                }
            }
        }
        Ok(())
    }

    /// The room that `asset` lacks may have gone to the same stream, as another service created it.
    /// If that stream does not appear, the broker is too small for the `needed` bytes.
    async fn await_rival(
        &self,
        asset: Asset,
        refusal: &BrokerError,
        needed: u64,
    ) -> Result<(), BrokerError> {
        let deadline = Instant::now() + LISTED_WITHIN;
        while self.existing(asset).await?.is_none() {
            if Instant::now() > deadline {
                return Err(no_room(refusal, &self.subjects().stream(asset), needed));
            }
            tokio::time::sleep(LISTED_WITHIN / 20).await;
        }
        Ok(())
    }

    /// A cluster places streams by its nodes' last reports, which may still count JOURNAL's probe.
    async fn create_after_probe(&self, settings: Value) -> Result<(), BrokerError> {
        let deadline = Instant::now() + REPORTED_WITHIN;
        loop {
            let created = self.create(settings.clone()).await;
            let may_be_stale = |error| lacks_room(error) && error.code() == Some(code::NO_PEERS);
            if !created.as_ref().is_err_and(may_be_stale) || Instant::now() > deadline {
                return created;
            }
            tokio::time::sleep(REPORTED_WITHIN / 40).await;
        }
    }

    /// For a service that is running: creates deleted streams again, once their deletion is over.
    pub async fn create_deleted(&self, config: &Config) -> Result<(), BrokerError> {
        let mut waited_for = Vec::new();
        loop {
            let mut missing = Vec::new();
            for asset in Asset::ALL {
                missing.extend(self.existing(asset).await?.is_none().then_some(asset));
            }
            if missing.is_empty() {
                return Ok(());
            }
            if missing.iter().all(|asset| waited_for.contains(asset)) {
                return self.create_missing(config).await;
            }
            waited_for = missing;
            tokio::time::sleep(DELETION).await;
        }
    }

    /// A server does not tell its clients how much room it has. So JOURNAL first asks for the
    /// whole pipeline's, twice over so as to leave some to others, and then shrinks to its own.
    async fn create_journal(&self, config: &Config) -> Result<u32, BrokerError> {
        let mut tried = 0;
        let mut settings = loop {
            if let Some(info) = self.existing(Asset::Journal).await? {
                break info.config;
            }
            let halvings = tried.min(caps::MOST_HALVINGS);
            let total = caps::total(config, halvings);
            let asked = match tried - halvings {
                0 => total.saturating_mul(2),
                1 | 2 => total,
                _ => caps::cap(Asset::Journal, config, halvings),
            };
            let mut settings = self.settings(Asset::Journal, config, asked);
            settings["metadata"][HALVINGS] = halvings.to_string().into();
            settings["metadata"][PROBING] = "true".into();
            match self.create(settings).await {
                Ok(()) => {}
                // The last try is made twice, in case it met another service's probe.
                Err(error) if lacks_room(&error) && tried <= caps::MOST_HALVINGS + 1 => tried += 1,
                // A limit on each stream says nothing of the room for all of them.
                Err(error) if error.code() == Some(code::STREAM_TOO_LARGE) && asked == total => {
                    tried += 1;
                }
                Err(error) if lacks_room(&error) => {
                    self.await_rival(Asset::Journal, &error, total).await?;
                }
                Err(error) => return Err(error),
            }
        };
        let halvings = halvings_of(&settings);
        if unmark(&mut settings, PROBING) {
            settings["max_bytes"] = caps::cap(Asset::Journal, config, halvings).into();
            self.write_stream("UPDATE", settings).await?;
            if halvings > 0 {
                let total = ByteSize(caps::total(config, halvings));
                tracing::warn!(%total, "the broker has little room, so the streams get smaller caps");
            }
        }
        Ok(halvings)
    }
}
