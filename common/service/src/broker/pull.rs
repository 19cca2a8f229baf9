//! Pulling from a consumer: requests, deliveries, heartbeats and the server's status messages.

use std::time::Duration;

use async_nats::{Message, StatusCode, Subject};
use futures_util::{FutureExt, StreamExt};
use serde_json::json;
use tokio::sync::watch;

use super::{
    error::BrokerError, handle::Broker, message::StoredMessage, nats_client::Subscription,
    receipt::Receipt,
};

/// The byte limit of a request that has one, unless the broker's messages can be half as large.
const REQUEST_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub enum DeliveryOrder {
    /// Each delivery must follow the last, starting after the one with this number. A missed one
    /// is an error, since what follows it would be out of order. Only the latest request's status
    /// messages count.
    After(u64),
    /// Deliveries may be missed or repeated. Requests may overlap, and each one's status counts.
    Any,
}

#[derive(Clone, Copy, Debug)]
pub struct PullRequest {
    /// The most messages to deliver.
    pub messages: usize,
    /// Whether it also ends after a few megabytes, which bounds what waits in memory.
    pub limit_bytes: bool,
    /// How long the server waits for messages. With `None` it delivers only what is ready.
    pub wait: Option<Duration>,
    /// How often the server says that it is still there while it has nothing to deliver.
    pub heartbeat: Option<Duration>,
}

/// The most that a consumer lets one request ask for.
#[derive(Clone, Copy, Debug, Default)]
pub struct PullLimits {
    pub(super) messages: Option<usize>,
    pub(super) bytes: Option<usize>,
    pub(super) wait: Option<Duration>,
}

#[derive(Debug)]
pub struct Delivery {
    pub message: StoredMessage,
    pub receipt: Receipt,
}

#[derive(Debug)]
pub enum PullEvent {
    Delivery(Delivery),
    /// The server is there but has nothing new: a heartbeat, or a status that does not count.
    Idle,
    /// A request ran out of time, of bytes or of messages that were ready.
    RequestEnded,
}

/// A subscription to one consumer's deliveries. After an error, drop it and check the consumer.
pub struct Pull {
    link: Broker,
    /// Where requests go.
    subject: Subject,
    inbox: String,
    subscriber: Subscription,
    disconnects: watch::Receiver<u64>,
    order: DeliveryOrder,
    limits: PullLimits,
    /// Numbers the requests, so that the status of an earlier one can be told apart.
    requests: u64,
    /// How many messages and bytes the latest request may still deliver.
    messages_left: usize,
    bytes_left: usize,
}

pub(super) fn interrupted(cause: impl std::fmt::Display) -> BrokerError {
    BrokerError::Unreachable(format!("reading was interrupted: {cause}"))
}

impl Pull {
    pub(super) async fn subscribe(
        link: &Broker,
        call: &str,
        order: DeliveryOrder,
    ) -> Result<Self, BrokerError> {
        let (disconnects, inbox) = (link.disconnects(), link.client.new_inbox());
        let subscriber = link.client.subscribe(format!("{inbox}.*")).await.map_err(interrupted)?;
        Ok(Self {
            link: link.clone(),
            subject: link.api_subject(call).into(),
            inbox,
            subscriber,
            disconnects,
            order,
            limits: PullLimits::default(),
            requests: 0,
            messages_left: 0,
            bytes_left: 0,
        })
    }

    /// The subject that requests are sent to, for error messages.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// Cuts each request down to what the consumer allows, which would refuse a larger one.
    pub fn obey(&mut self, limits: PullLimits) {
        self.limits = limits;
    }

    /// How many messages `request` asks for, within the consumer's limits.
    pub fn batch(&self, request: PullRequest) -> usize {
        request.messages.min(self.limits.messages.unwrap_or(usize::MAX))
    }

    /// Asks for messages, which then come from [`Self::next`].
    pub async fn request(&mut self, request: PullRequest) -> Result<(), BrokerError> {
        self.requests += 1;
        (self.messages_left, self.bytes_left) = (self.batch(request), usize::MAX);
        let mut body = json!({ "batch": self.messages_left });
        if request.limit_bytes {
            // The server delivers nothing if the next message alone is over the limit.
            let wanted = REQUEST_BYTES.max(2 * self.link.client.max_payload());
            self.bytes_left = wanted.min(self.limits.bytes.unwrap_or(usize::MAX));
            body["max_bytes"] = json!(self.bytes_left);
        }
        match request.wait.map(|wait| wait.min(self.limits.wait.unwrap_or(wait))) {
            Some(wait) => body["expires"] = json!(wait.as_nanos()),
            None => body["no_wait"] = json!(true),
        }
        if let Some(heartbeat) = request.heartbeat {
            body["idle_heartbeat"] = json!(heartbeat.as_nanos());
        }
        let (reply, body) = (format!("{}.{}", self.inbox, self.requests), body.to_string());
        let sent = self.link.client.publish_with_reply(self.subject.clone(), reply, body.into());
        sent.await.map_err(interrupted)
    }

