//! How a command reaches a running pipeline.

use std::time::{Duration, Instant};

use anyhow::Result;
use keylane_config::{Config, Secret};
use keylane_model::{
    Protocol, ReaderTooOld,
    view::{Query, Reply},
    wire::Command,
};
use keylane_service::{broker::Broker, client, client::ClientError, process, service::UsageError};
use serde::de::DeserializeOwned;

use crate::args::Global;

/// How long a missing coordinator is waited for: enough for a standby to take over by default.
const TAKEOVER: Duration = Duration::from_secs(4);

pub struct Pipeline {
    pub broker: Broker,
    pub config: Config,
    /// Whether `config` came from a file, and is not just the defaults.
    pub configured: bool,
}

/// The config file, which must exist.
pub fn load_config(global: &Global) -> Result<Config> {
    Ok(Config::load(&global.config_path()).map_err(UsageError::from)?)
}

fn is_configured(global: &Global) -> bool {
    global.named_config().is_some() || global.config_path().exists()
}

/// The config file if there is one, else the defaults, with `--nats` applied.
pub fn config(global: &Global) -> Result<Config> {
    let mut config = if is_configured(global) { load_config(global)? } else { Config::default() };
    if let Some(urls) = global.nats() {
        process::check_nats_flag(urls)?;
        config.nats.urls = vec![Secret::Literal(urls.into())];
    }
    Ok(config)
}

impl Pipeline {
    /// Needs no config file, and reads no secret but the broker's.
    pub async fn connect(global: &Global) -> Result<Self> {
        let (config, configured) = (config(global)?, is_configured(global));
        let broker = Broker::connect(&config, "command line").await?;
        Ok(Self { broker, config, configured })
    }

    pub async fn ask<T: DeserializeOwned>(&self, query: &Query) -> Result<T, ClientError> {
        retry_during_takeover(|| client::query(&self.broker, query)).await
    }

    /// Asks what a coordinator of an earlier release may not know, and says so if it does not.
    pub async fn ask_newer<T: DeserializeOwned>(&self, query: &Query) -> Result<T, ClientError> {
        let answer = self.ask(query).await;
        if let Err(ClientError::Refused(_)) = answer
            && client::leader_protocol(&self.broker).await? < Protocol::CURRENT
        {
            return Err(ReaderTooOld.into());
        }
        answer
    }

    pub async fn order(&self, command: Command) -> Result<Reply, ClientError> {
        retry_during_takeover(|| client::command(&self.broker, command.clone())).await
    }
}

/// Retries while no coordinator answers. That is safe, because a command that finds no coordinator
/// has stored nothing.
async fn retry_during_takeover<T, F: Future<Output = Result<T, ClientError>>>(
    attempt: impl Fn() -> F,
) -> Result<T, ClientError> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(ClientError::NoCoordinator(_)) if start.elapsed() < TAKEOVER => {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            result => return result,
        }
    }
}
