//! Creating, checking, tuning and removing the pipeline's streams.

use std::time::Duration;

use bytesize::ByteSize;
use keylane_config::Config;
use keylane_model::subjects::Asset;
use serde_json::{Value, json};

use super::{
    api::StreamInfo,
    caps,
    error::{BrokerError, code},
    handle::Broker,
};

/// Metadata: the pipeline that a stream belongs to.
const OWNER: &str = "keylane.pipeline";
/// Metadata of JOURNAL: how often the default caps were halved to fit.
const HALVINGS: &str = "keylane.halvings";
/// Metadata of JOURNAL while its cap is only a test of the room that there is.
const PROBING: &str = "keylane.probing";
/// The server reports a stream as gone before it removes its folder, and a stream that is created
/// in between loses its files for good.
const DELETION: Duration = Duration::from_secs(1);

/// The settings that Keylane's guarantees depend on, which an operator may not change.
fn fixed_settings(asset: Asset) -> Value {
    match asset {
        Asset::History => json!({ "retention": "limits", "discard": "old" }),
        _ => json!({
            "retention": if asset == Asset::Work { "workqueue" } else { "limits" },
            "discard": "new",
            "max_age": 0,
            "max_msgs_per_subject": if matches!(asset, Asset::Objects(_)) { 1 } else { -1 },
            "allow_rollup_hdrs": false,
            "deny_purge": false,
        }),
    }
}

/// The settings that the config names. Metadata records the value that was last applied.
fn configured_settings(asset: Asset, config: &Config) -> Vec<(&'static str, u64)> {
    let own = match asset {
        Asset::Inbox => config.nats.inbox_size.map(|size| ("max_bytes", size)),
        Asset::History => Some(("max_age", config.history.as_nanos().min(i64::MAX as u128) as u64)),
        _ => None,
    };
    let replicas = config.nats.replicas.map(|count| ("num_replicas", count.into()));
    own.into_iter().chain(replicas).collect()
}

fn apply_setting(settings: &mut Value, name: &str, value: u64) {
    settings[name] = value.into();
    settings["metadata"][format!("keylane.{name}")] = value.to_string().into();
}

fn lacks_room(error: &BrokerError) -> bool {
    match error {
        BrokerError::Api { code: code::NO_PEERS, description } => description.contains("storage"),
        _ => matches!(
            error.code(),
            Some(
                code::NO_STORAGE | code::ACCOUNT_FULL | code::SERVER_FULL | code::STREAM_TOO_LARGE
            )
        ),
    }
}

