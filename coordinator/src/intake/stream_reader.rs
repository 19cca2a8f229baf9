//! Reads INBOX or CONTROL from a stored position, and reports any messages that are missing.

use std::sync::Arc;

use keylane_core::Position;
use keylane_model::{Time, subjects::Asset};
use keylane_service::broker::{Broker, BrokerError, Reader, Retry, StoredMessage};

use crate::{
    context::Context,
    storage::lost_writes::{confirmed_loss, last_before_loss},
};

pub enum ReadResult {
    Messages(Vec<StoredMessage>),
    /// The broker was out of reach.
    Outage,
    /// The stream lost messages that were already read. Reading continues from this position.
    Rewound(Position, String),
}

pub struct StreamReader {
    context: Arc<Context>,
    asset: Asset,
    reader: Reader,
    position: Position,
    checked: bool,
    retry: Retry,
}

impl StreamReader {
    pub fn new(context: Arc<Context>, link: Broker, asset: Asset, position: Position) -> Self {
        let from = position.seq + u64::from(position.item.is_none());
        let reader = Reader::new(link, context.broker.clone(), context.stream(asset), from);
        let retry = Retry::new(if asset == Asset::Inbox {
            "cannot read INBOX"
        } else {
            "cannot read CONTROL"
        });
        Self { context, asset, reader, position, checked: false, retry }
    }

    /// Moves past `message`. Returns the new position, and describes the gap before it if there is
    /// one.
    pub fn advance(&mut self, message: &StoredMessage) -> (Position, Option<String>) {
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

    /// Each message must be given to [`StreamReader::advance`] before the next call.
    pub async fn next(&mut self) -> ReadResult {
        match self.try_next().await {
            Ok(read) => {
                self.retry.succeeded();
                read
            }
            Err(error) => {
                self.checked = false;
                self.context.back_off(&mut self.retry, &error).await;
                ReadResult::Outage
            }
        }
    }

    async fn try_next(&mut self) -> Result<ReadResult, BrokerError> {
        if !self.checked {
            let stream = self.context.stream(self.asset);
            let created = self.context.broker.stream_info(&stream).await?.created;
            if let Some(loss) =
                confirmed_loss(&self.context.broker, self.asset, self.position).await?
            {
                let recreated = created != self.position.created;
                let seq = if recreated {
                    0
                } else {
                    last_before_loss(&self.context.broker, &stream, self.position).await?
                };
                self.position = Position { created, seq, time: Time(0), item: None };
                self.reader.seek(seq + 1);
                return Ok(ReadResult::Rewound(self.position, loss));
            }
            (self.position.created, self.checked) = (created, true);
        }
        self.reader.next().await.map(ReadResult::Messages)
    }
}
