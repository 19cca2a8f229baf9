//! The streams that a pipeline can do without. Nothing that goes wrong here stops a service.

use std::time::Duration;

use keylane_config::Config;
use keylane_model::subjects::{Asset, OptionalAsset};
use serde_json::Value;

use super::{
    caps::{self, halvings_of, lacks_room},
    error::{BrokerError, code},
    handle::Broker,
};

/// Each page of a log has a subject of its own, and the server keeps an index of those in memory.
const LOG_PAGES: u64 = 1_000_000;
/// The most times that a cap is halved to fit.
const MOST_HALVINGS: u32 = caps::MOST_HALVINGS + 1;

fn is_wanted(asset: OptionalAsset, config: &Config) -> bool {
    match asset {
        OptionalAsset::Logs => config.keeps_logs(),
        OptionalAsset::Kept => config.rules.longest_keep().is_some(),
    }
}

impl Broker {
    /// Creates the stream if it is missing, with the largest of its caps that fits. An error for
    /// which [`BrokerError::is_fatal`] holds says what the operator must do.
    pub async fn provide(&self, asset: OptionalAsset, config: &Config) -> Result<(), BrokerError> {
        let stream = self.subjects().optional_stream(asset);
        let unusable = |why| Err(BrokerError::Unusable(format!("cannot set up {stream}: {why}")));
        match self.info_if_any(&stream).await? {
            Some(info) if self.is_ours(&info) => return Ok(()),
            Some(_) => return unusable("Keylane did not create it; set another `name`".into()),
            None => {}
        }
        let mut halvings = 0;
        for needed in Asset::ALL {
            // It must not take the place of one that the pipeline cannot do without.
            let missing = || BrokerError::Unreachable(format!("{} is missing", needed.label()));
            let info = self.existing(needed).await?.ok_or_else(missing)?;
            halvings = halvings.max(halvings_of(&info.config));
        }
        let create = format!("STREAM.CREATE.{stream}");
        loop {
            let settings = self.optional_settings(asset, config, halvings);
            let Err(error) = self.api::<Value>(&create, settings).await else { return Ok(()) };
            let step = match error.code() {
                Some(code::NAME_IN_USE) => return Ok(()),
                _ if lacks_room(&error) && halvings < MOST_HALVINGS => {
                    halvings += 1;
                    continue;
                }
                _ if lacks_room(&error) => {
                    "raise the account's quota or the server's max_file_store"
                }
                Some(code::TOO_MANY_STREAMS) => "raise the account's max_streams",
                Some(code::SUBJECTS_OVERLAP) => "another stream has its subjects",
                Some(code::UNAVAILABLE) | None => return Err(error),
                Some(_) => "raise the limit that this names",
            };
            return unusable(format!("{error}; {step}"));
        }
    }

    /// Sets the age at which the stream drops its messages.
    pub async fn set_age(&self, asset: OptionalAsset, age: Duration) -> Result<(), BrokerError> {
        let stream = self.subjects().optional_stream(asset);
        let info = self.stream_info(&stream).await?;
        let (is_ours, mut settings) = (self.is_ours(&info), info.config);
        // The server refuses an age below the stream's window for duplicates.
        let age = age.max(Duration::from_secs(1)).as_nanos().min(i64::MAX as u128) as u64;
        if is_ours && settings["max_age"] != age {
            settings["max_age"] = age.into();
            self.api::<Value>(&format!("STREAM.UPDATE.{stream}"), settings).await?;
        }
        Ok(())
    }

    fn optional_settings(&self, asset: OptionalAsset, config: &Config, halvings: u32) -> Value {
        // Like HISTORY, it drops its oldest messages, by size and by age.
        let mut settings =
            self.settings(Asset::History, config, caps::of_optional(asset, halvings));
        settings["name"] = self.subjects().optional_stream(asset).into();
        settings["subjects"] = vec![self.subjects().optional(asset, ">")].into();
        match asset {
            OptionalAsset::Logs => {
                settings["max_msgs_per_subject"] = 1.into();
                settings["max_msgs"] = LOG_PAGES.into();
            }
            // Only the leader knows the rules in force, and it sets the age.
            OptionalAsset::Kept => settings["max_age"] = 0.into(),
        }
        settings
    }

    /// `None` also if it cannot be looked at. [`Self::provide`] is what reports that.
    async fn settings_in_force(&self, asset: OptionalAsset) -> Option<Value> {
        let info = self.info_if_any(&self.subjects().optional_stream(asset)).await.ok()??;
        self.is_ours(&info).then_some(info.config)
    }

    pub(super) async fn tune_optional(&self, config: &Config) -> Result<(), BrokerError> {
        for asset in OptionalAsset::ALL.into_iter().filter(|&asset| is_wanted(asset, config)) {
            if let Some(mut settings) = self.settings_in_force(asset).await {
                let like = match asset {
                    OptionalAsset::Logs => Asset::History,
                    OptionalAsset::Kept => Asset::Work,
                };
                self.apply_changes(like, config, &mut settings).await?;
            }
        }
        Ok(())
    }

    /// Makes room for the streams that the pipeline needs, even if that drops messages.
    pub(super) async fn shrink_optional(&self, halvings: u32) {
        for asset in OptionalAsset::ALL {
            let Some(mut settings) = self.settings_in_force(asset).await else { continue };
            let cap = caps::of_optional(asset, halvings.min(MOST_HALVINGS));
            if settings["max_bytes"].as_u64().is_some_and(|current| current > cap) {
                settings["max_bytes"] = cap.into();
                if self.write_stream("UPDATE", settings).await.is_ok() {
                    let stream = self.subjects().optional_stream(asset);
                    tracing::warn!(stream, cap, "a stream gives up room for those that need it");
                }
            }
        }
    }
}
