//! The durable consumer that a bridge keeps on a user's stream: the only thing that it adds there.

use std::time::Duration;

use async_nats::{StatusCode, Subject, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use keylane_service::broker::{Broker, BrokerError, StoredMessage, code};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

/// Metadata: the pipeline that a consumer belongs to.
const OWNER: &str = "keylane.pipeline";
const PULL_MESSAGES: usize = 256;
const PULL_BYTES: usize = 4 << 20;
/// Under the broker handle's time-out, which then tells that a pull was lost.
const PULL_WAIT: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
pub(super) struct ConsumerInfo {
    pub name: String,
    pub config: Value,
    pub delivered: Position,
    pub ack_floor: Position,
    pub num_ack_pending: u64,
}

impl ConsumerInfo {
    pub fn is_a_bridge_of(&self, broker: &Broker) -> bool {
        self.config["metadata"][OWNER] == broker.subjects().name()
            && self.name.starts_with(&name(broker, ""))
    }
}

#[derive(Deserialize)]
pub(super) struct Position {
    pub consumer_seq: u64,
    pub stream_seq: u64,
}

pub(super) struct Consumer {
    broker: Broker,
    /// `STREAM.NAME`
    path: String,
    stream: String,
    name: String,
}

/// No name has a tilde, so no two bridges share this.
pub(super) fn name(broker: &Broker, source: &str) -> String {
    format!("{}~{source}", broker.subjects().name())
}

pub(super) fn bucket_stream(bucket: &str) -> String {
    format!("KV_{bucket}")
}

impl Consumer {
    pub fn new(broker: &Broker, stream: &str, source: &str) -> Self {
        let name = name(broker, source);
        Self {
            broker: broker.clone(),
            path: format!("{stream}.{name}"),
            stream: stream.into(),
            name,
        }
    }

    pub async fn info(&self) -> Result<Option<ConsumerInfo>, BrokerError> {
        match self.broker.api(&format!("CONSUMER.INFO.{}", self.path), Value::Null).await {
            Err(error) if error.code() == Some(code::CONSUMER_NOT_FOUND) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Without `from`, it starts at the stream's beginning.
    pub async fn create(
        &self,
        from: Option<u64>,
        filter: &str,
    ) -> Result<ConsumerInfo, BrokerError> {
        let config = json!({
            "durable_name": self.name,
            "description": "A bridge of Keylane. `keylane destroy` removes it.",
            "metadata": { OWNER: self.broker.subjects().name() },
            "ack_policy": "explicit",
            "deliver_policy": if from.is_some() { "by_start_sequence" } else { "all" },
            "opt_start_seq": from.unwrap_or(0),
        });
        self.write(config, filter).await
    }

    /// Creates or updates it. What else `config` holds, an operator's tuning included, stays.
    pub async fn write(
        &self,
        mut config: Value,
        filter: &str,
    ) -> Result<ConsumerInfo, BrokerError> {
        config["filter_subject"] = filter.into();
        let request = json!({ "stream_name": self.stream, "config": config });
        self.broker.api(&format!("CONSUMER.CREATE.{}", self.path), request).await
    }

    /// Acks a message whose delivery never reached us. The server goes by its stream sequence.
    pub async fn ack_unseen(&self, seq: u64) -> Result<(), BrokerError> {
        let subject = format!("$JS.ACK.{}.1.{seq}.1.0.0", self.path);
        self.broker.request(&subject, None, Bytes::new()).await.map(drop)
    }

    /// Deliveries over `link`, after the one numbered `delivered`.
    pub async fn pull(&self, link: &Broker, delivered: u64) -> Result<Pull, BrokerError> {
        let (disconnects, inbox) = (link.disconnects(), link.client().new_inbox());
        let subscriber =
            link.client().subscribe(format!("{inbox}.*")).await.map_err(interrupted)?;
        let subject = link.api_subject(&format!("CONSUMER.MSG.NEXT.{}", self.path));
        Ok(Pull {
            link: link.clone(),
            subject,
            inbox,
            subscriber,
            disconnects,
            delivered,
            pulls: 0,
        })
    }
}

pub(super) struct Pull {
    link: Broker,
    subject: String,
    inbox: String,
    subscriber: Subscriber,
    disconnects: watch::Receiver<u64>,
    delivered: u64,
    /// Numbers the pulls, so that an earlier one's status is told apart.
    pulls: u64,
}

/// Each message with the subject that acks it.
type Deliveries = Vec<(StoredMessage, Subject)>;

fn interrupted(cause: impl ToString) -> BrokerError {
    BrokerError::Unreachable(cause.to_string())
}

impl Pull {
    /// What is ready or, with `wait`, the first message to come soon.
    /// It fails if any delivery went elsewhere, since what follows would be out of order.
    pub async fn next(&mut self, wait: bool) -> Result<Deliveries, BrokerError> {
        let (link, subject) = (self.link.clone(), self.subject.clone());
        let batch = if wait { 1 } else { PULL_MESSAGES };
        let request = if wait {
            json!({ "batch": batch, "expires": PULL_WAIT.as_nanos() })
        } else {
            let max_bytes = PULL_BYTES.max(2 * link.client().max_payload());
            json!({ "batch": batch, "max_bytes": max_bytes, "no_wait": true })
        };
        self.pulls += 1;
        let reply = format!("{}.{}", self.inbox, self.pulls);
        let pulling = async {
            let request = request.to_string().into();
            let sent = link.client().publish_with_reply(subject.clone(), reply.clone(), request);
            sent.await.map_err(interrupted)?;
            self.collect(batch, &reply).await
        };
        link.unless_denied(&subject, pulling).await
    }

    async fn collect(&mut self, batch: usize, reply: &str) -> Result<Deliveries, BrokerError> {
        let mut messages = Vec::new();
        while messages.len() < batch {
            let message = tokio::select! {
                biased;
                Some(message) = self.subscriber.next() => message,
                _ = self.disconnects.changed() => return Err(interrupted("its connection dropped")),
            };
            if let Some(ack) = message.reply.clone() {
                self.delivered += 1;
                let delivery = StoredMessage::delivered(message);
                let next = delivery.filter(|&(_, number)| number == self.delivered);
                messages.push((next.ok_or_else(|| interrupted("a delivery went astray"))?.0, ack));
            } else if message.subject.as_str() == reply {
                let left = message.headers.as_ref().and_then(|all| all.get("Nats-Pending-Bytes"));
                let empty =
                    matches!(message.status, Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT));
                if empty || left.is_some() {
                    break;
                }
                return Err(interrupted(
                    message.description.unwrap_or("its consumer is gone".into()),
                ));
            }
        }
        Ok(messages)
    }

    pub async fn ack(&self, subject: Subject) -> Result<(), BrokerError> {
        self.link.client().publish(subject, Bytes::new()).await.map_err(interrupted)
    }
}
