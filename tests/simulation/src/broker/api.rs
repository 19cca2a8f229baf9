//! The broker's streams and consumers, behind JetStream's subjects.

use std::collections::{BTreeMap, BTreeSet};

use async_nats::{Message, Subject};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use keylane_model::{
    ObjectRef, ObjectStore, Time,
    subjects::{Asset, Subjects},
};
use keylane_service::{broker::code, transport::Outgoing};
use serde_json::{Value, json};

use super::{
    consumer::Consumer,
    messages::matches,
    stream::{Stored, Stream},
};
use crate::dice::Dice;

pub enum Handled {
    Answer(Bytes),
    Silently,
    /// It is a plain NATS message.
    NotMine,
}

/// What the checkers get to see.
pub enum Change {
    Stored(Asset, Stored),
    Refused(Asset, u32),
    Fetched(Asset),
    Purged(Asset, Vec<Stored>),
    Acked(Stored),
    Pulled,
}

#[derive(Default)]
pub struct Broker {
    streams: BTreeMap<Asset, Stream>,
    /// The subjects of each stream.
    captured: Vec<(String, Asset)>,
    /// By `STREAM.CONSUMER`.
    consumers: BTreeMap<String, (Asset, Consumer)>,
    changes: Vec<Change>,
}

fn asset_of(stream: &str) -> Option<Asset> {
    Asset::ALL.into_iter().find(|asset| stream.ends_with(asset.label()))
}

fn answer(result: Result<String, u32>) -> Handled {
    let refusal = |code| json!({ "error": { "err_code": code, "description": "refused" } });
    Handled::Answer(result.unwrap_or_else(|code| refusal(code).to_string()).into())
}

impl Broker {
    pub fn subjects() -> Subjects {
        Subjects::new("keylane")
    }

    pub fn stream(&self, asset: Asset) -> &Stream {
        &self.streams[&asset]
    }

    pub fn set_cap(&mut self, asset: Asset, cap: u64) {
        self.streams.get_mut(&asset).expect("it is set up").config["max_bytes"] = cap.into();
    }

    pub fn captures(&self, subject: &str) -> Option<Asset> {
        self.captured.iter().find(|(filter, _)| matches(filter, subject)).map(|(_, asset)| *asset)
    }

    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    /// An object's chunks, joined.
    pub fn object(&self, object: ObjectRef) -> Vec<u8> {
        let (stream, subjects) = (self.stream(Asset::Objects(object.store)), Self::subjects());
        let chunks = (0..).map_while(|index| stream.last_on(&subjects.chunk(object, index)));
        Vec::from_iter(chunks.map(|chunk| &chunk.payload[..])).concat()
    }

    /// Every object that has a chunk in one of these stores.
    pub fn objects(&self, stores: &[ObjectStore]) -> BTreeSet<ObjectRef> {
        let of_store = |&store| {
            self.stream(Asset::Objects(store)).messages.values().filter_map(move |chunk| {
                let name = u64::from_str_radix(chunk.subject.rsplit('.').nth(1)?, 16).ok()?;
                Some(ObjectRef { store, name })
            })
        };
        stores.iter().flat_map(of_store).collect()
    }

    pub fn restart(&mut self) {
        self.consumers.retain(|_, (_, consumer)| consumer.restart());
    }

    /// Some of the streams lose what they stored after `since`, but nothing from before their last
    /// trim. Returns whether anything was lost.
    pub fn lose_tails(&mut self, since: Time, dice: &mut Dice) -> bool {
        // A trimmed journal with no snapshot at all needs a backup.
        let linked = [Asset::Journal, Asset::Objects(ObjectStore::Snapshots)];
        let safe =
            linked.map(|asset| self.stream(asset).trimmed).into_iter().fold(since, Time::max);
        let mut lost = false;
        for (asset, stream) in self.streams.iter_mut().filter(|_| dice.percent(50)) {
            let since = if linked.contains(asset) { safe } else { since.max(stream.trimmed) };
            lost |= stream.lose_tail(since);
        }
        lost
    }

    /// What consumers can deliver now, each message with its inbox.
    pub fn serve_consumers(
        &mut self,
        now: Time,
        is_heard: &dyn Fn(&str) -> bool,
    ) -> Vec<(Subject, Message)> {
        let mut out = Vec::new();
        for (name, (asset, consumer)) in &mut self.consumers {
            consumer.serve(name, &self.streams[asset], now, is_heard, &mut out);
        }
        out
    }

