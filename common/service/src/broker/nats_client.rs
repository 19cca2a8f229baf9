//! Plain NATS on one connection: the real client's, or a simulation's.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use async_nats::{
    Client, HeaderMap, Message, PublishError, Request, RequestError, RequestErrorKind, StatusCode,
    SubscribeError, Subscriber, UnsubscribeError,
    client::{FlushError, PublishErrorKind},
    connection::State,
    subject::ToSubject,
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tokio::sync::mpsc;

use crate::{
    random::nonce,
    transport::{Outgoing, Transport},
};

/// Its methods do what those of `async_nats::Client` do.
#[derive(Clone)]
pub enum NatsClient {
    Nats(Client),
    Simulated(Arc<dyn Transport>),
}

impl NatsClient {
    /// The real client. It panics in a simulation, so only code that is never simulated may call it.
    pub fn nats(&self) -> &Client {
        match self {
            Self::Nats(client) => client,
            Self::Simulated(_) => panic!("a simulation has no NATS client"),
        }
    }

    pub async fn publish(
        &self,
        subject: impl ToSubject,
        payload: Bytes,
    ) -> Result<(), PublishError> {
        match self {
            Self::Nats(client) => client.publish(subject, payload).await,
            Self::Simulated(transport) => send(&**transport, outgoing(subject, None, payload)),
        }
    }

    pub async fn publish_with_reply(
        &self,
        subject: impl ToSubject,
        reply: impl ToSubject,
        payload: Bytes,
    ) -> Result<(), PublishError> {
        match self {
            Self::Nats(client) => client.publish_with_reply(subject, reply, payload).await,
            Self::Simulated(transport) => {
                let reply = Some(reply.to_subject());
                send(&**transport, Outgoing { reply, ..outgoing(subject, None, payload) })
            }
        }
    }

    pub async fn publish_with_headers(
        &self,
        subject: impl ToSubject,
        headers: HeaderMap,
        payload: Bytes,
    ) -> Result<(), PublishError> {
        match self {
            Self::Nats(client) => client.publish_with_headers(subject, headers, payload).await,
            Self::Simulated(transport) => {
                send(&**transport, outgoing(subject, Some(headers), payload))
            }
        }
    }

    /// Has no time-out.
    pub(super) async fn request(
        &self,
        subject: &str,
        headers: Option<HeaderMap>,
        payload: Bytes,
    ) -> Result<Message, RequestError> {
        match self {
            Self::Nats(client) => {
                let mut request = Request::new().payload(payload).timeout(None);
                request.headers = headers;
                client.send_request(subject.to_owned(), request).await
            }
            Self::Simulated(transport) if payload.len() > transport.max_payload() => {
                Err(RequestErrorKind::Other.into())
            }
            Self::Simulated(transport) => {
                match transport.request(outgoing(subject.to_owned(), headers, payload)).await {
                    Ok(reply) if reply.status == Some(StatusCode::NO_RESPONDERS) => {
                        Err(RequestErrorKind::NoResponders.into())
                    }
                    Ok(reply) => Ok(reply),
                    Err(_) => std::future::pending().await,
                }
            }
        }
    }

    pub async fn subscribe(&self, subject: impl ToSubject) -> Result<Subscription, SubscribeError> {
        Ok(match self {
            Self::Nats(client) => Subscription::Nats(client.subscribe(subject).await?),
            Self::Simulated(transport) => {
                Subscription::Simulated(transport.subscribe(subject.to_subject()))
            }
        })
    }

    pub async fn queue_subscribe(
        &self,
        subject: impl ToSubject,
        group: String,
    ) -> Result<Subscription, SubscribeError> {
        self.nats().queue_subscribe(subject, group).await.map(Subscription::Nats)
    }

    pub async fn flush(&self) -> Result<(), FlushError> {
        match self {
            Self::Nats(client) => client.flush().await,
            Self::Simulated(_) => Ok(()),
        }
    }

    pub fn new_inbox(&self) -> String {
        match self {
            Self::Nats(client) => client.new_inbox(),
            Self::Simulated(_) => format!("_INBOX.{:016x}", nonce()),
        }
    }

    pub fn max_payload(&self) -> usize {
        match self {
            Self::Nats(client) => client.max_payload(),
            Self::Simulated(transport) => transport.max_payload(),
        }
    }

    pub(super) fn is_connected(&self) -> bool {
        match self {
            Self::Nats(client) => client.connection_state() == State::Connected,
            Self::Simulated(transport) => transport.is_connected(),
        }
    }
}

fn outgoing(subject: impl ToSubject, headers: Option<HeaderMap>, payload: Bytes) -> Outgoing {
    Outgoing { subject: subject.to_subject(), reply: None, headers, payload }
}

fn send(transport: &dyn Transport, message: Outgoing) -> Result<(), PublishError> {
    if message.payload.len() > transport.max_payload() {
        return Err(PublishErrorKind::MaxPayloadExceeded.into());
    }
    transport.publish(message);
    Ok(())
}

pub enum Subscription {
    Nats(Subscriber),
    Simulated(mpsc::UnboundedReceiver<Message>),
}

impl Subscription {
    /// Takes no new messages, and ends after those that have arrived.
    pub async fn drain(&mut self) -> Result<(), UnsubscribeError> {
        match self {
            Self::Nats(subscriber) => subscriber.drain().await?,
            Self::Simulated(messages) => messages.close(),
        }
        Ok(())
    }
}

impl Stream for Subscription {
    type Item = Message;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Message>> {
        match self.get_mut() {
            Self::Nats(subscriber) => subscriber.poll_next_unpin(context),
            Self::Simulated(messages) => messages.poll_recv(context),
        }
    }
}
