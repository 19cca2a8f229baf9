//! Keeps a bridge from reading while its source has no route.

use std::time::Duration;

use keylane_model::Text;
use tokio::{sync::watch, time::timeout};

use super::routes::Routed;
use crate::metrics;

/// How long a new bridge waits for the first answer, before it acts without one.
const FIRST_ANSWER: Duration = Duration::from_millis(500);

/// Tells one bridge when it may read.
pub(super) struct RouteGate {
    pub source: Text,
    pub routed: watch::Receiver<Routed>,
    /// Whether it is open until there is an answer, because nothing keeps what the bridge misses.
    pub open_by_default: bool,
}

impl RouteGate {
    pub fn is_open(&self) -> bool {
        self.verdict(&self.routed.borrow()).unwrap_or(self.open_by_default)
    }

    /// Gives a leader, if there is one, the time to answer.
    pub async fn settled(&self) {
        drop(timeout(FIRST_ANSWER, self.until(|verdict| verdict.is_some())).await);
    }

    pub async fn closed(&self) {
        self.until(|verdict| !verdict.unwrap_or(self.open_by_default)).await;
    }

    /// Waits until the bridge may read, and meanwhile says why it does not.
    pub async fn opened(&self) {
        if self.is_open() {
            return;
        }
        let (source, _waiting) = (&*self.source, Waiting::begin(&self.source));
        while !self.is_open() {
            let verdict = self.verdict(&self.routed.borrow());
            let why = match verdict {
                Some(_) => {
                    "the rules in force have none for its source; add one to the coordinator's config"
                }
                None => "no coordinator has confirmed one for its source; start a coordinator",
            };
            tracing::warn!(source, why, "the bridge waits for a route");
            self.until(|new| new != verdict).await;
        }
        tracing::info!(source, "the bridge has a route");
    }

    fn verdict(&self, routed: &Routed) -> Option<bool> {
        routed.get(&self.source).copied()
    }

    async fn until(&self, wanted: impl Fn(Option<bool>) -> bool) {
        let mut routed = self.routed.clone();
        if routed.wait_for(|routed| wanted(self.verdict(routed))).await.is_err() {
            std::future::pending().await
        }
    }
}

/// Shows in the metrics that a bridge waits, until it is dropped.
struct Waiting<'a>(&'a str);

impl<'a> Waiting<'a> {
    fn begin(source: &'a str) -> Self {
        metrics::bridge_waiting(source, true);
        Self(source)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        metrics::bridge_waiting(self.0, false);
    }
}
