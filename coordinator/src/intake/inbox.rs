//! Reads INBOX and hands the leader batches of rendered arrivals.

use std::{sync::Arc, time::Duration};

use keylane_config::routing::Routing;
use keylane_core::{Arrival, InputLocation, Position};
use keylane_model::subjects::Asset;
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use super::{
    prepare::Preparer,
    render,
    stream_reader::{ReadResult, StreamReader},
};
use crate::storage::{
    inbox::{events, stamp},
    input_loader::InputLoader,
};

/// A batch ends after this many candidates, even in the middle of a message.
const BATCH: usize = 256;
/// A batch also ends after this time, because slow templates may be running on the thread that the
/// leader needs.
const BATCH_TIME: Duration = Duration::from_millis(20);

pub enum InboxUpdate {
    Arrivals(Vec<Arrival>, Position),
    /// Unread messages were removed.
    Gap(String),
    Rewound(Position, String),
}

/// Runs until the leader stops. Fails on a message in a newer format, which must not be skipped.
pub async fn read(
    loader: Arc<InputLoader>,
    from: Position,
    routing: watch::Receiver<Arc<Routing>>,
    out: mpsc::Sender<InboxUpdate>,
) -> anyhow::Result<()> {
    let context = loader.context.clone();
    let link = context.broker.fork("inbox").await?;
    let mut reader = StreamReader::new(context.clone(), link, Asset::Inbox, from);
    let mut batch = Batch {
        preparer: Preparer::new(loader),
        arrivals: Vec::new(),
        candidates: 0,
        began: Instant::now(),
        out,
    };
    let mut resume = from.item.map(|item| (from.seq, from.time, item));
    loop {
        let messages = match reader.next().await {
            ReadResult::Messages(messages) => messages,
            ReadResult::Outage => continue,
            ReadResult::Rewound(position, detail) => {
                batch.out.send(InboxUpdate::Rewound(position, detail)).await.ok();
                continue;
            }
        };
        let mut end = None;
        batch.began = Instant::now();
        for message in messages {
            let (position, gap) = reader.advance(&message);
            if let Some(detail) = gap {
                batch.out.send(InboxUpdate::Gap(detail)).await.ok();
            }
            let (seq, time, stamp) = (message.seq, message.time, stamp(&message));
            let events = events(context.broker.subjects(), message)
                .map_err(|error| anyhow::anyhow!("cannot read message {seq} of INBOX: {error}"))?;
            let resumed = resume.take().filter(|from| (from.0, from.1) == (seq, time));
            let routing = routing.borrow().clone();
            for (event, item) in
                events.into_iter().zip(0..).skip(resumed.map_or(0, |it| it.2.into()))
            {
                if batch.is_due() {
                    batch.send(Position { item: Some(item), ..position }).await;
                }
                let location = InputLocation::Inbox { seq, item, stamp };
                let rendered = render::event(&context, &routing, event).await;
                let arrival = batch.preparer.store(rendered, Some(location)).await;
                batch.candidates += arrival.candidates.len();
                batch.arrivals.push(arrival);
            }
            end = Some(position);
        }
        if let Some(position) = end {
            batch.send(position).await;
        }
    }
}

struct Batch {
    preparer: Preparer,
    arrivals: Vec<Arrival>,
    candidates: usize,
    began: Instant,
    out: mpsc::Sender<InboxUpdate>,
}

impl Batch {
    fn is_due(&self) -> bool {
        self.candidates >= BATCH
            || self.preparer.is_large()
            || (self.candidates > 0 && self.began.elapsed() > BATCH_TIME)
    }

    async fn send(&mut self, position: Position) {
        self.preparer.flush().await;
        self.candidates = 0;
        // Sending fails only when the leader has stopped, and then this task is being aborted.
        self.out
            .send(InboxUpdate::Arrivals(std::mem::take(&mut self.arrivals), position))
            .await
            .ok();
        tokio::task::yield_now().await;
        self.began = Instant::now();
    }
}
