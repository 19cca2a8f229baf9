//! Talking to the active coordinator: queries, commands, and waiting for outcomes.

use std::{collections::BTreeMap, time::Duration};

use async_nats::StatusCode;
use bytes::Bytes;
use futures_util::StreamExt;
use keylane_model::{
    Outcome, Protocol, ReaderTooOld,
    limits::PACK_BYTES,
    live::Awaited,
    view::{Query, Reply},
    wire::{Control, Request},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use crate::{
    broker::{Broker, BrokerError, Expect, Subscription},
    random::nonce,
};

/// An answer is JSON in parts, each behind one of these bytes.
const MORE: u8 = b'+';
const LAST: u8 = b'.';
const ANSWER_BYTES: usize = 64 << 20;
/// How long a command waits for the leader to trim a full CONTROL.
const ROOM_WITHIN: Duration = Duration::from_secs(10);
/// How long a missing coordinator is waited for: enough for a standby to take over by default.
const TAKEOVER: Duration = Duration::from_secs(4);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "the broker is up, but no coordinator of the pipeline {0:?} is active; \
         start `keylane coordinator` or `keylane dev`"
    )]
    NoCoordinator(String),
    #[error("the command is stored and will take effect, but no coordinator has confirmed it yet")]
    Unconfirmed,
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    TooOld(#[from] ReaderTooOld),
    #[error(transparent)]
    Broker(#[from] BrokerError),
}

/// The messages that carry `Result<T, String>`, as JSON, to [`query`].
pub fn answer_parts(json: &[u8]) -> impl Iterator<Item = Bytes> {
    let count = json.len().div_ceil(PACK_BYTES);
    json.chunks(PACK_BYTES).enumerate().map(move |(index, part)| {
        [&[if index + 1 == count { LAST } else { MORE }], part].concat().into()
    })
}

fn lost(cause: impl ToString) -> BrokerError {
    BrokerError::Unreachable(cause.to_string())
}

fn unreadable(error: serde_json::Error) -> ClientError {
    ClientError::Refused(format!(
        "cannot read the coordinator's answer ({error}); use one version of keylane"
    ))
}

async fn subscribe(broker: &Broker, subject: String) -> Result<Subscription, BrokerError> {
    broker.client().subscribe(subject).await.map_err(lost)
}

/// Asks the active coordinator. Each [`Query`] names the type of its answer.
pub async fn query<T: DeserializeOwned>(broker: &Broker, query: &Query) -> Result<T, ClientError> {
    let subject = broker.subjects().query();
    let answer = broker.unless_denied(&subject, async {
        let inbox = broker.client().new_inbox();
        let mut parts = subscribe(broker, inbox.clone()).await?;
        let request = serde_json::to_vec(query).map_err(lost)?.into();
        broker.client().publish_with_reply(subject.clone(), inbox, request).await.map_err(lost)?;
        let mut json = Vec::new();
        while let Some(part) = parts.next().await {
            if part.status == Some(StatusCode::NO_RESPONDERS) {
                return Err(BrokerError::NoResponders(subject.clone()));
            }
            json.extend_from_slice(part.payload.get(1..).unwrap_or_default());
            if part.payload.first() != Some(&MORE) || json.len() > ANSWER_BYTES {
                break;
            }
        }
        Ok(json)
    });
    let json = answer.await.map_err(|error| match error {
        BrokerError::NoResponders(_) | BrokerError::TimedOut(_) if broker.is_connected() => {
            ClientError::NoCoordinator(broker.subjects().name().into())
        }
        other => other.into(),
    })?;
    let answer = serde_json::from_slice::<Result<T, String>>(&json);
    answer.map_err(unreadable)?.map_err(ClientError::Refused)
}

/// The newest protocol that the active coordinator can read.
pub async fn leader_protocol(broker: &Broker) -> Result<Protocol, ClientError> {
    match query(broker, &Query::Protocol).await {
        Err(ClientError::Refused(_)) => Ok(Protocol::FIRST),
        answer => answer,
    }
}

/// Retries while no coordinator answers. That is safe, because a command that finds no coordinator
/// has stored nothing.
pub async fn through_takeover<T, F: Future<Output = Result<T, ClientError>>>(
    attempt: impl Fn() -> F,
) -> Result<T, ClientError> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(ClientError::NoCoordinator(_)) if start.elapsed() < TAKEOVER => {
                sleep(Duration::from_millis(100)).await;
            }
            result => return result,
        }
    }
}

/// For a query that release 0.1 lacks. A coordinator that is too old gives [`ClientError::TooOld`].
pub async fn query_newer<T: DeserializeOwned>(
    broker: &Broker,
    question: &Query,
) -> Result<T, ClientError> {
    let answer = through_takeover(|| query(broker, question)).await;
    if let Err(ClientError::Refused(_)) = answer
        && leader_protocol(broker).await? < Protocol::CURRENT
    {
        return Err(ReaderTooOld.into());
    }
    answer
}

/// Has one command carried out and journaled, and returns what it did. [`crate::controls`] takes
/// every step of a control.
pub async fn command(broker: &Broker, request: Request) -> Result<Reply, ClientError> {
    // This also fails if no coordinator is active. A command that was stored then would take effect
    // at a surprising later time.
    let leader = leader_protocol(broker).await?;
    let token = nonce();
    let subject = broker.subjects().reply(token);
    let mut replies = subscribe(broker, subject.clone()).await?;
    let message = Control::Request { token, request: Box::new(request) }.encode_for(leader)?;
    let (commands, deadline) = (broker.subjects().commands(), Instant::now() + ROOM_WITHIN);
    while let Err(error) = broker.store(&commands, message.clone(), Expect::Anything).await {
        if !error.is_full() || Instant::now() > deadline {
            return Err(error.into());
        }
        sleep(ROOM_WITHIN / 100).await;
    }
    let reply = broker.unless_denied(&subject, async { Ok(replies.next().await) }).await;
    let reply = reply.ok().flatten().ok_or(ClientError::Unconfirmed)?;
    serde_json::from_slice(&reply.payload).map_err(unreadable)
}

/// Waits for an event's outcomes. Make it before the event is stored, and give the event its token.
pub struct Waiter {
    token: u64,
    replies: Subscription,
}

impl Waiter {
    pub async fn new(broker: &Broker) -> Result<Self, BrokerError> {
        Self::for_token(broker, nonce()).await
    }

    /// For an event that had to get its token before there was a connection.
    pub async fn for_token(broker: &Broker, token: u64) -> Result<Self, BrokerError> {
        Ok(Self { token, replies: subscribe(broker, broker.subjects().reply(token)).await? })
    }

    /// For `Event::wait`, or as sixteen hex digits in the `Keylane-Wait` header.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// One outcome per route and element; a duplicate gets its original's. It has no time-out.
    pub async fn outcomes(mut self) -> Result<Vec<Outcome>, BrokerError> {
        let mut outcomes = BTreeMap::new();
        while let Some(reply) = self.replies.next().await {
            let Ok(awaited) = serde_json::from_slice::<Awaited>(&reply.payload) else { continue };
            outcomes.entry(awaited.index).or_insert(awaited.outcome);
            if outcomes.len() >= awaited.total as usize {
                return Ok(outcomes.into_values().collect());
            }
        }
        Err(lost("the connection was closed"))
    }
}
