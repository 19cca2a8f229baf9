//! The settings of the pipeline's streams: writing, checking and tuning them, and removing streams.

use std::time::Duration;

use async_nats::Client;
use keylane_config::Config;
use keylane_model::{
    limits::MIN_PAYLOAD,
    subjects::{Asset, OptionalAsset},
};
use serde_json::{Value, json};

use super::{
    api::StreamInfo,
    connection::is_at_least,
    error::{BrokerError, code},
    handle::Broker,
    nats_client::NatsClient,
};

/// Metadata: the pipeline that a stream belongs to.
const OWNER: &str = "keylane.pipeline";
/// Metadata: atomic batches were turned on.
const ATOMIC: &str = "keylane.allow_atomic";

/// The settings that Keylane's guarantees depend on, which an operator may not change.
fn fixed_settings(asset: Asset) -> Value {
    let mut fixed = match asset {
        Asset::History => json!({ "retention": "limits", "discard": "old" }),
        _ => json!({
            "retention": if asset == Asset::Work { "workqueue" } else { "limits" },
            "discard": "new",
            "max_age": 0,
            "max_msgs_per_subject": if matches!(asset, Asset::Objects(_)) { 1 } else { -1 },
            "allow_rollup_hdrs": false,
            "deny_purge": false,
            "discard_new_per_subject": false,
        }),
    };
    (fixed["no_ack"], fixed["sealed"]) = (false.into(), false.into());
    fixed
}

/// A limit of the stream under which the pipeline would stall, and what it must be.
fn stalling_limit(asset: Asset, settings: &Value) -> Option<(&'static str, String)> {
    let limit = |name| settings[name].as_u64().filter(|&limit| limit > 0);
    if limit("max_msg_size").is_some_and(|most| most < MIN_PAYLOAD as u64) {
        return Some(("max_msg_size", format!("-1, or at least {MIN_PAYLOAD}")));
    }
    // The room that finishing work needs is kept in bytes. INBOX needs none, but keeps one message.
    let is_harmless = |most| asset == Asset::History || (asset == Asset::Inbox && most > 1);
    if limit("max_msgs").is_some_and(|most| !is_harmless(most)) {
        return Some(("max_msgs", "-1, and limit the stream by max_bytes".into()));
    }
    (!settings["subject_transform"].is_null()).then(|| ("subject_transform", "none".into()))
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
        Some(code::INVALID_STREAM) => "raise the limit that this names".into(),
        // Nodes that are away may come back, so this one is worth another try.
        Some(code::NO_PEERS) => {
            let step = "check the nodes, their max_ha_assets and nats.replicas";
            return error.with_step(step);
        }
        _ => return error,
    };
    BrokerError::Unusable(format!("cannot set up the stream {stream}: {error}; {step}"))
}

impl Broker {
    pub(super) fn settings(&self, asset: Asset, config: &Config, cap: u64) -> Value {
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
        self.allow_atomic_batches(asset, &mut settings);
        settings
    }

    pub(super) async fn create(&self, settings: Value) -> Result<(), BrokerError> {
        match self.write_stream("CREATE", settings).await {
            // Another service created it first.
            Err(error) if error.code() == Some(code::NAME_IN_USE) => Ok(()),
            other => other,
        }
    }

    pub(super) async fn write_stream(
        &self,
        verb: &str,
        settings: Value,
    ) -> Result<(), BrokerError> {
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

    pub(super) async fn info_if_any(
        &self,
        stream: &str,
    ) -> Result<Option<StreamInfo>, BrokerError> {
        match self.stream_info(stream).await {
            Ok(info) => Ok(Some(info)),
            Err(error) if error.code() == Some(code::STREAM_NOT_FOUND) => Ok(None),
            Err(error) => Err(explain(error, stream)),
        }
    }

    pub(super) fn is_ours(&self, info: &StreamInfo) -> bool {
        info.config["metadata"][OWNER] == self.subjects().name()
    }

    pub(super) async fn existing(&self, asset: Asset) -> Result<Option<StreamInfo>, BrokerError> {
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
        if let Some((name, needed)) = stalling_limit(asset, &info.config) {
            return Err(BrokerError::Unusable(format!(
                "the stream {stream} has {name} = {}, which could stall the pipeline; \
                 set it to {needed}",
                info.config[name]
            )));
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
            self.apply_changes(asset, config, &mut settings).await?;
            // Only senders use atomic batches, so a refusal is not an error.
            if self.allow_atomic_batches(asset, &mut settings)
                && let Err(error) = self.write_stream("UPDATE", settings).await
            {
                tracing::info!(%error, "INBOX takes no atomic batches");
            }
        }
        self.tune_optional(config).await
    }

    /// Updates a stream with each of `asset`'s configured settings that has changed.
    pub(super) async fn apply_changes(
        &self,
        asset: Asset,
        config: &Config,
        settings: &mut Value,
    ) -> Result<(), BrokerError> {
        for (name, value) in configured_settings(asset, config) {
            let applied = settings["metadata"][format!("keylane.{name}")].as_str();
            if applied != Some(&value.to_string()) {
                let old = settings[name].to_string();
                apply_setting(settings, name, value);
                self.write_stream("UPDATE", settings.clone()).await?;
                let stream = settings["name"].as_str();
                tracing::info!(stream, setting = name, old, new = value, "stream changed");
            }
        }
        Ok(())
    }

    /// Turns on atomic batches for INBOX if the server has them. It does so only once, so that an
    /// operator can turn them off again. Returns whether it changed the settings.
    fn allow_atomic_batches(&self, asset: Asset, settings: &mut Value) -> bool {
        let has_them = |client: &Client| is_at_least(&client.server_info().version, "2.12.0");
        let is_due = asset == Asset::Inbox
            && settings["metadata"][ATOMIC].is_null()
            && matches!(self.client(), NatsClient::Nats(client) if has_them(client));
        if is_due {
            (settings["allow_atomic"], settings["metadata"][ATOMIC]) = (true.into(), "true".into());
        }
        is_due
    }

    /// Removes the pipeline's streams with all that they hold, and returns their names.
    pub async fn destroy(&self) -> Result<Vec<String>, BrokerError> {
        let mut removed = Vec::new();
        let optional = OptionalAsset::ALL.map(|asset| self.subjects().optional_stream(asset));
        for stream in self.subjects().streams() {
            let info = match self.info_if_any(&stream).await {
                // Permissions that were granted for an earlier release do not cover it.
                Err(BrokerError::Denied(_)) if optional.contains(&stream) => None,
                info => info?,
            };
            if info.is_some_and(|info| self.is_ours(&info)) {
                self.api::<Value>(&format!("STREAM.DELETE.{stream}"), Value::Null).await?;
                removed.push(stream);
            }
        }
        Ok(removed)
    }
}
