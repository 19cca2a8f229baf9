//! Core NATS subjects. Nothing keeps their messages for us, so each arrives at most once.

use std::pin::pin;

use futures_util::{StreamExt, future::OptionFuture};
use keylane_model::{Event, subjects::Asset};
use keylane_service::{
    broker::{Broker, BrokerError, StoredMessage},
    clock::wall_clock,
    random::new_id,
    sender::{event_from_nats, expand},
};

use super::{consumer, context::BridgeContext};
use crate::{log_throttle::LogThrottle, metrics, pack};

const BATCH: usize = 256;
/// The limit on messages that are read and waiting to be stored. Past it, messages are dropped and
/// counted.
const WAITING_BYTES: u64 = 16 << 20;

pub(super) async fn run(
    context: &BridgeContext,
    link: &Broker,
    subject: &str,
    ready: impl FnOnce(),
) -> Result<(), BrokerError> {
    if context.stop.run_until_cancelled(context.gate.opened()).await.is_none() {
        return Ok(());
    }
    // In a queue group, two holders that overlap never both get a message.
    let group = consumer::name(link, &context.source);
    let subscribed = link.client().queue_subscribe(subject.to_owned(), group).await;
    let subscriber = subscribed.map_err(|error| BrokerError::Unreachable(error.to_string()))?;
    // A round trip on the same connection shows that the server has the subscription.
    link.stream_info(&link.subjects().stream(Asset::Control)).await?;
    ready();

    let (mut messages, mut disconnects) = (subscriber.ready_chunks(BATCH), link.disconnects());
    let (mut waiting, mut bytes, mut dropped) = (Vec::new(), 0, 0);
    let (mut storing, mut open, mut stopping) = (None, true, false);
    let (interruptions, floods) = (LogThrottle::default(), LogThrottle::default());
    let mut unwanted = pin!(context.stop.run_until_cancelled(context.gate.closed()));
    loop {
        if storing.is_none() && !waiting.is_empty() {
            storing = Some(Box::pin(context.accept(std::mem::take(&mut waiting))));
            bytes = 0;
        }
        if storing.is_none() && !open {
            return if stopping { Ok(()) } else { Err(BrokerError::disconnected()) };
        }
        // Never pause reading, because the client would then buffer up to 65,536 messages of any
        // size.
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(storing.as_mut()) => storing = None,
            _ = &mut unwanted, if !stopping => {
                stopping = true;
                open = messages.get_mut().drain().await.is_ok();
            }
            Ok(()) = disconnects.changed() => {
                metrics::bridge_errors(&context.source).increment(1);
                if interruptions.is_due() {
                    tracing::warn!(
                        "the bridge's connection dropped, through an outage or a message that \
                         cannot be parsed; what is published until it is back is lost"
                    );
                }
            }
            chunk = messages.next(), if open => {
                open = chunk.is_some();
                for events in chunk.into_iter().flatten().map(|it| expand(event(context, it))) {
                    if bytes < WAITING_BYTES {
                        bytes += events.iter().map(pack::weight).sum::<u64>();
                        waiting.extend(events);
                    } else {
                        dropped += 1;
                    }
                }
            }
        }
        if dropped > 0 {
            metrics::bridge_missed(&context.source).increment(std::mem::take(&mut dropped));
            if floods.is_due() {
                tracing::warn!("dropping messages that cannot be stored in time; use a stream");
            }
        }
    }
}

fn event(context: &BridgeContext, message: async_nats::Message) -> Event {
    let message = StoredMessage { time: wall_clock(), ..StoredMessage::from_client(message) };
    let event = event_from_nats(context.source.to_string(), Some(message.subject.clone()), message);
    if event.id.is_empty() { Event { id: new_id(), ..event } } else { event }
}
