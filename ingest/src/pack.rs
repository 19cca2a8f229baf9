//! How many events travel in one broker message.

use keylane_model::{
    Event,
    limits::{INLINE_BODY, PACK_BYTES},
};
use keylane_service::sender;

/// An upper bound on the bytes that an event's lengths, tags and numbers take, plus its share of
/// the pack's header.
const OVERHEAD: usize = 96;

/// An upper bound on the size of an encoded event, including its whole body.
pub(crate) fn weight(event: &Event) -> u64 {
    weight_without_body(event) as u64 + event.body.size()
}

fn weight_without_body(event: &Event) -> usize {
    let optional = [&event.key, &event.subject, &event.flaw].into_iter().flatten();
    let texts: usize = optional.chain([&event.source, &event.id]).map(String::len).sum();
    OVERHEAD + texts + sender::header_bytes(event)
}

/// Splits events into runs that each fit one pack, not counting large bodies, which are stored
/// separately.
pub(crate) fn split(mut events: &[Event]) -> impl Iterator<Item = &[Event]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = events.iter().take_while(|event| {
            let body = event.body.size() as usize;
            bytes += weight_without_body(event) + if body > INLINE_BODY { 0 } else { body };
            bytes <= PACK_BYTES
        });
        let (run, rest) = events.split_at_checked(fitting.count().max(1))?;
        events = rest;
        Some(run)
    })
}
