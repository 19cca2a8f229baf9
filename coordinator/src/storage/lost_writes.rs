//! Detects that a stream lost messages which were already read, or was created again.

use std::time::Duration;

use keylane_core::Position;
use keylane_model::{Time, subjects::Asset};
use keylane_service::broker::{Broker, BrokerError, Lookup, StreamInfo};

/// The time between the check that finds a loss and the one that confirms it. A newly elected node
/// of nats-server 2.10 reports a short stream until it has applied its whole log.
pub const CONFIRM_LOSS_AFTER: Duration = Duration::from_millis(500);

/// Says how the stream differs from the one that was read up to `position`, if its leader confirms
/// that it does.
pub async fn confirmed_loss(
    broker: &Broker,
    asset: Asset,
    position: Position,
) -> Result<Option<String>, BrokerError> {
    if is_intact(broker, asset, position).await? {
        return Ok(None);
    }
    tokio::time::sleep(CONFIRM_LOSS_AFTER).await;
    let info = broker.stream_info_freshly_proved(&broker.subjects().stream(asset)).await?;
    loss(broker, asset, position, &info).await
}

/// Whether this is the stream that was read up to `position`. A node that is behind may say no.
pub async fn is_intact(
    broker: &Broker,
    asset: Asset,
    position: Position,
) -> Result<bool, BrokerError> {
    if position.seq == 0 {
        return Ok(true);
    }
    let info = broker.stream_info(&broker.subjects().stream(asset)).await?;
    Ok(loss(broker, asset, position, &info).await?.is_none())
}

/// `info` is asked for before the message. A shortened stream may grow past the position between
/// the two requests, and in the other order the lost message would look merely trimmed.
async fn loss(
    broker: &Broker,
    asset: Asset,
    position: Position,
    info: &StreamInfo,
) -> Result<Option<String>, BrokerError> {
    let (stream, label, seq) = (broker.subjects().stream(asset), asset.label(), position.seq);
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
    let state = broker.stream_info_from_leader(stream).await?.state;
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
