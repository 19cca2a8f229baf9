//! Posts spans to the collector, and logs the start and the end of an outage.

use std::time::Duration;

use bytes::Bytes;
use http::{StatusCode, header::CONTENT_TYPE};
use reqwest::{Client, redirect};
use tracing::{info, warn};

use super::{otlp, settings::Settings};
use crate::process::install_tls_provider;

/// How long spans gather. It doubles with each failure in a row.
const GATHER: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

pub(super) struct Collector {
    pub settings: Settings,
    client: Client,
    /// A request that is worth another try.
    unsent: Option<Bytes>,
    failures: u32,
}

impl Collector {
    pub fn new(settings: Settings) -> Result<Self, String> {
        install_tls_provider();
        // A redirect would carry the headers, which may be secret, to another host.
        let builder = || Client::builder().redirect(redirect::Policy::none());
        // A host without CA certificates can still use http://.
        let client = builder().build().or_else(|_| builder().tls_certs_only([]).build());
        let client = client.map_err(|error| format!("cannot set up HTTP: {error}"))?;
        Ok(Self { settings, client, unsent: None, failures: 0 })
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    pub fn pause(&self) -> Duration {
        LONGEST_PAUSE.min(GATHER * (1 << self.failures.min(16)))
    }

    /// Repeats the request that failed, or else sends what `spans` gives.
    pub async fn send(&mut self, spans: impl FnOnce() -> Vec<u8>) {
        let Settings { url, headers, timeout, resource, .. } = &self.settings;
        let body = self.unsent.take().or_else(|| {
            let spans = spans();
            (!spans.is_empty()).then(|| otlp::request(resource.iter(), &spans).into())
        });
        let Some(body) = body else { return };
        let request = self.client.post(url.clone()).headers(headers.clone()).timeout(*timeout);
        let request = request.header(CONTENT_TYPE, "application/x-protobuf").body(body.clone());
        let (error, may_retry) = match request.send().await {
            Ok(response) if response.status().is_success() => {
                if std::mem::take(&mut self.failures) > 0 {
                    info!("the collector takes spans again");
                }
                return;
            }
            Ok(response) => {
                (format!("it answered {}", response.status()), is_retryable(response.status()))
            }
            Err(error) => (format!("{:#}", anyhow::Error::from(error.without_url())), true),
        };
        if self.failures == 0 {
            let step = "check that it runs, and takes OTLP over HTTP at that URL";
            warn!(error, step, "cannot send spans to the collector; some will be dropped");
        }
        self.failures = self.failures.saturating_add(1);
        self.unsent = may_retry.then_some(body);
    }
}

/// Whether OTLP says to retry after this status.
fn is_retryable(status: StatusCode) -> bool {
    matches!(status.as_u16(), 429 | 502..=504)
}
