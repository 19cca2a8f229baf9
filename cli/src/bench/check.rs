//! Counts outcomes as HISTORY stores them, and fails a run that loses, repeats or reorders one.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use keylane_model::subjects::Asset;
use keylane_service::broker::{Broker, Reader};
use serde::Deserialize;
use tokio::time::Instant;

use super::{load::EventRange, process::TIMEOUT};

#[derive(Deserialize)]
struct OutcomeLine<'a> {
    id: &'a str,
    outcome: &'a str,
}

pub struct History(Reader);

impl History {
    /// Starts to read at the stream's current end.
    pub async fn follow(broker: &Broker) -> Result<Self> {
        let stream = broker.subjects().stream(Asset::History);
        let from = broker.stream_info(&stream).await?.state.last_seq + 1;
        Ok(Self(Reader::new(broker.fork("bench").await?, broker.clone(), stream, from)))
    }

    pub async fn expect(&mut self, events: &EventRange) -> Result<()> {
        let mut last_of_key = HashMap::new();
        self.read(events.count(), |line| {
            let OutcomeLine { id, outcome } = serde_json::from_slice(line)?;
            let id: u64 =
                id.parse().with_context(|| format!("an outcome for {id:?}, which was not sent"))?;
            ensure!(outcome == "done", "event {id} ended as {outcome}");
            let in_order = match last_of_key.insert(events.key(id), id) {
                Some(last) => id == last + events.keys,
                None => id < events.ids.start + events.keys,
            };
            ensure!(in_order && events.ids.contains(&id), "event {id} ended twice or out of order");
            Ok(())
        })
        .await
    }

    pub async fn read(
        &mut self,
        count: u64,
        mut check: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut seen, mut progressed) = (0, Instant::now());
        while seen < count {
            for message in self.0.next().await.unwrap_or_default() {
                for line in
                    message.payload.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
                {
                    check(line)?;
                    seen += 1;
                }
                progressed = Instant::now();
            }
            ensure!(progressed.elapsed() < TIMEOUT, "only {seen} of {count} events got an outcome");
        }
        Ok(())
    }
}
