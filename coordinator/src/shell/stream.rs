//! Reading INBOX or CONTROL from a stored position, never skipping in silence.

use std::{sync::Arc, time::Duration};

use keylane_model::{Time, subjects::Asset};
use keylane_service::broker::{Broker, BrokerError, Lookup, Reader, Retry, StoredMessage};

use super::Shell;
use crate::core::Position;

/// A loss is believed only if it is still there this much later.
pub const SECOND_LOOK_AFTER: Duration = Duration::from_millis(500);

pub enum Read {
    Messages(Vec<StoredMessage>),
    /// The broker was out of reach.
    Outage,
    /// What was read is no longer what the stream holds. Reading goes on from the position.
    Rewound(Position, String),
}

pub struct StreamReader {
    shell: Arc<Shell>,
    asset: Asset,
    reader: Reader,
    position: Position,
    checked: bool,
    retry: Retry,
}

impl StreamReader {
    pub fn new(shell: Arc<Shell>, link: Broker, asset: Asset, position: Position) -> Self {
        let from = position.seq + u64::from(position.item.is_none());
        let reader = Reader::new(link, shell.broker.clone(), shell.stream(asset), from);
        let retry = Retry::new(if asset == Asset::Inbox {
            "cannot read INBOX"
        } else {
            "cannot read CONTROL"
        });
        Self { shell, asset, reader, position, checked: false, retry }
    }

    /// The position after `message`, and what is missing before it, if anything.
    pub fn pass(&mut self, message: &StoredMessage) -> (Position, Option<String>) {
        let (first, label) = (self.position.seq + 1, self.asset.label());
        let gap = (message.seq > first).then(|| {
            format!(
                "messages {first} to {} of {label} were removed before they were read",
                message.seq - 1
            )
        });
        self.position =
            Position { seq: message.seq, time: message.time, item: None, ..self.position };
        (self.position, gap)
    }

    /// Each message must be given to [`StreamReader::pass`] before the next call.
    pub async fn next(&mut self) -> Read {
        match self.try_next().await {
            Ok(read) => {
                self.retry.succeeded();
                read
            }
            Err(error) => {
                self.checked = false;
                self.shell.failed(&mut self.retry, &error).await;
                Read::Outage
            }
        }
    }

    async fn try_next(&mut self) -> Result<Read, BrokerError> {
        if !self.checked {
            let stream = self.shell.stream(self.asset);
            let created = self.shell.broker.stream_info(&stream).await?.created;
            if let Some(loss) =
                confirmed_loss(&self.shell.broker, self.asset, self.position).await?
            {
                let anew = created != self.position.created;
                let seq = if anew {
                    0
                } else {
                    last_until(&self.shell.broker, &stream, self.position).await?
                };
                self.position = Position { created, seq, time: Time(0), item: None };
                self.reader.seek(seq + 1);
                return Ok(Read::Rewound(self.position, loss));
            }
            (self.position.created, self.checked) = (created, true);
        }
        self.reader.next().await.map(Read::Messages)
    }
}

pub async fn confirmed_loss(
    broker: &Broker,
    asset: Asset,
    position: Position,
) -> Result<Option<String>, BrokerError> {
    if loss(broker, asset, position).await?.is_none() {
        return Ok(None);
    }
    tokio::time::sleep(SECOND_LOOK_AFTER).await;
    loss(broker, asset, position).await
}

/// Says how the stream differs from the one that was read up to `position`, if it does.
pub async fn loss(
    broker: &Broker,
    asset: Asset,
    position: Position,
) -> Result<Option<String>, BrokerError> {
    if position.seq == 0 {
        return Ok(None);
    }
    let (stream, label, seq) = (broker.subjects().stream(asset), asset.label(), position.seq);
    // The end comes first. A shortened stream may grow past `seq` between the two requests, and
    // the other way round the missing message would pass for a trimmed one.
    let info = broker.stream_info(&stream).await?;
    let message =
        broker.message(&stream, Lookup::At(seq)).await?.filter(|_| position.time != Time(0));
    if message.as_ref().is_some_and(|message| message.time == position.time) {
        return Ok(None);
    }
    Ok(if info.created != position.created {
        Some(format!("{label} was deleted or replaced after its message {seq}"))
    } else if message.is_some() || info.state.last_seq < seq {
        Some(format!("{label} lost its end, message {seq} included"))
    } else {
        None
    })
}

/// In a stream that lost its end, the last sequence from before the loss.
async fn last_until(broker: &Broker, stream: &str, position: Position) -> Result<u64, BrokerError> {
    let state = broker.stream_info(stream).await?.state;
    let (mut old, mut new) = (state.first_seq.saturating_sub(1), state.last_seq + 1);
    while old + 1 < new {
        let middle = old.midpoint(new);
        match broker.message(stream, Lookup::From(middle, ">")).await? {
            Some(message) if message.time <= position.time => old = middle,
            Some(_) | None => new = middle,
        }
    }
    Ok(old)
}
