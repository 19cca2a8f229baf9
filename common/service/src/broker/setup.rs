//! Creating the streams that are missing, with caps that fit the broker's room.

use std::time::Duration;

use bytesize::ByteSize;
use keylane_config::Config;
use keylane_model::subjects::Asset;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    api::StreamInfo,
    caps::{self, HALVINGS, halvings_of, lacks_room},
    error::{BrokerError, code},
    handle::Broker,
};

/// Metadata of JOURNAL while its cap is only a test of the room that there is.
const PROBING: &str = "keylane.probing";
/// Metadata of a stream that was created again, until its cap is settled.
const UNCAPPED: &str = "keylane.uncapped";
/// The server reports a stream as gone before it removes its folder, and a stream that is created
/// in between loses its files for good.
const DELETION: Duration = Duration::from_secs(1);
/// Longer than a cluster's nodes take to report the room that they have set aside.
const REPORTED_WITHIN: Duration = Duration::from_secs(20);
/// The streams that a broker has kept give up room only once the caps of those that it has lost
/// have been halved this often.
const SPARED_HALVINGS: u32 = 2;

fn is_marked(info: &StreamInfo, mark: &str) -> bool {
    !info.config["metadata"][mark].is_null()
}

/// Returns whether the mark was there.
fn unmark(settings: &mut Value, mark: &str) -> bool {
    settings["metadata"].as_object_mut().and_then(|all| all.remove(mark)).is_some()
}

fn no_room(error: &BrokerError, stream: &str, needed: u64) -> BrokerError {
    BrokerError::Unusable(format!(
        "cannot set up the stream {stream}: {error}. The pipeline needs {} of storage on each \
         replica; raise the account's quota or the server's max_file_store, \
         or lower nats.inbox_size or ingest.max_body",
        ByteSize(needed)
    ))
}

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
        self.bring_back(config, &found).await?;
        let halvings = self.create_journal(config).await?;
        for asset in Asset::ALL.into_iter().filter(|&asset| asset != Asset::Journal) {
            if self.existing(asset).await?.is_none() {
                let cap = caps::cap(asset, config, halvings);
                let created = self.create_after_probe(self.settings(asset, config, cap)).await;
                created.map_err(|error| match lacks_room(&error) {
                    true => no_room(
                        &error,
                        &self.subjects().stream(asset),
                        caps::total(config, halvings),
                    ),
                    false => error,
                })?;
            }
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
                    return Err(no_room(&error, &self.subjects().stream(Asset::Journal), total));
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

    /// Creates the missing streams of a pipeline that has been in use.
    ///
    /// Before 2.12.5, a server that restarts with less room hides each stream whose cap no longer
    /// fits. Creating it again brings its messages back, less those beyond the new cap. So it is
    /// created with no cap, and then gets the largest that fits.
    async fn bring_back(
        &self,
        config: &Config,
        found: &[(Asset, Option<StreamInfo>)],
    ) -> Result<(), BrokerError> {
        let existing = || found.iter().filter_map(|(asset, info)| Some((*asset, info.as_ref()?)));
        let journal = existing().find(|(asset, _)| *asset == Asset::Journal);
        let was_used = existing().any(|(_, info)| info.state.last_seq > 0 || journal.is_none());
        let (kept, lost): (Vec<_>, Vec<_>) = found.iter().partition(|(_, info)| match info {
            Some(info) => !is_marked(info, UNCAPPED),
            None => !was_used,
        });
        let [kept, lost] = [kept, lost].map(|all| Vec::from_iter(all.into_iter().map(|it| it.0)));
        let usual = journal.map_or(0, |(_, info)| halvings_of(&info.config));
        let mut halvings = usual;
        loop {
            let fitted = async {
                if halvings > usual + SPARED_HALVINGS {
                    self.shrink_optional(halvings).await;
                    self.shrink(config, &kept, halvings - SPARED_HALVINGS).await?;
                }
                self.create_uncapped(config, &lost).await?;
                self.set_caps(config, &lost, usual, halvings.min(caps::MOST_HALVINGS)).await
            };
            match fitted.await {
                Ok(()) => break,
                Err(error) if !lacks_room(&error) => return Err(error),
                Err(_) if halvings < caps::MOST_HALVINGS + SPARED_HALVINGS => halvings += 1,
                Err(error) => {
                    let streams = Vec::from_iter(lost.iter().map(|&it| self.subjects().stream(it)));
                    return Err(no_room(&error, &streams.join(", "), caps::total(config, usual)));
                }
            }
        }
        for asset in lost {
            let Some(mut info) = self.existing(asset).await? else { continue };
            let cap = info.cap().unwrap_or(0);
            if unmark(&mut info.config, UNCAPPED) {
                self.write_stream("UPDATE", info.config).await?;
                if halvings > usual {
                    self.warn_of_smaller_cap(asset, cap);
                }
            }
        }
        Ok(())
    }

    /// Where the account demands a cap, the stream is left missing.
    async fn create_uncapped(&self, config: &Config, assets: &[Asset]) -> Result<(), BrokerError> {
        for &asset in assets {
            if self.existing(asset).await?.is_some() {
                continue;
            }
            let mut settings = self.settings(asset, config, 0);
            settings["max_bytes"] = (-1).into();
            settings["metadata"][UNCAPPED] = "true".into();
            match self.create(settings).await {
                Err(error) if error.code() == Some(code::CAP_REQUIRED) => {}
                created => created?,
            }
        }
        Ok(())
    }

    /// Lowers the caps of streams that are in use, never below twice what they hold.
    async fn shrink(
        &self,
        config: &Config,
        assets: &[Asset],
        halvings: u32,
    ) -> Result<(), BrokerError> {
        for &asset in assets {
            let Some(mut info) = self.existing(asset).await? else { continue };
            let cap = caps::cap(asset, config, halvings).max(2 * info.state.bytes);
            if info.cap().is_some_and(|current| current > cap) {
                info.config["max_bytes"] = cap.into();
                self.write_stream("UPDATE", info.config).await?;
                self.warn_of_smaller_cap(asset, cap);
            }
        }
        Ok(())
    }

    fn warn_of_smaller_cap(&self, asset: Asset, cap: u64) {
        tracing::warn!(
            stream = self.subjects().stream(asset),
            cap = %ByteSize(cap),
            "the broker has less room than before, so a stream gets a smaller cap; \
             set the server's max_file_store, and then raise the cap again"
        );
    }

    /// Caps those of `assets` that are still marked as uncapped, never below what they hold.
    async fn set_caps(
        &self,
        config: &Config,
        assets: &[Asset],
        usual: u32,
        halvings: u32,
    ) -> Result<(), BrokerError> {
        for &asset in assets {
            let info = self.existing(asset).await?.filter(|info| is_marked(info, UNCAPPED));
            let Some(StreamInfo { config: mut settings, state, .. }) = info else { continue };
            let least = caps::least(state.bytes, caps::cap(asset, config, usual));
            settings["max_bytes"] = caps::cap(asset, config, halvings).max(least).into();
            if asset == Asset::Journal {
                settings["metadata"][HALVINGS] = halvings.to_string().into();
            }
            self.write_stream("UPDATE", settings).await?;
        }
        Ok(())
    }
}
