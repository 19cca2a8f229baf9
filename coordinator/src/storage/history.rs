//! Looks up past outcomes in HISTORY.

use std::collections::VecDeque;

use keylane_model::{Outcome, Reason, Seq, subjects::Asset};
use keylane_service::broker::{BrokerError, Lookup};

use crate::context::Context;

/// How far a search reads. Only outcomes that were still unpublished can be written ahead of the
/// wanted one, and they fit in this many messages.
const MESSAGES_SEARCHED: u64 = 2000;

/// Finds the outcome of an id on a route. It was stored soon after the sequence `after`.
pub async fn find(
    context: &Context,
    after: u64,
    route: &str,
    id: &str,
) -> Result<Option<Outcome>, BrokerError> {
    let (stream, mut next) = (context.stream(Asset::History), after + 1);
    let start = format!(r#"{{"id":{},"#, serde_json::Value::from(id));
    while let Some(message) = context.broker.message(&stream, Lookup::From(next, ">")).await?
        && message.seq <= after + MESSAGES_SEARCHED
    {
        let lines = message
            .payload
            .rsplit(|&byte| byte == b'\n')
            .filter(|line| line.starts_with(start.as_bytes()));
        let mut outcomes = lines.filter_map(|line| serde_json::from_slice::<Outcome>(line).ok());
        let found = outcomes.find(|it| &*it.route == route && it.reason != Some(Reason::Duplicate));
        if found.is_some() {
            return Ok(found);
        }
        next = message.seq + 1;
    }
    Ok(None)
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
