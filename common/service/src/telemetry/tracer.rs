//! Gathers a service's spans, and hands them to the collector from a task of its own.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock},
    time::Duration,
};

use keylane_config::Config;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::{error, info};

use super::{
    collector::Collector,
    otlp::Span,
    settings::{Sampler, Settings},
};
use crate::{host, service::Service};

/// So many bytes of spans are sent without waiting for more.
const BATCH_BYTES: usize = 256 << 10;
/// Past this, spans are dropped. Collectors take requests of at least 4 MiB.
const MOST_BYTES: usize = 3 << 20;
/// How long the last spans may hold up a service's exit.
const LAST_TRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Tracer {
    pub(super) pipeline: String,
    /// `None` while tracing is off.
    sampler: RwLock<Option<Sampler>>,
    spans: Mutex<Vec<u8>>,
    has_batch: Notify,
    closing: CancellationToken,
    exporting: TaskTracker,
}

impl Tracer {
    /// It follows the service's reloads. `role` is `coordinator` or `executor`.
    pub fn start(service: &Service, role: &'static str) -> Arc<Self> {
        let mut reloads = service.config.clone();
        let config = reloads.borrow_and_update().clone();
        let tracer = Arc::new(Self { pipeline: config.name.clone(), ..Self::default() });
        if host::simulated().is_none() {
            let collector = tracer.configure(&config, role, None);
            tracer.exporting.spawn(tracer.clone().export(collector, reloads, role));
        }
        tracer.exporting.close();
        tracer
    }

    /// Sends what has gathered, unless the collector is known to be down.
    pub async fn finish(&self) {
        self.closing.cancel();
        let _ = timeout(LAST_TRY, self.exporting.wait()).await;
    }

    pub(super) fn sampler(&self) -> Option<Sampler> {
        *self.sampler.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// `span` is not called if there is no room for it.
    pub(super) fn record<'a>(&self, span: impl FnOnce() -> Span<'a>) {
        if self.spans().len() >= MOST_BYTES {
            return;
        }
        let encoded = span().encode();
        let mut spans = self.spans();
        spans.extend(encoded);
        if spans.len() >= BATCH_BYTES {
            self.has_batch.notify_one();
        }
    }

    fn spans(&self) -> MutexGuard<'_, Vec<u8>> {
        self.spans.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn configure(&self, config: &Config, role: &str, old: Option<Collector>) -> Option<Collector> {
        let collector = match Settings::read(config, role, |name| std::env::var(name).ok()) {
            Ok(new) if new.as_ref() == old.as_ref().map(|old| &old.settings) => return old,
            new => new.and_then(|new| new.map(Collector::new).transpose()),
        };
        let collector =
            collector.inspect_err(|why| error!(why, "no spans are sent")).ok().flatten();
        let settings = collector.as_ref().map(|collector| &collector.settings);
        match settings {
            Some(it) => info!(collector = it.url.origin().ascii_serialization(), "sending spans"),
            None => *self.spans() = Vec::new(),
        }
        *self.sampler.write().unwrap_or_else(PoisonError::into_inner) =
            settings.map(|it| it.sampler);
        collector
    }

    async fn export(
        self: Arc<Self>,
        mut collector: Option<Collector>,
        mut reloads: watch::Receiver<Arc<Config>>,
        role: &'static str,
    ) {
        loop {
            let pause = collector.as_ref().map(Collector::pause);
            let is_up = collector.as_ref().is_some_and(|it| !it.is_failing());
            let is_last = tokio::select! {
                biased;
                () = self.closing.cancelled() => true,
                Ok(()) = reloads.changed() => {
                    let config = reloads.borrow_and_update().clone();
                    collector = self.configure(&config, role, collector);
                    continue;
                }
                () = self.has_batch.notified(), if is_up => false,
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => false,
            };
            if let Some(collector) = collector.as_mut().filter(|_| is_up || !is_last) {
                collector.send(|| std::mem::take(&mut *self.spans())).await;
            }
            if is_last {
                return;
            }
        }
    }
}