    /// Waits for the server's next message, with no time-out. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Result<PullEvent, BrokerError> {
        let message = tokio::select! {
            biased;
            message = self.subscriber.next() => message,
            _ = self.disconnects.changed() => None,
        };
        self.interpret(message.ok_or_else(|| interrupted("the connection dropped"))?)
    }

    /// Makes one request and returns all that it delivers. It fails on a denied permission, or if
    /// the request has not ended within the link's time-out.
    pub async fn fetch(&mut self, request: PullRequest) -> Result<Vec<Delivery>, BrokerError> {
        let (link, subject) = (self.link.clone(), self.subject.clone());
        let fetching = async {
            self.request(request).await?;
            let mut deliveries = Vec::new();
            while self.has_open_request() {
                if let PullEvent::Delivery(delivery) = self.next().await? {
                    deliveries.push(delivery);
                }
            }
            Ok(deliveries)
        };
        link.unless_denied(&subject, fetching).await
    }

    /// Makes `request` unless the last is still open, waits for the server's next message, and
    /// returns the messages that have arrived by then, which may be none. It fails on a denied
    /// permission, or if the server is silent for the link's time-out.
    pub(super) async fn read(
        &mut self,
        request: PullRequest,
    ) -> Result<Vec<StoredMessage>, BrokerError> {
        let (link, subject) = (self.link.clone(), self.subject.clone());
        let first = link.unless_denied(&subject, async {
            if !self.has_open_request() {
                self.request(request).await?;
            }
            self.next().await
        });
        let (mut event, mut messages) = (first.await?, Vec::new());
        loop {
            if let PullEvent::Delivery(delivery) = event {
                messages.push(delivery.message);
            }
            match self.subscriber.next().now_or_never().flatten() {
                Some(message) => event = self.interpret(message)?,
                None => return Ok(messages),
            }
        }
    }

    fn has_open_request(&self) -> bool {
        self.messages_left > 0 && self.bytes_left > 0
    }

    fn interpret(&mut self, mut message: Message) -> Result<PullEvent, BrokerError> {
        // Only a delivery has an ack subject. A status line proves nothing, because 2.10 keeps the
        // one that a sender wrote.
        let Some(reply) = message.reply.take() else { return self.interpret_status(&message) };
        self.messages_left = self.messages_left.saturating_sub(1);
        self.bytes_left = self.bytes_left.saturating_sub(message.length);
        let receipt = Receipt::parse(reply)
            .ok_or_else(|| interrupted("a delivery has no valid ack subject"))?;
        if let DeliveryOrder::After(last) = &mut self.order {
            *last += 1;
            if receipt.delivery != *last {
                return Err(interrupted("a delivery was missed"));
            }
        }
        let (seq, time) = (receipt.seq(), receipt.time());
        let message = StoredMessage { seq, time, ..StoredMessage::from_client(message) };
        Ok(PullEvent::Delivery(Delivery { message, receipt }))
    }

    fn interpret_status(&mut self, status: &Message) -> Result<PullEvent, BrokerError> {
        let is_latest = status.subject.rsplit('.').next() == Some(&self.requests.to_string());
        let last_delivery = match self.order {
            DeliveryOrder::After(_) if !is_latest => return Ok(PullEvent::Idle),
            DeliveryOrder::After(last) => Some(last),
            DeliveryOrder::Any => None,
        };
        let header = |name| status.headers.as_ref()?.get(name)?.as_str().parse::<u64>().ok();
        if status.status == Some(StatusCode::IDLE_HEARTBEAT) {
            return match (header("Nats-Last-Consumer"), last_delivery) {
                (Some(sent), Some(last)) if sent > last => {
                    Err(interrupted("a delivery was missed"))
                }
                _ => Ok(PullEvent::Idle),
            };
        }
        // A request that stops at one of its limits says how many bytes it had left.
        let ended = matches!(status.status, Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT))
            || header("Nats-Pending-Bytes").is_some();
        if !ended {
            return Err(interrupted(
                status.description.as_deref().unwrap_or("its consumer is gone"),
            ));
        }
        if is_latest {
            self.messages_left = 0;
        }
        Ok(PullEvent::RequestEnded)
    }
}
