//! What every process that runs a service does first: logs, metrics, signals and reloads.

mod config_file;
mod logs;
mod reload;
mod stderr;

use std::{path::Path, sync::Arc};

use anyhow::Context;
use keylane_config::{ConfigError, Files, Nats, Secret};
pub use logs::{LogFormat, init_logs, log_panics};
pub use stderr::{FlushOnDrop, write_stderr};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tokio_util::sync::CancellationToken;

use crate::{
    admin,
    service::{Health, Service, UsageError},
};

/// Makes ring the TLS provider, unless the program has chosen one.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
pub fn install_tls_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Loads the config, and from then on follows the file and the process's signals.
///
/// `nats` takes the place of the config's URLs. A wrong config is a [`UsageError`]. Call it once,
/// inside a tokio runtime.
pub fn start(path: &Path, nats: Option<&str>) -> anyhow::Result<Service> {
    let Some(urls) = nats else { return start_with(path, |_| {}) };
    check_nats_flag(urls)?;
    let urls = Secret::Literal(urls.into());
    start_with(path, move |nats| nats.urls = vec![urls.clone()])
}

/// Like [`start`], with `[nats]` adjusted each time that the file is read.
pub fn start_with(
    path: &Path,
    adjust: impl Fn(&mut Nats) + Send + Sync + 'static,
) -> anyhow::Result<Service> {
    install_tls_provider();
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let hangup = listen(SignalKind::hangup())?;
    admin::record_metrics();
    stderr::describe_metrics();

    let files = Files::read(&config_file::through_links(path)).map_err(UsageError::from)?;
    let first = config_file::load(&files, &adjust).map_err(UsageError::from)?;
    if !first.has_routes() {
        tracing::warn!(file = %path.display(), "the config has no routes, so nothing will run");
    }
    let (sender, config) = watch::channel(Arc::new(first));
    tokio::spawn(reload::follow(files, Box::new(adjust), sender, hangup));

    let (drain, abort) = (CancellationToken::new(), CancellationToken::new());
    let service = Service { config, drain, abort, health: Health::default() };
    let signalled = service.clone();
    tokio::spawn(async move {
        for (token, message) in [
            (signalled.drain, "draining; a second signal stops what runs"),
            (signalled.abort, "stopping what runs"),
        ] {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            tracing::info!("{message}");
            signalled.health.not_ready("process", "draining");
            token.cancel();
        }
    });
    Ok(service)
}

/// Checks the value of `--nats`.
pub fn check_nats_flag(urls: &str) -> Result<(), UsageError> {
    let wrong = |hint| UsageError(format!("--nats (NATS_URL) is not a NATS URL; {hint}"));
    keylane_config::check_nats_urls(urls).map_err(wrong)
}

impl From<ConfigError> for UsageError {
    fn from(error: ConfigError) -> Self {
        Self(error.to_string())
    }
}
