//! Reads INBOX and hands the leader batches of rendered arrivals.

use std::{collections::VecDeque, pin::pin, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use keylane_config::routing::Routing;
use keylane_core::{Arrival, InputLocation, Position};
use keylane_model::{
    Time,
    subjects::{Asset, Subjects},
};
use keylane_service::broker::StoredMessage;
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use super::{
    prepare::Preparer,
    render::{Rendered, Renderer},
    stream_reader::{ReadResult, StreamReader},
};
use crate::storage::{
    inbox::{events, stamp},
    input_loader::InputLoader,
};

/// A batch ends after this many candidates, even in the middle of a message.
const BATCH: usize = 256;
/// A batch also ends after this time, because cheap templates run on the thread that the leader
/// needs, and they add up.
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
    let reader = StreamReader::new(context.clone(), link, Asset::Inbox, from);
    // A stream keeps a read going while `select!` turns to something else.
    let mut reads = pin!(stream::unfold(reader, |mut reader| async {
        let read = next_read(&mut reader).await;
        Some((read, reader))
    }));
    let mut pending = Pending {
        renderer: Renderer::new(routing).fetching_bodies(context.clone()).shared_among_sources(),
        places: VecDeque::new(),
        resume: from.item.map(|item| (from.seq, from.time, item)),
    };
    let mut batch = ArrivalBatch {
        preparer: Preparer::new(loader),
        arrivals: Vec::new(),
        candidates: 0,
        position: None,
        began: Instant::now(),
        out,
    };
    let (mut unread, mut rewound) = (VecDeque::<Unread>::new(), None);
    loop {
        while let Some((rendered, location, position)) = pending.take_ready() {
            batch.add(rendered, location, position).await;
        }
        // Reading goes on while a costly event is rendered, to learn who waits behind it.
        let has_room = !pending.renderer.is_full();
        if has_room && let Some(Unread { message, position, gap }) = unread.pop_front() {
            if let Some(detail) = gap {
                batch.out.send(InboxUpdate::Gap(detail)).await.ok();
            }
            pending.push(context.broker.subjects(), message, position)?;
            if pending.renderer.is_empty() {
                batch.position = Some(position);
            }
            continue;
        }
        batch.send().await;
        if pending.renderer.is_empty()
            && let Some((position, detail)) = rewound.take()
        {
            batch.out.send(InboxUpdate::Rewound(position, detail)).await.ok();
        }
        tokio::select! {
            biased;
            Some(read) = reads.next(), if has_room && rewound.is_none() => match read {
                Read::Messages(messages) => unread = messages,
                Read::Rewound(position, detail) => rewound = Some((position, detail)),
            },
            () = pending.renderer.wait(), if !pending.renderer.is_empty() => {}
        }
        batch.began = Instant::now();
    }
}

enum Read {
    Messages(VecDeque<Unread>),
    Rewound(Position, String),
}

struct Unread {
    message: StoredMessage,
    /// The position after it.
    position: Position,
    gap: Option<String>,
}

async fn next_read(reader: &mut StreamReader) -> Read {
    loop {
        match reader.next().await {
            ReadResult::Messages(messages) => {
                let unread = messages.into_iter().map(|message| {
                    let (position, gap) = reader.advance(&message);
                    Unread { message, position, gap }
                });
                return Read::Messages(unread.collect());
            }
            ReadResult::Outage => {}
            ReadResult::Rewound(position, detail) => return Read::Rewound(position, detail),
        }
    }
}

/// The events that were read and are not yet in a batch.
struct Pending {
    renderer: Renderer,
    /// For each event in the renderer: where it is in INBOX, and the position after it.
    places: VecDeque<(InputLocation, Position)>,
    /// The message that an earlier leader admitted a part of, and its first event that is left.
    resume: Option<(u64, Time, u16)>,
}

impl Pending {
    fn push(
        &mut self,
        subjects: &Subjects,
        message: StoredMessage,
        position: Position,
    ) -> anyhow::Result<()> {
        let (seq, time, stamp) = (message.seq, message.time, stamp(&message));
        let events = events(subjects, message)
            .map_err(|error| anyhow::anyhow!("cannot read message {seq} of INBOX: {error}"))?;
        let resumed = self.resume.take().filter(|from| (from.0, from.1) == (seq, time));
        for (event, item) in events.into_iter().zip(0..).skip(resumed.map_or(0, |it| it.2.into())) {
            let after = Position { item: Some(item + 1), ..position };
            self.places.push_back((InputLocation::Inbox { seq, item, stamp }, after));
            self.renderer.push(event);
        }
        if let Some((_, after_last)) = self.places.back_mut() {
            *after_last = position;
        }
        Ok(())
    }

    fn take_ready(&mut self) -> Option<(Rendered, InputLocation, Position)> {
        let rendered = self.renderer.take_ready()?;
        let (location, position) = self.places.pop_front().expect("one for each event");
        Some((rendered, location, position))
    }
}

struct ArrivalBatch {
    preparer: Preparer,
    arrivals: Vec<Arrival>,
    candidates: usize,
    /// The position after the arrivals, if it is not yet sent.
    position: Option<Position>,
    began: Instant,
    out: mpsc::Sender<InboxUpdate>,
}

impl ArrivalBatch {
    async fn add(&mut self, rendered: Rendered, location: InputLocation, position: Position) {
        let arrival = self.preparer.store(rendered, Some(location)).await;
        self.candidates += arrival.candidates.len();
        self.arrivals.push(arrival);
        self.position = Some(position);
        if self.is_due() {
            self.send().await;
        }
    }

    fn is_due(&self) -> bool {
        self.candidates >= BATCH
            || self.preparer.is_large()
            || (self.candidates > 0 && self.began.elapsed() > BATCH_TIME)
    }

    async fn send(&mut self) {
        let Some(position) = self.position.take() else { return };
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
