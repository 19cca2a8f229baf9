//! Detects that a stream lost messages which were already read, or was created again.

use std::time::Duration;

use keylane_core::Position;
use keylane_model::{Time, subjects::Asset};
use keylane_service::broker::{Broker, BrokerError, Lookup};

/// The time between the check that finds a loss and the one that confirms it.
pub const CONFIRM_LOSS_AFTER: Duration = Duration::from_millis(500);

/// Like [`loss`], but reports only a loss that a second check confirms.
pub async fn confirmed_loss(
    broker: &Broker,
    asset: Asset,
    position: Position,
) -> Result<Option<String>, BrokerError> {
    if loss(broker, asset, position).await?.is_none() {
        return Ok(None);
    }
    tokio::time::sleep(CONFIRM_LOSS_AFTER).await;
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
    // Ask for the stream's end before the message. A shortened stream may grow past `seq` between
    // the two requests, and in the other order the lost message would look merely trimmed.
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
pub async fn last_before_loss(
    broker: &Broker,
    stream: &str,
    position: Position,
) -> Result<u64, BrokerError> {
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
