//! How a command reaches a running pipeline.

use anyhow::Result;
use keylane_config::{Config, Secret};
use keylane_model::{
    view::{Query, Reply},
    wire::Command,
};
use keylane_service::{
    broker::Broker, client, client::ClientError, controls, process, service::UsageError,
};
use serde::de::DeserializeOwned;

use crate::{
    args::{ControlFlags, Global},
    output,
};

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
        client::through_takeover(|| client::query(&self.broker, query)).await
    }

    /// For a query that release 0.1 lacks. It fails with a clear error on such a coordinator.
    pub async fn ask_newer<T: DeserializeOwned>(&self, query: &Query) -> Result<T, ClientError> {
        client::query_newer(&self.broker, query).await
    }

    /// Takes every step of a control, with a progress bar if there are several.
    pub async fn control(&self, command: Command, flags: &ControlFlags) -> Result<Reply> {
        Ok(controls::run(&self.broker, command, &flags.author(), output::steps()).await?)
    }
}
