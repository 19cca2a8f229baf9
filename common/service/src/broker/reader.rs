//! Reads a stream in order from a sequence, and never waits in silence.

use std::time::Duration;

use async_nats::{Message, StatusCode, Subscriber};
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Broker, BrokerError, Lookup, StoredMessage};
use crate::random::nonce;

const PULL_MESSAGES: usize = 2048;
const PULL_BYTES: usize = 4 << 20;
const HEARTBEAT: Duration = Duration::from_millis(500);
const STALL: Duration = Duration::from_secs(3);
/// Fetched one by one after an interruption, so that a run of messages which break the client
/// does not cost a connection each.
const CAREFUL_STEPS: u32 = 16;
/// Empty reads after which the stream's leader is asked whether there really is nothing.
const IDLE_READS: u32 = 4;

pub struct Reader {
    /// Carries the deliveries, any of which may drop it.
    link: Broker,
    api: Broker,
    stream: String,
    next: u64,
    careful_steps: u32,
    consumer: Option<Consumer>,
    /// Those of `api` since the last error.
    disconnects: watch::Receiver<u64>,
    idle_reads: u32,
    /// The leader had a message at the last read, and the consumer had not.
    overdue: bool,
}

impl Reader {
    /// Where senders can write to the stream, `link` must be a connection that carries nothing else.
    pub fn new(link: Broker, api: Broker, stream: String, from: u64) -> Self {
        Self {
            disconnects: api.disconnects(),
            link,
            api,
            stream,
            next: from.max(1),
            careful_steps: 0,
            consumer: None,
            idle_reads: 0,
            overdue: false,
        }
    }

    /// Goes on from another sequence.
    pub fn seek(&mut self, from: u64) {
        self.next = from.max(1);
        (self.consumer, self.overdue) = (None, false);
    }

    /// The next messages; none, twice a second, at the stream's end. Sequences skip where messages
    /// were removed. After an error the broker may have lost writes; calling again goes on.
    /// A cancelled call must be followed by [`seek`](Self::seek).
    pub async fn next(&mut self) -> Result<Vec<StoredMessage>, BrokerError> {
        let read = self.read().await;
        match &read {
            Ok(messages) => self.next = messages.last().map_or(self.next, |last| last.seq + 1),
            Err(_) => {
                self.seek(self.next);
                self.careful_steps = CAREFUL_STEPS;
                self.disconnects.mark_unchanged();
            }
        }
        read
    }

    async fn read(&mut self) -> Result<Vec<StoredMessage>, BrokerError> {
        let mut messages = match self.careful_steps {
            0 => self.pull().await?,
            _ => self.step().await?,
        };
        // 2.10 moves a start that is past the end back to the end.
        messages.retain(|message| message.seq >= self.next);
        if !messages.is_empty() {
            (self.idle_reads, self.overdue) = (0, false);
        } else {
            self.doubt_silence().await?;
        }
        // A request outlives a short outage, and may be answered from a store that was restored.
        match self.disconnects.has_changed() {
            Ok(false) => Ok(messages),
            Ok(true) | Err(_) => Err(interrupted("the connection dropped")),
        }
    }

    /// A consumer on a node that has lost its cluster goes on sending heartbeats.
    async fn doubt_silence(&mut self) -> Result<(), BrokerError> {
        self.idle_reads += 1;
        if self.idle_reads < IDLE_READS {
            return Ok(());
        }
        self.idle_reads = 0;
        if self.overdue {
            return Err(interrupted("its consumer has fallen behind the stream"));
        }
        self.overdue =
            self.api.message(&self.stream, Lookup::From(self.next, ">")).await?.is_some();
        Ok(())
    }

    async fn step(&mut self) -> Result<Vec<StoredMessage>, BrokerError> {
        let message = self.api.message(&self.stream, Lookup::From(self.next, ">")).await?;
        self.careful_steps = match &message {
            None => 0,
            Some(message) if message.flaw.is_some() => CAREFUL_STEPS,
            Some(_) => self.careful_steps - 1,
        };
        Ok(Vec::from_iter(message))
    }

    async fn pull(&mut self) -> Result<Vec<StoredMessage>, BrokerError> {
        let consumer = match &mut self.consumer {
            Some(consumer) => consumer,
            none => none.insert(Consumer::create(&self.link, &self.stream, self.next).await?),
        };
        consumer.deliveries().await
    }
}

/// An unacknowledged consumer with one pull outstanding, which bounds what waits in memory.
struct Consumer {
    link: Broker,
    /// `STREAM.NAME`
    path: String,
    inbox: String,
    subscriber: Subscriber,
    disconnects: watch::Receiver<u64>,
    delivered: u64,
    /// Numbers the pulls, so that an earlier one's status is told apart.
    pulls: u64,
    messages_left: usize,
    bytes_left: usize,
}

