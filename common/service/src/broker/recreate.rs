//! Creating the missing streams of a pipeline that has been in use, without losing their messages.

use bytesize::ByteSize;
use keylane_config::Config;
use keylane_model::subjects::Asset;

use super::{
    api::StreamInfo,
    caps::{self, HALVINGS, halvings_of, lacks_room, no_room},
    error::{BrokerError, code},
    handle::Broker,
    marks::{UNCAPPED, is_marked, unmark},
};

/// The caps of the lost streams are halved this often before those of the others are lowered too.
const SPARED_HALVINGS: u32 = 2;

impl Broker {
    /// Creates the missing streams of a pipeline that has been in use.
    ///
    /// Before 2.12.5, a server that restarts with less room hides each stream whose cap no longer
    /// fits. Creating it again brings its messages back, less those beyond the new cap. So it is
    /// created with no cap, and then gets the largest that fits.
    pub(super) async fn recreate(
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
