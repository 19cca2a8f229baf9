//! Requests: acknowledged writes and JetStream's API.

use std::{collections::BTreeMap, time::Instant};

use async_nats::{HeaderMap, Message, RequestErrorKind};
use bytes::Bytes;
use keylane_model::Time;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    error::{BrokerError, code},
    handle::Broker,
    leader_proof::Replication,
    message::{MessageReply, StoredMessage},
    nats_client::NatsClient,
};
use crate::sync::lock;

/// The compare of a compare-and-set.
#[derive(Clone, Copy, Debug)]
pub enum Expect {
    Anything,
    /// The stream's last sequence, which survives a purge.
    Last(u64),
    /// The sequence of the subject's last stored message, or 0.
    LastOnSubject(u64),
}

#[derive(Clone, Copy, Debug)]
pub enum Lookup<'a> {
    At(u64),
    /// The first at or after the sequence, on subjects that match.
    From(u64, &'a str),
    LastOn(&'a str),
}

#[derive(Clone, Debug, Deserialize)]
pub struct StreamInfo {
    /// As the server sent it, so that an update keeps what we do not know.
    pub config: Value,
    pub created: Time,
    pub state: StreamState,
    #[serde(default)]
    pub(super) cluster: Replication,
    /// How many subjects matched the request's filter.
    #[serde(default)]
    total: usize,
}

#[derive(Clone, Debug, Deserialize)]
pub struct StreamState {
    pub messages: u64,
    pub bytes: u64,
    pub first_seq: u64,
    pub last_seq: u64,
    #[serde(default)]
    subjects: BTreeMap<String, u64>,
}

impl StreamInfo {
    /// `max_bytes`, if the stream has one.
    pub fn cap(&self) -> Option<u64> {
        self.config["max_bytes"].as_u64().filter(|&cap| cap > 0)
    }
}

#[derive(Deserialize)]
struct ApiReply {
    error: Option<ApiError>,
}

#[derive(Deserialize)]
struct ApiError {
    #[serde(default)]
    err_code: u32,
    #[serde(default)]
    description: String,
}

fn parse<T: DeserializeOwned>(payload: &[u8]) -> Result<T, BrokerError> {
    let garbled = |error| {
        BrokerError::Unreachable(format!("something other than JetStream answered ({error})"))
    };
    match serde_json::from_slice::<ApiReply>(payload).map_err(garbled)?.error {
        Some(ApiError { err_code, description }) => {
            Err(BrokerError::Api { code: err_code, description })
        }
        None => serde_json::from_slice(payload).map_err(garbled),
    }
}

impl Broker {
    /// Sends a plain request within this handle's time-out. A denied permission fails it at once.
    pub async fn request(
        &self,
        subject: &str,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<Message, BrokerError> {
        let reply = async {
            let reply = self.client.request(subject, headers, payload).await;
            reply.map_err(|error| match error.kind() {
                RequestErrorKind::NoResponders => BrokerError::NoResponders(subject.into()),
                RequestErrorKind::MaxPayloadExceeded => BrokerError::Unreachable(format!(
                    "{error}; raise max_payload for the server, account or user"
                )),
                _ => BrokerError::Unreachable(error.to_string()),
            })
        };
        self.unless_denied(subject, reply).await
    }

    /// Awaits `reply` to something published on `subject`, within this handle's time-out.
    pub async fn unless_denied<T>(
        &self,
        subject: &str,
        reply: impl Future<Output = Result<T, BrokerError>>,
    ) -> Result<T, BrokerError> {
        let mut denials = self.shared.events.denials.subscribe();
        let before = denials.borrow().1;
        let denied = async {
            // A domain's own server checks the subject with the domain taken out.
            let tail = subject.strip_prefix(&self.shared.api_prefix).unwrap_or(subject);
            let ours = format!("{tail}\"").to_lowercase();
            loop {
                let found = {
                    let (latest, count) = &*denials.borrow_and_update();
                    let mut latest = latest.iter().enumerate();
                    let found = latest.find(|(age, text)| {
                        let text = text.to_lowercase();
                        // A denied inbox subscription counts however old it is, because no reply
                        // can arrive without it.
                        text.contains("subscription to \"_inbox")
                            || (*age < count - before && text.contains(&ours))
                    });
                    found.map(|(_, text)| text.clone())
                };
                match found {
                    Some(text) => return BrokerError::Denied(text),
                    None => denials.changed().await.expect("`self` holds the sender"),
                }
            }
        };
        tokio::select! {
            biased;
            reply = reply => reply,
            denial = denied => Err(denial),
            () = tokio::time::sleep(self.timeout) => Err(match &*self.shared.events.refusal.borrow() {
                Some(refusal) if !self.is_connected() => BrokerError::Unreachable(refusal.clone()),
                _ => BrokerError::TimedOut(self.timeout),
            }),
        }
    }

    /// Stores a message and returns its sequence. After a time-out it may yet be stored.
    pub async fn store(
        &self,
        subject: &str,
        payload: Bytes,
        expect: Expect,
    ) -> Result<u64, BrokerError> {
        let compare = match expect {
            Expect::Anything => None,
            Expect::Last(seq) => Some(("Nats-Expected-Last-Sequence", seq)),
            Expect::LastOnSubject(seq) => Some(("Nats-Expected-Last-Subject-Sequence", seq)),
        };
        let headers = compare.map(|(name, seq)| {
            let mut headers = HeaderMap::new();
            headers.insert(name, seq.to_string());
            headers
        });
        self.leave_node_if_silent(self.store_with_headers(subject, headers, payload)).await
    }

    pub async fn store_with_headers(
        &self,
        subject: &str,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<u64, BrokerError> {
        #[derive(Deserialize)]
        struct PublishAck {
            seq: u64,
        }
        match parse::<PublishAck>(&self.request(subject, headers, payload).await?.payload)?.seq {
            // A 2.10 cluster acks the retry of a refused publish this way.
            0 => Err(BrokerError::Unreachable("the broker acked without storing".into())),
            seq => Ok(seq),
        }
    }

    /// The subject of an API call such as `STREAM.INFO.ORDERS`, in the configured domain.
    pub fn api_subject(&self, call: &str) -> String {
        format!("{}.{call}", self.shared.api_prefix)
    }

    /// Calls JetStream's API. `Value::Null` sends no body.
    pub async fn api<T: DeserializeOwned>(
        &self,
        call: &str,
        body: Value,
    ) -> Result<T, BrokerError> {
        let payload = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let subject = self.api_subject(call);
        let answer = async { parse(&self.request(&subject, None, payload).await?.payload) };
        self.leave_node_if_silent(answer).await
    }

    /// The stored subjects that match `filter`, with how many messages each has.
    pub async fn stored_subjects(
        &self,
        stream: &str,
        filter: &str,
    ) -> Result<BTreeMap<String, u64>, BrokerError> {
        let (mut subjects, mut offset) = (BTreeMap::new(), 0);
        loop {
            let page = json!({ "subjects_filter": filter, "offset": offset });
            let info: StreamInfo = self.api(&format!("STREAM.INFO.{stream}"), page).await?;
            let found = info.state.subjects.len();
            offset += found;
            subjects.extend(info.state.subjects);
            if found == 0 || offset >= info.total {
                return Ok(subjects);
            }
        }
    }

    /// Reads one message. No message can break the client this way. A former leader may answer, so
    /// use [`Broker::stored_message`] where `None` would mean a loss.
    pub async fn message(
        &self,
        stream: &str,
        lookup: Lookup<'_>,
    ) -> Result<Option<StoredMessage>, BrokerError> {
        let request = match lookup {
            Lookup::At(seq) => json!({ "seq": seq }),
            Lookup::From(seq, filter) => json!({ "seq": seq.max(1), "next_by_subj": filter }),
            Lookup::LastOn(subject) => json!({ "last_by_subj": subject }),
        };
        match self.api::<MessageReply>(&format!("STREAM.MSG.GET.{stream}"), request).await {
            Ok(fetched) => fetched.decode().map(Some),
            Err(error) if error.code() == Some(code::NO_MESSAGE) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Removes what lies below `seq`, which must not be past the stream's end.
    pub async fn purge_below(
        &self,
        stream: &str,
        seq: u64,
        filter: Option<&str>,
    ) -> Result<(), BrokerError> {
        // To the server, 0 and 1 mean everything.
        if seq <= 1 {
            return Ok(());
        }
        self.purge(stream, json!({ "seq": seq, "filter": filter.unwrap_or_default() })).await
    }

    pub async fn purge_subject(&self, stream: &str, filter: &str) -> Result<(), BrokerError> {
        self.purge(stream, json!({ "filter": filter })).await
    }

    async fn purge(&self, stream: &str, request: Value) -> Result<(), BrokerError> {
        self.api::<Value>(&format!("STREAM.PURGE.{stream}"), request).await.map(drop)
    }

    /// Awaits a request to JetStream, and moves to another node if this one has gone silent.
    async fn leave_node_if_silent<T>(
        &self,
        request: impl Future<Output = Result<T, BrokerError>>,
    ) -> Result<T, BrokerError> {
        let sent = Instant::now();
        let result = request.await;
        let unanswered = matches!(
            result,
            Err(BrokerError::TimedOut(_)
                | BrokerError::NoResponders(_)
                | BrokerError::Api { code: code::UNAVAILABLE, .. })
        );
        if unanswered
            && self.is_connected()
            && let NatsClient::Nats(client) = &self.client
            && client.server_info().cluster.is_some()
            && lock(&self.shared.silence).unanswered(sent, Instant::now())
        {
            tracing::debug!("JetStream does not answer through this node; trying another");
            let _ = client.force_reconnect().await;
        }
        result
    }
}
