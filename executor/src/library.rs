//! The executor inside another program.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Context;
use keylane_service::{admin, process, process::LogFormat};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    action::handler::{Failure, Task},
    service::{self, Options},
};

/// `keylane executor`, with functions of your own among its actions.
///
/// It takes over SIGTERM and SIGINT (drain; a second one stops what runs) and SIGHUP (reload), and
/// logs to stderr unless the program has set a `tracing` subscriber. Run one per process.
#[must_use = "it does nothing until it is run"]
pub struct Executor {
    config: PathBuf,
    nats: Option<String>,
    admin: Option<SocketAddr>,
    options: Options,
}

impl Executor {
    /// An executor of the pipeline in this config file, in the pool `default`.
    pub fn new(config: impl Into<PathBuf>) -> Self {
        let nats = std::env::var("NATS_URL").ok().filter(|urls| !urls.is_empty());
        Self { config: config.into(), nats, admin: None, options: Options::default() }
    }

    /// Runs `function` for routes with `handler = "NAME"`. A panic fails that attempt alone.
    pub fn handler<F, R>(mut self, name: &str, function: F) -> Self
    where
        F: Fn(Task) -> R + Send + Sync + 'static,
        R: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.options.handlers = self.options.handlers.with(name, function);
        self
    }

    /// The name by which it gets its slot back after a restart. The default is the host's.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = Some(name.into());
        self
    }

    /// The pool that it joins.
    pub fn pool(mut self, pool: impl Into<String>) -> Self {
        self.options.pool = pool.into();
        self
    }

    /// Takes this slot and no other, waiting while it is held.
    pub fn slot(mut self, slot: u32) -> Self {
        self.options.slot = Some(slot);
        self
    }

    /// How many tasks it runs at once. The default is 32.
    pub fn concurrency(mut self, concurrency: u32) -> Self {
        self.options.concurrency = concurrency;
        self
    }

    /// The broker's URL, in place of `NATS_URL` and the config's.
    pub fn nats(mut self, url: impl Into<String>) -> Self {
        self.nats = Some(url.into());
        self
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` on this address.
    pub fn admin(mut self, address: SocketAddr) -> Self {
        self.admin = Some(address);
        self
    }

    /// Waits for the broker, takes a slot and runs tasks until a signal has drained it.
    ///
    /// # Errors
    ///
    /// A wrong config or option, missing secrets that leave it no route, a broker that refuses this
    /// executor, or results that were not yet stored after a second signal. An outage is waited
    /// out.
    pub async fn run(self) -> anyhow::Result<()> {
        let format = std::env::var("KEYLANE_LOG_FORMAT").ok().and_then(|name| name.parse().ok());
        process::init_logs(format.unwrap_or(LogFormat::Text));
        let _logs = process::FlushOnDrop;
        let service = process::start(&self.config, self.nats.as_deref())?;
        let mut _admin = None;
        if let Some(address) = self.admin {
            let listener = admin::bind(address)
                .await
                .with_context(|| format!("cannot listen on {address}"))?;
            let served = admin::serve(listener, service.health.clone(), Default::default());
            _admin = Some(AbortOnDropHandle::new(tokio::spawn(served)));
        }
        service::run(service, self.options).await
    }
}
