//! What a process hands to each service that it runs.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use futures_util::future::BoxFuture;
use keylane_config::Config;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// A service at work. Rust compiles an `async fn` in the crate that awaits it, so without the box
/// all three services would be compiled as part of the binary, which is optimized least.
pub type Running = BoxFuture<'static, anyhow::Result<()>>;

#[derive(Clone)]
pub struct Service {
    /// The config in force; it changes on each good reload.
    pub config: watch::Receiver<Arc<Config>>,
    /// Cancelled by the first signal. The service takes no new work, finishes what is running and
    /// returns.
    pub drain: CancellationToken,
    /// Cancelled by the second signal. The service stops what is running.
    pub abort: CancellationToken,
    pub health: Health,
}

impl Service {
    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }
}

/// What `/readyz` reports. The process is ready when no part has reported a problem.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<BTreeMap<&'static str, String>>>);

impl Health {
    pub fn ready(&self, part: &'static str) {
        self.parts().remove(part);
    }

    pub fn not_ready(&self, part: &'static str, why: impl Into<String>) {
        self.parts().insert(part, why.into());
    }

    pub fn problems(&self) -> Vec<String> {
        self.parts().iter().map(|(part, why)| format!("{part}: {why}")).collect()
    }

    fn parts(&self) -> std::sync::MutexGuard<'_, BTreeMap<&'static str, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Wrong usage or config, found by a service. Anywhere in an error's chain, it means exit 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);
