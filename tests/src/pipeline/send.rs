//! Sending events. Whatever is acknowledged here is noted for the history checker.

use async_nats::{HeaderMap, jetstream::context::PublishAckFuture};
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::Pipeline;
use crate::{Sent, eventually, in_time};

/// Publishes that wait for their acks together.
const WINDOW: usize = 500;

impl Pipeline {
    /// A POST to a path of the ingest, for the test to finish. The checker does not learn of it.
    pub fn request(&self, path: &str) -> reqwest::RequestBuilder {
        self.http.post(self.url(path))
    }

    /// The URL of a path of the ingest.
    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.state().ingest.expect("no ingest was started"))
    }

    /// Sends an event over HTTP, and expects 202.
    pub async fn post(&self, source: &str, key: &str, id: &str, body: impl Into<Bytes>) {
        let status = self.try_post(source, key, id, body).await.unwrap();
        assert_eq!(status, 202, "the answer to {id}");
    }

    /// Sends an event over HTTP, and returns the status.
    pub async fn try_post(
        &self,
        source: &str,
        key: &str,
        id: &str,
        body: impl Into<Bytes>,
    ) -> reqwest::Result<u16> {
        let path = format!("/in/{source}/{}", utf8_percent_encode(key, NON_ALPHANUMERIC));
        let request = self.request(&path).header("Keylane-Id", id).body(body.into());
        let status = request.send().await?.status();
        if status.is_success() {
            self.note_sent("http", id);
        }
        Ok(status.as_u16())
    }

    /// Sends an event straight to the broker, again and again until it is stored.
    pub async fn publish(&self, source: &str, key: &str, id: &str, body: impl Into<Bytes>) {
        let body = body.into();
        eventually(&format!("the broker to store {id}"), || async {
            let ack = self.begin_publish(source, key, id, body.clone()).await?.await?;
            anyhow::ensure!(ack.sequence > 0, "acknowledged but not stored");
            Ok(())
        })
        .await;
        self.note_sent("nats", id);
    }

    /// Quickly sends many events, each a key and an id, to a broker that is up. All have `body`.
    pub async fn publish_all(
        &self,
        source: &str,
        events: impl IntoIterator<Item = (String, String)>,
        body: impl Into<Bytes>,
    ) {
        let (events, body): (Vec<_>, _) = (events.into_iter().collect(), body.into());
        for window in events.chunks(WINDOW) {
            let mut acks = Vec::new();
            for (key, id) in window {
                acks.push(self.begin_publish(source, key, id, body.clone()).await.unwrap());
            }
            for (ack, (_, id)) in acks.into_iter().zip(window) {
                in_time("an ack", ack).await.unwrap();
                self.note_sent("nats", id);
            }
        }
    }

    async fn begin_publish(
        &self,
        source: &str,
        key: &str,
        id: &str,
        body: Bytes,
    ) -> anyhow::Result<PublishAckFuture> {
        let mut headers = HeaderMap::new();
        headers.insert("Keylane-Id", id);
        let subject = format!("{}.in.{source}.{key}", self.name);
        Ok(self.jetstream().await.publish_with_headers(subject, headers, body).await?)
    }

    /// Tells the checker of an event that the test had acknowledged by other means.
    pub fn note_sent(&self, way: &str, id: &str) {
        self.state().history.sent.push(Sent { id: id.into(), way: way.into() });
    }
}
