//! Reads CONTROL for the leader: results, leases, commands and rules.

use std::sync::Arc;

use keylane_core::Position;
use keylane_model::{codec::CodecError, subjects::Asset, wire::Control};
use tokio::sync::mpsc;

use super::stream_reader::{ReadResult, StreamReader};
use crate::context::Context;

pub enum ControlUpdate {
    /// `None` only moves the read position.
    Message(Option<Control>, Position),
    Outage,
    Unreadable(String),
    WritesLost(String),
}

/// Runs until the leader stops. Fails on a message in a newer format, which must not be skipped.
pub async fn read(
    context: Arc<Context>,
    from: Position,
    updates: mpsc::Sender<Vec<ControlUpdate>>,
) -> anyhow::Result<()> {
    let link = context.broker.fork("control").await?;
    let bridges = context.broker.subjects().bridge("");
    let mut reader = StreamReader::new(context, link, Asset::Control, from);
    loop {
        let mut batch = Vec::new();
        match reader.next().await {
            ReadResult::Outage => batch.push(ControlUpdate::Outage),
            ReadResult::Rewound(position, detail) => {
                batch.extend([
                    ControlUpdate::WritesLost(detail),
                    ControlUpdate::Message(None, position),
                ]);
            }
            ReadResult::Messages(messages) => {
                for message in messages {
                    let (position, gap) = reader.advance(&message);
                    batch.extend(gap.map(ControlUpdate::WritesLost));
                    let ours = !message.subject.starts_with(&bridges);
                    let control = match ours.then(|| Control::decode(&message.payload)).transpose()
                    {
                        Ok(control) => control,
                        Err(error) => {
                            let detail =
                                format!("cannot read message {} of CONTROL: {error}", message.seq);
                            anyhow::ensure!(!matches!(error, CodecError::Newer(_)), detail);
                            batch.push(ControlUpdate::Unreadable(detail));
                            None
                        }
                    };
                    batch.push(ControlUpdate::Message(control, position));
                }
            }
        }
        if !batch.is_empty() && updates.send(batch).await.is_err() {
            return Ok(());
        }
    }
}
