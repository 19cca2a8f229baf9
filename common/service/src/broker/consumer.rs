//! Creating, finding and deleting pull consumers. `pull` reads from them.

use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    error::{BrokerError, code},
    handle::Broker,
    pull::{DeliveryOrder, Pull, PullLimits},
};

/// How long the server keeps an ephemeral consumer that nobody pulls from.
const EPHEMERAL_FOR: Duration = Duration::from_secs(30);

/// The kinds of consumer that Keylane creates.
#[derive(Clone, Copy, Debug)]
pub enum ConsumerKind<'a> {
    /// Reads a whole stream from a sequence, with no acks. The server removes it once it is idle.
    Ephemeral { from: u64 },
    /// Durable. Takes one subject of a work queue, with any number of messages awaiting their ack.
    WorkQueue { subject: &'a str, ack_wait: Duration },
    /// Durable, on a stream that is not ours, and so labelled for that stream's owner.
    Labelled {
        /// Empty for the whole stream.
        filter: &'a str,
        /// `None` starts at the stream's beginning.
        from: Option<u64>,
        description: &'a str,
        /// One name and its value.
        metadata: (&'a str, &'a str),
    },
}

#[derive(Clone, Debug, Deserialize)]
pub struct ConsumerInfo {
    pub name: String,
    /// As the server sent it, so that an update keeps the settings that we do not know.
    config: Value,
    /// The last delivery.
    pub delivered: ConsumerProgress,
    /// Everything up to here is acked. It is 0 until the first ack, wherever the consumer starts.
    pub ack_floor: ConsumerProgress,
    pub num_ack_pending: u64,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct ConsumerProgress {
    /// Counts the consumer's deliveries, including repeated ones.
    pub consumer_seq: u64,
    pub stream_seq: u64,
}

impl ConsumerInfo {
    /// Empty if it reads the whole stream.
    pub fn filter(&self) -> &str {
        self.config["filter_subject"].as_str().unwrap_or_default()
    }

    /// The sequence that it was created to start at, or 0 for the stream's beginning.
    pub fn start(&self) -> u64 {
        self.config["opt_start_seq"].as_u64().unwrap_or(0)
    }

    /// What the server, the account, the stream or an operator allows one request to ask for.
    pub fn limits(&self) -> PullLimits {
        let limit = |name| self.config[name].as_u64().filter(|&limit| limit > 0);
        // A request that does not wait is never answered if it runs into `max_ack_pending`.
        let messages = limit("max_batch").into_iter().chain(limit("max_ack_pending")).min();
        PullLimits {
            messages: messages.map(|most| most as usize),
            bytes: limit("max_bytes").map(|most| most as usize),
            wait: limit("max_expires").map(Duration::from_nanos),
        }
    }

    pub fn metadata(&self, name: &str) -> Option<&str> {
        self.config["metadata"][name].as_str()
    }
}

/// Names a consumer, which may not exist yet. Its calls have the time-out of its broker handle.
#[derive(Clone)]
pub struct Consumer {
    broker: Broker,
    stream: String,
    name: String,
}

impl Consumer {
    pub fn new(broker: &Broker, stream: &str, name: &str) -> Self {
        Self { broker: broker.clone(), stream: stream.into(), name: name.into() }
    }

    /// `None` if it does not exist.
    pub async fn info(&self) -> Result<Option<ConsumerInfo>, BrokerError> {
        match self.broker.api(&self.call("INFO"), Value::Null).await {
            Err(error) if error.code() == Some(code::CONSUMER_NOT_FOUND) => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn create(&self, kind: ConsumerKind<'_>) -> Result<ConsumerInfo, BrokerError> {
        let mut call = self.call("CREATE");
        let mut config = match kind {
            ConsumerKind::Ephemeral { from } => json!({
                "name": self.name,
                "deliver_policy": "by_start_sequence",
                "opt_start_seq": from,
                "ack_policy": "none",
                "mem_storage": true,
                "num_replicas": 1,
                "inactive_threshold": EPHEMERAL_FOR.as_nanos(),
            }),
            ConsumerKind::WorkQueue { subject, ack_wait } => {
                // Only this kind names its filter in the call. Users' permissions depend on that.
                call = format!("{call}.{subject}");
                json!({
                    "durable_name": self.name,
                    "filter_subject": subject,
                    "deliver_policy": "all",
                    "ack_policy": "explicit",
                    "ack_wait": ack_wait.as_nanos(),
                    // An executor's room already bounds its tasks. A limit here could keep a
                    // cancel waiting behind the task that it cancels.
                    "max_ack_pending": -1,
                })
            }
            ConsumerKind::Labelled { filter, from, description, metadata: (name, value) } => {
                json!({
                    "durable_name": self.name,
                    "description": description,
                    "metadata": { name: value },
                    "filter_subject": filter,
                    "ack_policy": "explicit",
                    "deliver_policy": if from.is_some() { "by_start_sequence" } else { "all" },
                    "opt_start_seq": from.unwrap_or(0),
                })
            }
        };
        loop {
            let error = match self.write_config(&call, config.clone()).await {
                Ok(created) => return Ok(created),
                Err(error) => error,
            };
            let (name, instead) = match error.code() {
                // The account has a tier for the stream's replicas, if not for one.
                Some(code::NO_TIER) => {
                    let stream = self.broker.stream_info(&self.stream).await?;
                    ("num_replicas", stream.config["num_replicas"].clone())
                }
                // With 0, the consumer gets the longest that the stream allows.
                Some(code::IDLE_TOO_LONG) => ("inactive_threshold", 0.into()),
                Some(code::TOO_MANY_CONSUMERS) => {
                    return Err(error.with_step("raise max_consumers for the account or stream"));
                }
                Some(code::SERVER_FULL) => {
                    return Err(error.with_step("check the nodes and their max_ha_assets"));
                }
                _ => return Err(error),
            };
            if config[name] == instead {
                return Err(error);
            }
            config[name] = instead;
        }
    }

    /// Changes the filter, and keeps every other setting of `current`, an operator's included.
    pub async fn set_filter(
        &self,
        current: ConsumerInfo,
        filter: &str,
    ) -> Result<ConsumerInfo, BrokerError> {
        let mut config = current.config;
        config["filter_subject"] = filter.into();
        self.write_config(&self.call("CREATE"), config).await
    }

    /// Its messages stay in the stream, even in a work queue.
    pub async fn delete(&self) -> Result<(), BrokerError> {
        self.broker.api::<Value>(&self.call("DELETE"), Value::Null).await.map(drop)
    }

    /// Acks a message whose delivery never reached us, and waits for the server to confirm it.
    pub async fn ack_unseen(&self, seq: u64) -> Result<(), BrokerError> {
        // The server goes by the stream sequence, so the other numbers need not be right.
        let subject = format!("$JS.ACK.{}.{}.1.{seq}.1.0.0", self.stream, self.name);
        self.broker.request(&subject, None, Bytes::new()).await.map(drop)
    }

    /// Gets ready to pull over `link`. A stored message can make the client drop its connection, so
    /// if senders can write to the stream, `link` must carry nothing else.
    pub async fn pull(&self, link: &Broker, order: DeliveryOrder) -> Result<Pull, BrokerError> {
        Pull::subscribe(link, &self.call("MSG.NEXT"), order).await
    }

    async fn write_config(&self, call: &str, config: Value) -> Result<ConsumerInfo, BrokerError> {
        self.broker.api(call, json!({ "stream_name": self.stream, "config": config })).await
    }

    fn call(&self, verb: &str) -> String {
        format!("CONSUMER.{verb}.{}.{}", self.stream, self.name)
    }
}
