//! Publishes over plain NATS, outside JetStream.

use async_nats::subject::ToSubject;
use bytes::Bytes;

use crate::context::Context;

/// The message may be lost. What must last is also stored, as outcomes are in HISTORY.
pub async fn best_effort(context: &Context, subject: impl ToSubject, payload: Bytes) {
    if let Err(error) = context.broker.client().publish(subject, payload).await {
        tracing::debug!(%error, "cannot publish");
    }
}
