//! A stream: its messages, its cap, and compare-and-set.

use std::{collections::BTreeMap, time::Duration};

use async_nats::{HeaderMap, Subject};
use bytes::Bytes;
use keylane_model::Time;
use keylane_service::{broker::code, transport::Outgoing};
use serde_json::Value;

use super::messages::matches;

/// What the server's file store adds to each message.
const OVERHEAD: usize = 30;

#[derive(Clone)]
pub struct Stored {
    pub seq: u64,
    pub subject: Subject,
    pub headers: Option<HeaderMap>,
    pub payload: Bytes,
    pub time: Time,
}

impl Stored {
    fn size(&self) -> u64 {
        (OVERHEAD + self.subject.len() + self.payload.len()) as u64
    }
}

pub struct Stream {
    pub config: Value,
    pub created: Time,
    pub messages: BTreeMap<u64, Stored>,
    pub bytes: u64,
    /// When each sequence was stored, whether or not it still is.
    times: Vec<Time>,
    /// When a purge or an ack last removed something.
    pub trimmed: Time,
    /// When it last refused a message for want of room.
    pub refused: Option<Time>,
}

impl Stream {
    pub fn new(config: Value, created: Time) -> Self {
        let (messages, bytes, times, trimmed, refused) = Default::default();
        Self { config, created, messages, bytes, times, trimmed, refused }
    }

    pub fn cap(&self) -> u64 {
        self.config["max_bytes"].as_u64().unwrap_or(u64::MAX)
    }

    pub fn last(&self) -> u64 {
        self.times.len() as u64
    }

    pub fn first(&self) -> u64 {
        let empty = if self.times.is_empty() { 0 } else { self.last() + 1 };
        self.messages.keys().next().copied().unwrap_or(empty)
    }

    pub fn last_on(&self, filter: &str) -> Option<&Stored> {
        self.messages.values().rev().find(|it| matches(filter, &it.subject))
    }

    pub fn next_on(&self, from: u64, filter: &str) -> Option<&Stored> {
        self.messages.range(from..).map(|(_, it)| it).find(|it| matches(filter, &it.subject))
    }

    /// Returns the message as stored, or JetStream's error code.
    pub fn store(&mut self, sent: &Outgoing, now: Time) -> Result<Stored, u32> {
        let expected = |name| sent.headers.as_ref()?.get(name)?.as_str().parse::<u64>().ok();
        let previous = || self.last_on(&sent.subject);
        if expected("Nats-Expected-Last-Sequence").is_some_and(|seq| seq != self.last())
            || expected("Nats-Expected-Last-Subject-Sequence")
                .is_some_and(|seq| seq != previous().map_or(0, |it| it.seq))
        {
            return Err(code::WRONG_SEQUENCE);
        }
        let after_last = self.times.last().map(|&last| last + Duration::from_micros(1));
        let stored = Stored {
            seq: self.last() + 1,
            subject: sent.subject.clone(),
            headers: sent.headers.clone(),
            payload: sent.payload.clone(),
            time: now.max(after_last.unwrap_or(now)),
        };
        let replaced = (self.config["max_msgs_per_subject"] == 1).then(previous).flatten();
        let (replaced, freed) = (replaced.map(|it| it.seq), replaced.map_or(0, Stored::size));
        if self.config["discard"] == "new" && self.bytes - freed + stored.size() > self.cap() {
            self.refused = Some(now);
            return Err(code::STREAM_FULL);
        }
        replaced.into_iter().for_each(|seq| drop(self.remove(seq)));
        self.times.push(stored.time);
        self.bytes += stored.size();
        self.messages.insert(stored.seq, stored.clone());
        while self.bytes > self.cap() && self.config["discard"] == "old" {
            self.remove(self.first());
        }
        Ok(stored)
    }

    pub fn remove(&mut self, seq: u64) -> Option<Stored> {
        self.messages.remove(&seq).inspect(|removed| self.bytes -= removed.size())
    }

    /// As on the real server, a `below` of 0 or 1 means everything.
    pub fn purge(&mut self, below: u64, filter: &str) -> Vec<Stored> {
        let below = if below <= 1 { u64::MAX } else { below };
        let doomed = self.messages.range(..below).filter(|(_, it)| matches(filter, &it.subject));
        let doomed = Vec::from_iter(doomed.map(|(seq, _)| *seq));
        doomed.into_iter().filter_map(|seq| self.remove(seq)).collect()
    }

    /// Forgets what was stored after `since`, so that those sequences are used again. Returns
    /// whether there was any.
    pub fn lose_tail(&mut self, since: Time) -> bool {
        let (last, kept) = (self.last(), self.times.partition_point(|&time| time <= since));
        (kept as u64 + 1..=last).for_each(|seq| drop(self.remove(seq)));
        self.times.truncate(kept);
        self.last() < last
    }
}
