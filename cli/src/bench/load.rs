//! The events of a run, and the senders. Keylane and its baselines get the same.

use std::{net::SocketAddr, ops::Range};

use anyhow::{Context, Result, ensure};
use async_nats::HeaderMap;
use bytes::Bytes;
use futures_util::{StreamExt, future::try_join_all};
use keylane_service::{broker::Broker, sender::MANY_EVENTS};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use super::process::TIMEOUT;

const BODY_BYTES: usize = 256;
const ACKS_IN_FLIGHT: u64 = 1000;

/// Event `n` has the id `n` and the key `n % keys`.
#[derive(Clone)]
pub struct EventRange {
    pub ids: Range<u64>,
    pub keys: u64,
    pub routes: u64,
}

impl EventRange {
    pub fn count(&self) -> u64 {
        self.ids.end - self.ids.start
    }

    pub fn key(&self, id: u64) -> u64 {
        id % self.keys
    }

    pub fn source(&self, id: u64) -> String {
        format!("r{}", id % self.routes)
    }
}

pub fn body(text: impl std::fmt::Display) -> Bytes {
    format!(r#"{{"text":"{text:<0$}"}}"#, BODY_BYTES - r#"{"text":""}"#.len()).into()
}

/// A message's subject, headers and body.
pub type Message = (String, HeaderMap, Bytes);

pub fn message(subject: String, id: u64, body: Bytes) -> Message {
    let mut headers = HeaderMap::new();
    headers.insert("Keylane-Id", id.to_string());
    (subject, headers, body)
}

/// Says that the message's body holds many events.
pub fn bundle((subject, mut headers, body): Message) -> Message {
    headers.insert("Content-Type", MANY_EVENTS);
    (subject, headers, body)
}

/// Publishes one message for each id.
pub async fn publish(
    broker: &Broker,
    ids: Range<u64>,
    body: Bytes,
    subject: impl Fn(u64) -> String,
) -> Result<()> {
    publish_all(broker, ids.map(|id| message(subject(id), id, body.clone()))).await
}

/// Publishes with many messages in flight, and checks every ack.
pub async fn publish_all(broker: &Broker, messages: impl Iterator<Item = Message>) -> Result<()> {
    let (client, mut unacked) = (broker.client().nats(), 0);
    let inbox = async_nats::Subject::from(client.new_inbox());
    let mut acks = client.subscribe(inbox.clone()).await?;
    let mut await_acks = async |count| {
        let all = async {
            for _ in 0..count {
                let ack = acks.next().await.context("the connection closed")?.payload;
                let stored = ack.starts_with(br#"{"stream""#);
                ensure!(stored, "the broker refused an event: {}", String::from_utf8_lossy(&ack));
            }
            Ok(())
        };
        tokio::time::timeout(TIMEOUT, all).await.context("the broker stopped acking")?
    };
    for (subject, headers, body) in messages {
        if unacked == ACKS_IN_FLIGHT {
            unacked /= 2;
            await_acks(ACKS_IN_FLIGHT - unacked).await?;
        }
        client.publish_with_reply_and_headers(subject, inbox.clone(), headers, body).await?;
        unacked += 1;
    }
    await_acks(unacked).await
}

/// Posts one request at a time on each connection. A key always uses the same connection, so its
/// events stay in order.
pub async fn post(
    addr: SocketAddr,
    connections: u64,
    events: &EventRange,
    path: fn(&EventRange, u64) -> String,
) -> Result<()> {
    let senders = (0..connections).map(|connection| {
        let events = events.clone();
        tokio::spawn(async move {
            let socket = TcpStream::connect(addr).await?;
            socket.set_nodelay(true)?;
            let (mut socket, body) = (BufReader::new(socket), body(""));
            for id in events.ids.clone().filter(|&id| events.key(id) % connections == connection) {
                let head = format!(
                    "POST {} HTTP/1.1\r\nHost: {addr}\r\nContent-Type: application/json\r\n\
                     Keylane-Id: {id}\r\nContent-Length: {BODY_BYTES}\r\n\r\n",
                    path(&events, id)
                );
                socket.write_all(&[head.as_bytes(), &body].concat()).await?;
                read_answer(&mut socket).await?;
            }
            anyhow::Ok(())
        })
    });
    try_join_all(senders).await?.into_iter().collect()
}

/// Reads one HTTP response. A full HTTP client would use more CPU than the servers being measured.
async fn read_answer(socket: &mut BufReader<TcpStream>) -> Result<()> {
    let (mut line, mut length) = (String::new(), 0);
    socket.read_line(&mut line).await?;
    ensure!(line.starts_with("HTTP/1.1 20"), "a request was answered {:?}", line.trim());
    while line.len() > 2 {
        line.clear();
        socket.read_line(&mut line).await?;
        if let Some((_, value)) =
            line.split_once(':').filter(|(name, _)| name.eq_ignore_ascii_case("content-length"))
        {
            length = value.trim().parse()?;
        }
    }
    socket.read_exact(&mut vec![0; length]).await?;
    Ok(())
}
