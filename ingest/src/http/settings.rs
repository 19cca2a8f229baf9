//! What the listener takes from the config, kept current without touching a connection.

use std::{collections::HashMap, sync::Arc, time::Duration};

use ::metrics::Counter;
use keylane_config::Config;
use keylane_model::Text;
use keylane_service::service::{Service, UsageError};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::{access::Access, metrics};

/// Secret files and certificates are replaced without a change to the config.
const REREAD: Duration = Duration::from_secs(10);
/// The most that slow uploads keep on disk, unless `spool_size` is less.
const SCRATCH_BYTES: u64 = 1 << 30;

pub(crate) struct Settings {
    pub(super) access: Access,
    pub(super) max_body: u64,
    pub(super) scratch_bytes: u64,
    pub(super) tls: Option<TlsAcceptor>,
    /// For each source that the config names.
    pub(super) accepted: HashMap<Text, Counter>,
}

impl Settings {
    /// Loads the settings, and keeps them current for as long as somebody holds them.
    pub fn watch(
        service: &Service,
        loopback: bool,
    ) -> Result<watch::Receiver<Arc<Self>>, UsageError> {
        let mut config = service.config.clone();
        let (settings, problems) = Self::load(&config.borrow_and_update(), loopback, None);
        if !problems.is_empty() {
            return Err(UsageError(problems.join("\n")));
        }
        let (current, receiver) = watch::channel(Arc::new(settings));
        tokio::spawn(async move {
            let mut reported = Vec::new();
            loop {
                tokio::select! {
                    Ok(()) = config.changed() => {}
                    () = tokio::time::sleep(REREAD) => {}
                    () = current.closed() => return,
                }
                let (config, former) = (config.borrow().clone(), current.borrow().clone());
                let (settings, problems) = Self::load(&config, loopback, Some(&former));
                current.send_replace(Arc::new(settings));
                for problem in problems.iter().filter(|problem| !reported.contains(*problem)) {
                    tracing::error!(problem, "the former credentials stay in force");
                }
                reported = problems;
            }
        });
        Ok(receiver)
    }

    fn load(config: &Config, loopback: bool, former: Option<&Self>) -> (Self, Vec<String>) {
        let (access, mut problems) = Access::load(config, loopback, former.map(|own| &own.access));
        let tls = config.ingest.tls.as_ref().map(super::tls::acceptor).transpose();
        let tls = tls.unwrap_or_else(|problem| {
            problems.push(problem);
            former.and_then(|former| former.tls.clone())
        });
        let sources = config.rules.routes.values().map(|route| &route.source);
        let sources = sources.chain(config.sources.keys());
        let accepted = sources.map(|source| (source.clone(), metrics::accepted(source))).collect();
        let scratch_bytes = config.ingest.spool_size.min(SCRATCH_BYTES);
        (Self { access, max_body: config.ingest.max_body, scratch_bytes, tls, accepted }, problems)
    }
}
