//! Reads a stream in order from a sequence. A consumer that stalls is reported as an error.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

use super::{
    api::Lookup,
    consumer::{Consumer, ConsumerKind},
    error::BrokerError,
    handle::Broker,
    message::StoredMessage,
    pull::{DeliveryOrder, Pull, PullRequest, interrupted},
};
use crate::random::nonce;

/// One such request is open at a time, which bounds what waits in memory.
const REQUEST: PullRequest = PullRequest {
    messages: 2048,
    limit_bytes: true,
    wait: Some(Duration::from_secs(20)),
    heartbeat: Some(Duration::from_millis(500)),
};
/// After this long without even a heartbeat, the consumer is replaced.
const STALL: Duration = Duration::from_secs(3);
/// How many messages are fetched one by one after an interruption, so that a run of messages which
/// break the client does not cost a connection each.
const SINGLE_READS: u32 = 16;
/// Empty reads after which the stream's leader is asked whether there really is nothing.
const IDLE_READS: u32 = 4;
/// While the broker allows no further consumer: how often the stream is asked for its next message,
/// how often for one read, and for how long before a consumer is tried again.
const POLL_EVERY: Duration = Duration::from_millis(25);
const POLLS: u32 = 20;
const POLL_FOR: Duration = Duration::from_secs(5);

pub struct Reader {
    /// The connection for deliveries, any of which may make the client drop it.
    link: Broker,
    api: Broker,
    stream: String,
    next: u64,
    single_reads: u32,
    consumer: Option<EphemeralConsumer>,
    /// Changes if `api` has disconnected since the last error.
    disconnects: watch::Receiver<u64>,
    idle_reads: u32,
    /// At the last check the stream's leader had a message that the consumer had not delivered.
    overdue: bool,
    /// When the broker last refused a consumer, unless it has allowed one since.
    refused_at: Option<Instant>,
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
            single_reads: 0,
            consumer: None,
            idle_reads: 0,
            overdue: false,
            refused_at: None,
        }
    }

    /// Goes on from another sequence.
    pub fn seek(&mut self, from: u64) {
        self.next = from.max(1);
        (self.consumer, self.overdue) = (None, false);
    }

    /// Returns the next messages. At the stream's end it returns an empty list twice a second.
    /// Sequences skip where messages were removed. After an error the broker may have lost writes;
    /// call again to go on. A cancelled call must be followed by [`seek`](Self::seek).
    pub async fn next(&mut self) -> Result<Vec<StoredMessage>, BrokerError> {
        let read = self.read().await;
        match &read {
            Ok(messages) => self.next = messages.last().map_or(self.next, |last| last.seq + 1),
            Err(_) => {
                self.seek(self.next);
                self.single_reads = SINGLE_READS;
                self.disconnects.mark_unchanged();
            }
        }
        read
    }

    async fn read(&mut self) -> Result<Vec<StoredMessage>, BrokerError> {
        let mut messages = match self.single_reads {
            0 if self.refused_at.is_some_and(|at| at.elapsed() < POLL_FOR) => self.poll().await?,
            0 => self.pull().await?,
            _ => self.read_one().await?,
        };
        // 2.10 moves a start that is past the end back to the end.
        messages.retain(|message| message.seq >= self.next);
        if !messages.is_empty() {
            (self.idle_reads, self.overdue) = (0, false);
        } else {
            self.check_idle_consumer().await?;
        }
        // A request outlives a short outage, and may be answered from a store that was restored.
        match self.disconnects.has_changed() {
            Ok(false) => Ok(messages),
            Ok(true) | Err(_) => Err(interrupted("the connection dropped")),
        }
    }

    /// Now and then asks the stream's leader whether there really is nothing to read, because a
    /// consumer on a node that has lost its cluster goes on sending heartbeats.
    async fn check_idle_consumer(&mut self) -> Result<(), BrokerError> {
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

    async fn read_one(&mut self) -> Result<Vec<StoredMessage>, BrokerError> {
        let message = self.api.message(&self.stream, Lookup::From(self.next, ">")).await?;
        self.single_reads = match &message {
            None => 0,
            Some(message) if message.flaw.is_some() => SINGLE_READS,
            Some(_) => self.single_reads - 1,
        };
        Ok(Vec::from_iter(message))
    }

    async fn pull(&mut self) -> Result<Vec<StoredMessage>, BrokerError> {
        let consumer = match &mut self.consumer {
            Some(consumer) => consumer,
            none => match EphemeralConsumer::create(&self.link, &self.stream, self.next).await {
                Ok(consumer) => none.insert(consumer),
                // A standby or a killed process may hold the last one, and a takeover cannot wait.
                Err(error) if error.is_consumer_limit() => {
                    if self.refused_at.replace(Instant::now()).is_none() {
                        let stream = &self.stream;
                        tracing::warn!(stream, %error, "reading slowly, without a consumer");
                    }
                    return self.poll().await;
                }
                Err(error) => return Err(error),
            },
        };
        self.refused_at = None;
        consumer.pull.read(REQUEST).await
    }

    async fn poll(&self) -> Result<Vec<StoredMessage>, BrokerError> {
        for _ in 0..POLLS {
            match self.api.message(&self.stream, Lookup::From(self.next, ">")).await? {
                Some(message) => return Ok(vec![message]),
                None => tokio::time::sleep(POLL_EVERY).await,
            }
        }
        Ok(Vec::new())
    }
}

/// A consumer that is deleted when it is dropped.
struct EphemeralConsumer {
    consumer: Consumer,
    pull: Pull,
}

impl EphemeralConsumer {
    async fn create(link: &Broker, stream: &str, from: u64) -> Result<Self, BrokerError> {
        let link = link.with_timeout(STALL);
        let consumer = Consumer::new(&link, stream, &format!("read_{:016x}", nonce()));
        // Subscribe first, so that a disconnect while the consumer is being created is noticed.
        let mut pull = consumer.pull(&link, DeliveryOrder::After(0)).await?;
        pull.obey(consumer.create(ConsumerKind::Ephemeral { from }).await?.limits());
        Ok(Self { consumer, pull })
    }
}

impl Drop for EphemeralConsumer {
    fn drop(&mut self) {
        // A failure does no harm, because the server removes an idle consumer by itself.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let consumer = self.consumer.clone();
            runtime.spawn(async move { consumer.delete().await });
        }
    }
}
