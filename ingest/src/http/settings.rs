//! What the listener takes from the config, kept current without touching a connection.

use std::{collections::HashMap, sync::Arc, time::Duration};

use ::metrics::Counter;
use keylane_config::Config;
use keylane_model::Text;
use keylane_service::{
    missing_secrets::MissingSecrets,
    service::{Service, UsageError},
};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::source_options::SourceOptions;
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
    options: HashMap<Text, SourceOptions>,
    default_options: SourceOptions,
}

impl Settings {
    /// Loads the settings, and keeps them current for as long as somebody holds them.
    pub fn watch(
        service: &Service,
        loopback: bool,
        missing: MissingSecrets,
    ) -> Result<watch::Receiver<Arc<Self>>, UsageError> {
        let mut config = service.config.clone();
        let first = config.borrow_and_update().clone();
        let (settings, mut problems) = Self::load(&first, loopback, None);
        if settings.access.takes_nothing(&first) {
            let sources = settings.access.missing.iter();
            problems.extend(sources.map(|it| format!("source {}: {}", it.name, it.cause)));
        }
        if !problems.is_empty() {
            return Err(UsageError(problems.join("\n")));
        }
        missing.set(settings.access.missing.clone());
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
                let lacking = settings.access.missing.clone();
                current.send_replace(Arc::new(settings));
                missing.set(lacking);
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
        let sources = config.rules.routes.values().flat_map(|route| route.sources());
        let sources = sources.chain(config.sources.keys());
        // An alert on an increase needs the series to exist beforehand.
        sources.clone().for_each(|source| metrics::source_refused(source).increment(0));
        let accepted = sources.map(|source| (source.clone(), metrics::accepted(source))).collect();
        let scratch_bytes = config.ingest.spool_size.min(SCRATCH_BYTES);
        let mut options = HashMap::new();
        for (name, source) in &config.sources {
            match SourceOptions::compile(source) {
                Ok(own) => drop(options.insert(name.clone(), own)),
                Err(problem) => problems.push(format!("source {name}: {problem}")),
            }
        }
        let (max_body, default_options) = (config.ingest.max_body, SourceOptions::default());
        (
            Self { access, max_body, scratch_bytes, tls, accepted, options, default_options },
            problems,
        )
    }

    pub(super) fn options(&self, source: &str) -> &SourceOptions {
        self.options.get(source).unwrap_or(&self.default_options)
    }

    /// The source's name in metrics and reports, which holds no text that a sender chose.
    pub(super) fn label(&self, source: &str) -> Text {
        let named = self.accepted.get_key_value(source);
        named.map_or_else(|| metrics::UNKNOWN.into(), |(name, _)| name.clone())
    }
}