    pub fn handle(&mut self, sent: &Outgoing, now: Time) -> Handled {
        if let Some(call) = sent.subject.strip_prefix("$JS.API.") {
            let body = serde_json::from_slice(&sent.payload).unwrap_or(Value::Null);
            return match call.strip_prefix("CONSUMER.MSG.NEXT.") {
                Some(name) => self.pull(name, sent, &body, now),
                None => answer(self.call(call, body, now)),
            };
        }
        if let Some(receipt) = sent.subject.strip_prefix("$JS.ACK.") {
            self.ack(receipt, &sent.payload, now);
            return Handled::Answer(Bytes::new());
        }
        let Some(asset) = self.captures(&sent.subject) else { return Handled::NotMine };
        let stored = self.streams.get_mut(&asset).expect("it has subjects").store(sent, now);
        let ack =
            stored.as_ref().map(|it| format!(r#"{{"seq":{}}}"#, it.seq)).map_err(|code| *code);
        self.changes.push(match stored {
            Ok(stored) => Change::Stored(asset, stored),
            Err(code) => Change::Refused(asset, code),
        });
        answer(ack)
    }

    fn pull(&mut self, name: &str, sent: &Outgoing, request: &Value, now: Time) -> Handled {
        let Some((_, consumer)) = self.consumers.get_mut(name) else { return Handled::NotMine };
        consumer.pull(sent.reply.clone().expect("a pull has an inbox"), request, now);
        self.changes.push(Change::Pulled);
        Handled::Silently
    }

    fn ack(&mut self, receipt: &str, kind: &[u8], now: Time) {
        let tokens = Vec::from_iter(receipt.split('.'));
        let Some((asset, consumer)) = self.consumers.get_mut(&tokens[..2].join(".")) else {
            return;
        };
        let seq = tokens[3].parse().expect("a sequence");
        let stream = self.streams.get_mut(asset).expect("it has a consumer");
        if consumer.ack(seq, kind, now) && stream.config["retention"] == "workqueue" {
            stream.trimmed = now;
            self.changes.extend(stream.remove(seq).map(Change::Acked));
        }
    }

    /// Returns JSON, or JetStream's error code.
    fn call(&mut self, call: &str, body: Value, now: Time) -> Result<String, u32> {
        let tokens = Vec::from_iter(call.split('.'));
        let (verb, rest) = tokens.split_at(if tokens[1] == "MSG" { 3 } else { 2 });
        let asset = asset_of(rest[0]).ok_or(code::STREAM_NOT_FOUND)?;
        if verb == ["STREAM", "CREATE"] && !self.streams.contains_key(&asset) {
            let subjects = body["subjects"].as_array().into_iter().flatten();
            self.captured.extend(subjects.filter_map(|it| Some((it.as_str()?.into(), asset))));
            self.streams.insert(asset, Stream::new(body, now));
            return Ok("{}".into());
        }
        let stream = self.streams.get_mut(&asset).ok_or(code::STREAM_NOT_FOUND)?;
        let consumer = || rest[..2].join(".");
        let (seq, text) = (body["seq"].as_u64().unwrap_or(0), |name| body[name].as_str());
        match verb {
            ["STREAM", "CREATE"] => return Err(code::NAME_IN_USE),
            ["STREAM", "UPDATE"] => stream.config = body,
            ["STREAM", "INFO"] => return Ok(info(stream, text("subjects_filter"))),
            ["STREAM", "PURGE"] => {
                let filter = text("filter").unwrap_or_default();
                let is_past_end = filter.is_empty() && seq > stream.last() + 1;
                assert!(!is_past_end, "storage: a purge past the end of {}", asset.label());
                stream.trimmed = now;
                self.changes.push(Change::Purged(asset, stream.purge(seq, filter)));
            }
            ["STREAM", "MSG", "GET"] => {
                let found = match (text("last_by_subj"), text("next_by_subj")) {
                    (Some(filter), _) => stream.last_on(filter),
                    (None, Some(filter)) => stream.next_on(seq, filter),
                    (None, None) => stream.messages.get(&seq),
                };
                self.changes.extend(found.map(|_| Change::Fetched(asset)));
                return found.map(fetched).ok_or(code::NO_MESSAGE);
            }
            ["CONSUMER", "CREATE"] => {
                let new = || (asset, Consumer::new(body["config"].clone(), stream));
                let (_, created) = self.consumers.entry(consumer()).or_insert_with(new);
                return Ok(created.info(rest[1], stream).to_string());
            }
            ["CONSUMER", "INFO"] => {
                let (_, found) = self.consumers.get(&consumer()).ok_or(code::CONSUMER_NOT_FOUND)?;
                return Ok(found.info(rest[1], stream).to_string());
            }
            ["CONSUMER", "DELETE"] => {
                self.consumers.remove(&consumer()).ok_or(code::CONSUMER_NOT_FOUND)?;
            }
            _ => panic!("the simulated broker does not know the call {call}; add it"),
        }
        Ok("{}".into())
    }
}

fn info(stream: &Stream, filter: Option<&str>) -> String {
    let mut subjects = BTreeMap::<&str, u64>::new();
    if let Some(filter) = filter {
        let matching = stream.messages.values().filter(|it| matches(filter, &it.subject));
        matching.for_each(|it| *subjects.entry(&it.subject).or_default() += 1);
    }
    let Stream { config, created, messages, bytes, .. } = stream;
    let (count, first, last) = (messages.len(), stream.first(), stream.last());
    let (total, subjects) = (subjects.len(), serde_json::to_string(&subjects).expect("plain data"));
    format!(
        r#"{{"config":{config},"created":"{created}","total":{total},"state":{{"messages":{count},
        "bytes":{bytes},"first_seq":{first},"last_seq":{last},"subjects":{subjects}}}}}"#
    )
}

fn fetched(Stored { seq, subject, headers, payload, time }: &Stored) -> String {
    let mut block = String::new();
    if let Some(headers) = headers {
        block += "NATS/1.0\r\n";
        for (name, values) in headers.iter() {
            block.extend(values.iter().map(|value| format!("{name}: {value}\r\n")));
        }
    }
    let (headers, data) = (BASE64_STANDARD.encode(block), BASE64_STANDARD.encode(payload));
    format!(
        r#"{{"message":{{"subject":"{subject}","seq":{seq},"time":"{time}","hdrs":"{headers}",
        "data":"{data}"}}}}"#
    )
}
