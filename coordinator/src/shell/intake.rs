//! Reading INBOX into arrivals, apart from the core, so that a huge body stalls no result.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use keylane_config::routing::Routing;
use keylane_model::{
    Body, Event, ObjectStore, codec,
    codec::CodecError,
    limits::INLINE_BODY,
    subjects::{Asset, Subjects},
};
use keylane_service::{broker::StoredMessage, sender};
use tokio::sync::{mpsc, watch};

use super::{
    inputs::Loader,
    prepare::Preparer,
    stream::{Read, StreamReader},
};
use crate::core::{Arrival, Place, Position};

/// Candidates after which a batch ends, also inside a message.
const BATCH: usize = 256;
/// Slow templates end it sooner, since the leader may share this thread.
const BATCH_TIME: Duration = Duration::from_millis(20);

pub enum Intake {
    Arrivals(Vec<Arrival>, Position),
    /// Unread messages were removed.
    Gap(String),
    Rewound(Position, String),
}

/// The events in one message of INBOX: always the same ones, with the same ids.
pub fn events(subjects: &Subjects, message: StoredMessage) -> Result<Vec<Event>, CodecError> {
    let StoredMessage { seq, time, .. } = message;
    let mut event = match subjects.parse_direct(&message.subject) {
        Some((source, key)) => {
            let (source, key) = (source.to_owned(), key.map(String::from));
            Event { direct: true, ..sender::event_from_nats(source, key, message) }
        }
        None => match decode_pack(&message.payload) {
            Ok(events) => return Ok(events),
            Err(error @ CodecError::Newer(_)) => return Err(error),
            Err(error) => Event {
                subject: Some(message.subject.clone()),
                body: Body::Inline(message.payload.slice(..message.payload.len().min(INLINE_BODY))),
                flaw: Some(format!("{error}; publish to {} instead", subjects.direct("SOURCE"))),
                ..Event::default()
            },
        },
    };
    if event.id.is_empty() {
        event.id = format!("{:x}-{}", time.0, seq);
    }
    event.received = time;
    Ok(vec![event])
}

fn decode_pack(payload: &[u8]) -> Result<Vec<Event>, CodecError> {
    let events: Vec<Event> = codec::decode(payload)?;
    // The coordinator deletes what an event refers to.
    let own_bodies = events
        .iter()
        .filter_map(|event| event.body.object())
        .all(|it| it.store == ObjectStore::Bodies);
    match own_bodies && events.len() <= usize::from(u16::MAX) {
        true => Ok(events),
        false => Err(CodecError::Damaged("no ingest writes such a message".into())),
    }
}

pub fn stamp(message: &StoredMessage) -> u32 {
    message.time.0 as u32
}

/// Returns only for a message that this version must not pass over.
pub async fn read(
    loader: Arc<Loader>,
    from: Position,
    routing: watch::Receiver<Arc<Routing>>,
    out: mpsc::Sender<Intake>,
) -> anyhow::Result<()> {
    let shell = loader.shell.clone();
    let link = shell.broker.fork("inbox").await?;
    let mut reader = StreamReader::new(shell.clone(), link, Asset::Inbox, from);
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
            Read::Messages(messages) => messages,
            Read::Outage => continue,
            Read::Rewound(position, detail) => {
                batch.out.send(Intake::Rewound(position, detail)).await.ok();
                continue;
            }
        };
        let mut end = None;
        batch.began = Instant::now();
        for message in messages {
            let (position, gap) = reader.pass(&message);
            if let Some(detail) = gap {
                batch.out.send(Intake::Gap(detail)).await.ok();
            }
            let (seq, time, stamp) = (message.seq, message.time, stamp(&message));
            let events = events(shell.broker.subjects(), message)
                .map_err(|error| anyhow::anyhow!("cannot read message {seq} of INBOX: {error}"))?;
            let resumed = resume.take().filter(|from| (from.0, from.1) == (seq, time));
            let routing = routing.borrow().clone();
            for (event, item) in
                events.into_iter().zip(0..).skip(resumed.map_or(0, |it| it.2.into()))
            {
                if batch.is_due() {
                    batch.send(Position { item: Some(item), ..position }).await;
                }
                let place = Place::Inbox { seq, item, stamp };
                let arrival = batch.preparer.arrival(&routing, event, place).await;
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
    out: mpsc::Sender<Intake>,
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
        // The leader drops its end only as it aborts this task.
        self.out.send(Intake::Arrivals(std::mem::take(&mut self.arrivals), position)).await.ok();
        tokio::task::yield_now().await;
        self.began = Instant::now();
    }
}
