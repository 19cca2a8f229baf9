//! Reading a pipeline's HISTORY, as a user's program would.

use std::collections::HashSet;

use async_nats::jetstream::{self, stream::RawMessageErrorKind};

use crate::Outcome;

/// The outcomes read so far. One that a takeover stored twice is kept once.
pub struct Outcomes {
    name: String,
    next: u64,
    seen: HashSet<(String, String, u64)>,
    list: Vec<Outcome>,
}

impl Outcomes {
    pub fn of(pipeline: &str) -> Self {
        Self { name: pipeline.into(), next: 1, seen: HashSet::new(), list: Vec::new() }
    }

    pub fn list(&self) -> &[Outcome] {
        &self.list
    }

    /// Reads to the stream's end. After an error, a later call goes on where this one stopped.
    pub async fn catch_up(&mut self, jetstream: &jetstream::Context) -> anyhow::Result<()> {
        let stream = jetstream.get_stream_no_info(format!("{}_HISTORY", self.name)).await?;
        let subject = format!("{}.history", self.name);
        loop {
            let message = match stream.get_first_raw_message_by_subject(&subject, self.next).await {
                Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => return Ok(()),
                found => found?,
            };
            self.next = message.sequence + 1;
            for line in str::from_utf8(&message.payload).unwrap().lines() {
                let outcome: Outcome = serde_json::from_str(line).unwrap();
                let identity = (outcome.route.to_string(), outcome.id.to_string(), outcome.seq.0);
                if self.seen.insert(identity) {
                    self.list.push(outcome);
                }
            }
        }
    }
}