/// Turns an error that retrying cannot fix into a message with the operator's next step.
fn explain(error: BrokerError, stream: &str) -> BrokerError {
    let step = match error.code() {
        Some(code::TOO_MANY_STREAMS) => {
            format!("raise the account's max_streams; a pipeline has {}", Asset::ALL.len())
        }
        Some(code::SUBJECTS_OVERLAP) => {
            "another stream has its subjects; set another `name`".into()
        }
        Some(code::NOT_CLUSTERED) => "nats.replicas above 1 needs a cluster".into(),
        Some(code::NO_TIER) => "give the account a JetStream quota for nats.replicas".into(),
        Some(code::NOT_ENABLED_FOR_ACCOUNT) => "enable JetStream for the account".into(),
        _ => return error,
    };
    BrokerError::Unusable(format!("cannot set up the stream {stream}: {error}; {step}"))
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
        let halvings = self.create_journal(config).await?;
        for asset in Asset::ALL.into_iter().filter(|&asset| asset != Asset::Journal) {
            if self.existing(asset).await?.is_none() {
                let cap = caps::cap(asset, config, halvings);
                let created = self.create(self.settings(asset, config, cap)).await;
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
        let halvings = settings["metadata"][HALVINGS].as_str().and_then(|text| text.parse().ok());
        let halvings = caps::MOST_HALVINGS.min(halvings.unwrap_or(0));
        if settings["metadata"].as_object_mut().and_then(|all| all.remove(PROBING)).is_some() {
            settings["max_bytes"] = caps::cap(Asset::Journal, config, halvings).into();
            self.write_stream("UPDATE", settings).await?;
            if halvings > 0 {
                let total = ByteSize(caps::total(config, halvings));
                tracing::warn!(%total, "the broker has little room, so the streams get smaller caps");
            }
        }
        Ok(halvings)
    }

    fn settings(&self, asset: Asset, config: &Config, cap: u64) -> Value {
        let mut settings = fixed_settings(asset);
        settings["name"] = self.subjects().stream(asset).into();
        settings["subjects"] = self.subjects().captured_by(asset).into();
        settings["storage"] = "file".into();
        settings["max_bytes"] = cap.into();
        // Use the shortest duplicate window that the server allows, because its dedupe spans all
        // sources and would drop distinct events that share an id.
        settings["duplicate_window"] = json!(Duration::from_millis(100).as_nanos());
        settings["metadata"][OWNER] = self.subjects().name().into();
        for (name, value) in configured_settings(asset, config) {
            apply_setting(&mut settings, name, value);
        }
        settings
    }

    async fn create(&self, settings: Value) -> Result<(), BrokerError> {
        match self.write_stream("CREATE", settings).await {
            // Another service created it first.
            Err(error) if error.code() == Some(code::NAME_IN_USE) => Ok(()),
            other => other,
        }
    }

    async fn write_stream(&self, verb: &str, settings: Value) -> Result<(), BrokerError> {
        let stream = settings["name"].as_str().unwrap_or_default().to_owned();
        let written = self.api::<Value>(&format!("STREAM.{verb}.{stream}"), settings).await;
        written.map(drop).map_err(|error| match error {
            // Often only one service has this right, and it may be the last to start.
            BrokerError::Denied(_) => BrokerError::Unreachable(format!(
                "{error}, or start a service that may set up the streams"
            )),
            error => explain(error, &stream),
        })
    }

    async fn info_if_any(&self, stream: &str) -> Result<Option<StreamInfo>, BrokerError> {
        match self.stream_info(stream).await {
            Ok(info) => Ok(Some(info)),
            Err(error) if error.code() == Some(code::STREAM_NOT_FOUND) => Ok(None),
            Err(error) => Err(explain(error, stream)),
        }
    }

    fn is_ours(&self, info: &StreamInfo) -> bool {
        info.config["metadata"][OWNER] == self.subjects().name()
    }

    async fn existing(&self, asset: Asset) -> Result<Option<StreamInfo>, BrokerError> {
        let stream = self.subjects().stream(asset);
        let Some(info) = self.info_if_any(&stream).await? else { return Ok(None) };
        if !self.is_ours(&info) {
            return Err(BrokerError::Unusable(format!(
                "the stream {stream} exists, but Keylane did not create it; set another `name`"
            )));
        }
        let mut fixed = fixed_settings(asset);
        fixed["subjects"] = self.subjects().captured_by(asset).into();
        for (name, needed) in fixed.as_object().into_iter().flatten() {
            let found = &info.config[name];
            if found != needed && !found.is_null() {
                return Err(BrokerError::Unusable(format!(
                    "the stream {stream} has {name} = {found}, which could lose events; \
                     set it back to {needed}"
                )));
            }
        }
        Ok(Some(info))
    }

    /// Applies `history`, `inbox_size` and `replicas` where the config has changed since they were
    /// last applied. Whatever an operator has tuned meanwhile stays.
    pub async fn tune(&self, config: &Config) -> Result<(), BrokerError> {
        for asset in Asset::ALL {
            let Some(StreamInfo { config: mut settings, .. }) = self.existing(asset).await? else {
                continue;
            };
            for (name, value) in configured_settings(asset, config) {
                let applied = settings["metadata"][format!("keylane.{name}")].as_str();
                if applied != Some(&value.to_string()) {
                    let (stream, old) = (self.subjects().stream(asset), settings[name].to_string());
                    apply_setting(&mut settings, name, value);
                    self.write_stream("UPDATE", settings.clone()).await?;
                    tracing::info!(stream, setting = name, old, new = value, "stream changed");
                }
            }
        }
        Ok(())
    }

    /// Removes the pipeline's streams with all that they hold, and returns their names.
    pub async fn destroy(&self) -> Result<Vec<String>, BrokerError> {
        let mut removed = Vec::new();
        for stream in Asset::ALL.map(|asset| self.subjects().stream(asset)) {
            if self.info_if_any(&stream).await?.is_some_and(|info| self.is_ours(&info)) {
                self.api::<Value>(&format!("STREAM.DELETE.{stream}"), Value::Null).await?;
                removed.push(stream);
            }
        }
        Ok(removed)
    }
}
