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
    /// Whether `config` is the whole config, and not just the defaults or the connection's settings.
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
    let config = if is_configured(global) { load_config(global)? } else { Config::default() };
    with_nats_flag(config, global)
}

fn with_nats_flag(mut config: Config, global: &Global) -> Result<Config> {
    if let Some(urls) = global.nats() {
        process::check_nats_flag(urls)?;
        config.nats.urls = vec![Secret::Literal(urls.into())];
    }
    Ok(config)
}

impl Pipeline {
    /// Needs no config file, and reads no secret but the broker's. It works despite a mistake in an
    /// included file, since that is when an operator needs it.
    pub async fn connect(global: &Global) -> Result<Self> {
        let error = match config(global) {
            Ok(config) => return Self::open(config, is_configured(global)).await,
            Err(error) => error,
        };
        let Ok(connection) = Config::load_connection(&global.config_path()) else {
            return Err(error);
        };
        let connection = with_nats_flag(connection, global)?;
        output::note(
            "The config has a mistake, so this uses only its name and [nats]; see `keylane check`.",
        );
        Self::open(connection, false).await
    }

    /// As [`Self::connect`], but any mistake in the config fails it.
    pub async fn connect_with_whole_config(global: &Global) -> Result<Self> {
        Self::open(config(global)?, is_configured(global)).await
    }

    async fn open(config: Config, configured: bool) -> Result<Self> {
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