fn interrupted(cause: impl std::fmt::Display) -> BrokerError {
    BrokerError::Unreachable(format!("reading was interrupted: {cause}"))
}

impl Consumer {
    async fn create(link: &Broker, stream: &str, from: u64) -> Result<Self, BrokerError> {
        let disconnects = link.disconnects();
        let name = format!("read_{:016x}", nonce());
        let config = json!({
            "name": name,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": from,
            "ack_policy": "none",
            "mem_storage": true,
            "num_replicas": 1,
            "inactive_threshold": Duration::from_secs(30).as_nanos(),
        });
        let path = format!("{stream}.{name}");
        let request = json!({ "stream_name": stream, "config": config });
        link.with_timeout(STALL).api::<Value>(&format!("CONSUMER.CREATE.{path}"), request).await?;
        let inbox = link.client.new_inbox();
        let subscriber = link.client.subscribe(format!("{inbox}.*")).await.map_err(interrupted)?;
        Ok(Self {
            link: link.with_timeout(STALL),
            path,
            inbox,
            subscriber,
            disconnects,
            delivered: 0,
            pulls: 0,
            messages_left: 0,
            bytes_left: 0,
        })
    }

    async fn deliveries(&mut self) -> Result<Vec<StoredMessage>, BrokerError> {
        let subject = self.link.api_subject(&format!("CONSUMER.MSG.NEXT.{}", self.path));
        let link = self.link.clone();
        let first = link.unless_denied(&subject, async {
            if self.messages_left == 0 || self.bytes_left == 0 {
                self.ask(&subject).await?;
            }
            tokio::select! {
                biased;
                Some(message) = self.subscriber.next() => Ok(message),
                _ = self.disconnects.changed() => Err(interrupted("the connection dropped")),
            }
        });
        let (mut next, mut messages) = (Some(first.await?), Vec::new());
        while let Some(message) = next {
            messages.extend(self.take(message)?);
            next = self.subscriber.next().now_or_never().flatten();
        }
        Ok(messages)
    }

    async fn ask(&mut self, subject: &str) -> Result<(), BrokerError> {
        self.pulls += 1;
        self.messages_left = PULL_MESSAGES;
        self.bytes_left = PULL_BYTES.max(2 * self.link.client.max_payload());
        let request = json!({
            "batch": self.messages_left,
            "max_bytes": self.bytes_left,
            "expires": Duration::from_secs(20).as_nanos(),
            "idle_heartbeat": HEARTBEAT.as_nanos(),
        });
        let reply = format!("{}.{}", self.inbox, self.pulls);
        let client = &self.link.client;
        let sent = client.publish_with_reply(subject.to_owned(), reply, request.to_string().into());
        sent.await.map_err(interrupted)
    }

    fn take(&mut self, message: Message) -> Result<Option<StoredMessage>, BrokerError> {
        if message.reply.is_none() {
            return self.heed(&message).map(|()| None);
        }
        self.messages_left = self.messages_left.saturating_sub(1);
        self.bytes_left = self.bytes_left.saturating_sub(message.length);
        self.delivered += 1;
        match StoredMessage::delivered(message) {
            Some((message, number)) if number == self.delivered => Ok(Some(message)),
            _ => Err(interrupted("a delivery was missed")),
        }
    }

    fn heed(&mut self, status: &Message) -> Result<(), BrokerError> {
        if status.subject.rsplit('.').next() != Some(&self.pulls.to_string()) {
            return Ok(());
        }
        let header = |name| status.headers.as_ref()?.get(name)?.as_str().parse::<u64>().ok();
        match status.status {
            Some(StatusCode::IDLE_HEARTBEAT) => match header("Nats-Last-Consumer") {
                Some(sent) if sent > self.delivered => Err(interrupted("a delivery was missed")),
                _ => Ok(()),
            },
            // The pull ran out of time, bytes or messages, and says what it had left.
            Some(code) if code == StatusCode::TIMEOUT || header("Nats-Pending-Bytes").is_some() => {
                self.messages_left = 0;
                Ok(())
            }
            _ => Err(interrupted(status.description.as_deref().unwrap_or("its consumer is gone"))),
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let (link, call) = (self.link.clone(), format!("CONSUMER.DELETE.{}", self.path));
        // Only tidiness: the server removes an idle consumer by itself.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { link.api::<Value>(&call, Value::Null).await });
        }
    }
}
