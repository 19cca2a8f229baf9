//! Looks up past outcomes in HISTORY.

use std::collections::VecDeque;

use bytes::Bytes;
use keylane_core::MESSAGES_SEARCHED;
use keylane_model::{Outcome, Reason, Seq, subjects::Asset, text};
use keylane_service::broker::{BrokerError, Lookup};

use crate::context::Context;

/// An id that is found on another key has most likely ended only there, so the search soon stops.
const MESSAGES_PAST_OTHER_KEY: u64 = 16;

/// One message of HISTORY, which is JSON lines. It is empty if the message is gone.
pub async fn message(context: &Context, seq: u64) -> Result<Bytes, BrokerError> {
    let message = context.broker.message(&context.stream(Asset::History), Lookup::At(seq)).await?;
    Ok(message.map(|message| message.payload).unwrap_or_default())
}

/// The outcomes in one message that have this id, or are elements of the message that had it.
pub async fn named_in(context: &Context, seq: u64, id: &str) -> Result<Vec<Outcome>, BrokerError> {
    Ok(named(&message(context, seq).await?, id))
}

fn named(message: &[u8], id: &str) -> Vec<Outcome> {
    let mut start = format!(r#"{{"id":{}"#, serde_json::Value::from(id));
    // Without its closing quote, it is the start of each element's id too.
    start.pop();
    let lines = message.split(|&byte| byte == b'\n');
    let lines = lines.filter(|line| line.starts_with(start.as_bytes()));
    let outcomes = lines.filter_map(|line| serde_json::from_slice::<Outcome>(line).ok());
    outcomes.filter(|it| &*it.id == id || text::message_of_element(&it.id) == Some(id)).collect()
}

/// Finds the outcome of an id on a route. It was stored soon after the sequence `after`. If the id
/// has ended on several keys, that on `key` is preferred.
pub async fn find(
    context: &Context,
    after: u64,
    route: &str,
    id: &str,
    key: Option<&str>,
) -> Result<Option<Outcome>, BrokerError> {
    let (stream, mut next) = (context.stream(Asset::History), after + 1);
    let (mut last, mut other) = (after + MESSAGES_SEARCHED, None);
    while let Some(message) = context.broker.message(&stream, Lookup::From(next, ">")).await?
        && message.seq <= last
    {
        for outcome in named(&message.payload, id).into_iter().rev() {
            if &*outcome.id != id
                || &*outcome.route != route
                || outcome.reason == Some(Reason::Duplicate)
            {
                continue;
            }
            if key.is_none_or(|key| &*outcome.key == key) {
                return Ok(Some(outcome));
            }
            (last, other) = (last.min(message.seq + MESSAGES_PAST_OTHER_KEY), Some(outcome));
        }
        next = message.seq + 1;
    }
    Ok(other)
}

/// Finds outcomes that are asked for in the order in which their events ended, reading no message
/// twice.
#[derive(Default)]
pub struct Cursor {
    /// The sequence of the last message that was read, and what is left of it.
    read: u64,
    rest: VecDeque<Outcome>,
}

impl Cursor {
    /// The outcome was stored soon after the sequence `after`.
    pub async fn find(
        &mut self,
        context: &Context,
        after: u64,
        seq: Seq,
    ) -> Result<Option<Outcome>, BrokerError> {
        let stream = context.stream(Asset::History);
        loop {
            if let Some(found) =
                std::iter::from_fn(|| self.rest.pop_front()).find(|it| it.seq == seq)
            {
                return Ok(Some(found));
            }
            let next = Lookup::From(self.read.max(after) + 1, ">");
            let message = context.broker.message(&stream, next).await?;
            let Some(message) = message.filter(|it| it.seq <= after + MESSAGES_SEARCHED) else {
                return Ok(None);
            };
            let lines = message.payload.split(|&byte| byte == b'\n');
            self.rest = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
            self.read = message.seq;
        }
    }
}
