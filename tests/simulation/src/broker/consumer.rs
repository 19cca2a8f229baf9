//! A pull consumer: its open requests, its deliveries and the acks that it waits for.

use std::{collections::BTreeMap, time::Duration};

use async_nats::{HeaderMap, Message, StatusCode, Subject};
use keylane_model::Time;
use serde_json::{Value, json};

use super::{
    messages::{message, status},
    stream::{Stored, Stream},
};

fn nanos(value: &Value) -> Option<Duration> {
    value.as_u64().map(Duration::from_nanos)
}

struct Request {
    inbox: Subject,
    messages: u64,
    bytes: u64,
    expires: Time,
    heartbeat: Option<Duration>,
    /// When it was made, or last got anything.
    served: Time,
}

pub struct Consumer {
    config: Value,
    filter: String,
    /// `None` if it takes no acks.
    ack_wait: Option<Duration>,
    /// The next sequence to look at. It stays ahead of a stream that loses its tail.
    next: u64,
    deliveries: u64,
    /// When each message that awaits its ack is delivered again.
    unacked: BTreeMap<u64, Time>,
    requests: Vec<Request>,
}

impl Consumer {
    pub fn new(config: Value, stream: &Stream) -> Self {
        Self {
            filter: config["filter_subject"].as_str().unwrap_or_default().into(),
            ack_wait: nanos(&config["ack_wait"]),
            next: config["opt_start_seq"].as_u64().unwrap_or(1).min(stream.last() + 1),
            deliveries: 0,
            unacked: BTreeMap::new(),
            requests: Vec::new(),
            config,
        }
    }

    /// Returns whether the consumer outlasts the broker's restart.
    pub fn restart(&mut self) -> bool {
        self.requests.clear();
        self.config["durable_name"].is_string()
    }

    pub fn info(&self, name: &str, stream: &Stream) -> Value {
        let unacked = || self.unacked.keys().filter(|seq| stream.messages.contains_key(seq));
        let floor = unacked().next().unwrap_or(&self.next) - 1;
        json!({
            "name": name,
            "config": self.config,
            "delivered": { "consumer_seq": self.deliveries, "stream_seq": self.next - 1 },
            "ack_floor": { "consumer_seq": 0, "stream_seq": floor },
            "num_ack_pending": unacked().count(),
        })
    }

    pub fn pull(&mut self, inbox: Subject, request: &Value, now: Time) {
        self.requests.push(Request {
            inbox,
            messages: request["batch"].as_u64().unwrap_or(1),
            bytes: request["max_bytes"].as_u64().unwrap_or(u64::MAX),
            expires: now + nanos(&request["expires"]).unwrap_or_default(),
            heartbeat: nanos(&request["idle_heartbeat"]),
            served: now,
        });
    }

    /// Returns whether the message is now done with.
    pub fn ack(&mut self, seq: u64, kind: &[u8], now: Time) -> bool {
        let Some(due) = self.unacked.get_mut(&seq) else { return false };
        match kind {
            b"+WPI" => *due = now + self.ack_wait.unwrap_or_default(),
            b"-NAK" => *due = now,
            _ => return self.unacked.remove(&seq).is_some(),
        }
        false
    }

    fn due<'a>(&self, stream: &'a Stream, now: Time) -> Option<&'a Stored> {
        let overdue = self.unacked.iter().filter(|(_, due)| **due <= now);
        let again = overdue.filter_map(|(seq, _)| stream.messages.get(seq)).next();
        again.or_else(|| stream.next_on(self.next, &self.filter))
    }

    /// `name` is `STREAM.CONSUMER`. Each message goes to `out` with its inbox.
    pub fn serve(
        &mut self,
        name: &str,
        stream: &Stream,
        now: Time,
        is_heard: &dyn Fn(&str) -> bool,
        out: &mut Vec<(Subject, Message)>,
    ) {
        let with_header = |message, name: &'static str, value: u64| {
            let mut headers = HeaderMap::new();
            headers.insert(name, value.to_string());
            Message { headers: Some(headers), ..message }
        };
        'requests: for mut request in std::mem::take(&mut self.requests) {
            let inbox = request.inbox.clone();
            let mut send = |message| out.push((inbox.clone(), message));
            while let Some(stored) = self.due(stream, now) {
                if !is_heard(&request.inbox) {
                    continue 'requests;
                }
                let delivery = message(&stored.subject, stored.payload.clone());
                let Some(bytes) = request.bytes.checked_sub(delivery.length as u64) else {
                    let ended = status(&request.inbox, StatusCode::REQUEST_TERMINATED);
                    send(with_header(ended, "Nats-Pending-Bytes", request.bytes));
                    continue 'requests;
                };
                self.next = self.next.max(stored.seq + 1);
                self.deliveries += 1;
                self.unacked.extend(self.ack_wait.map(|wait| (stored.seq, now + wait)));
                let (seq, count, nanos) = (stored.seq, self.deliveries, stored.time.0 * 1000);
                let reply = Some(format!("$JS.ACK.{name}.1.{seq}.{count}.{nanos}.0").into());
                let headers = stored.headers.clone();
                send(Message { reply, headers, ..delivery });
                (request.messages, request.bytes) = (request.messages - 1, bytes);
                request.served = now;
                if request.messages == 0 || request.bytes == 0 {
                    continue 'requests;
                }
            }
            if now >= request.expires {
                send(status(&request.inbox, StatusCode::TIMEOUT));
                continue;
            }
            if request.heartbeat.is_some_and(|every| now >= request.served + every) {
                let heartbeat = status(&request.inbox, StatusCode::IDLE_HEARTBEAT);
                send(with_header(heartbeat, "Nats-Last-Consumer", self.deliveries));
                request.served = now;
            }
            self.requests.push(request);
        }
    }
}
