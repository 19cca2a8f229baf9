//! A batch of CloudEvents, as one event for each.

use std::fmt;

use keylane_model::{
    Body, Event, header,
    limits::{COPIED_HEADER_BYTES, SPLIT_ELEMENTS},
    text,
};
use keylane_service::sender;
use serde::{
    Deserializer,
    de::{Error, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::pack;

pub(super) const MEDIA_TYPE: &str = "application/cloudevents-batch+json";

/// Splits a batch into events in structured form, as if each had been sent alone. An error's text
/// becomes the event's flaw.
pub(super) fn split(batch: &Event) -> Result<Vec<Event>, String> {
    let Body::Inline(body) = &batch.body else { return Ok(Vec::new()) };
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let mut parser = serde_json::Deserializer::from_slice(json);
    let elements = parser.deserialize_seq(Elements).and_then(|all| parser.end().map(|()| all));
    let elements =
        elements.map_err(|error| format!("the CloudEvents batch cannot be read: {error}"))?;

    let mut head = Event { body: Body::default(), ..batch.clone() };
    sender::interpret(&mut head);
    if pack::weight(&head) as usize * elements.len() > COPIED_HEADER_BYTES {
        return Err("the CloudEvents batch has too many events for the size of its headers; \
                    send smaller batches"
            .into());
    }
    // An id of the whole request would make every event a duplicate of the first.
    let whole = std::mem::take(&mut head.id);
    head.headers.retain(|(name, _)| name != header::CONTENT_TYPE && name != "content-length");
    head.headers.push((header::CONTENT_TYPE.into(), sender::CLOUD_EVENT.into()));
    let event = |(index, element): (usize, &RawValue)| {
        let body = Body::Inline(element.get().to_owned().into());
        let mut event = Event { body, ..head.clone() };
        if !whole.is_empty() {
            let id = text::encode_header(&whole);
            event.headers.retain(|(name, _)| name != header::ID);
            event.headers.push((header::ID.into(), format!("{id}#{index}")));
        }
        sender::interpret(&mut event);
        event
    };
    Ok(elements.into_iter().enumerate().map(event).collect())
}

/// Reads a JSON array and stops at the limit on its length. A `Vec` would read every element first.
struct Elements;

impl<'de> Visitor<'de> for Elements {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON array of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let mut elements = Vec::new();
        while let Some(element) = array.next_element()? {
            if elements.len() == SPLIT_ELEMENTS {
                return Err(A::Error::custom(format!("it has over {SPLIT_ELEMENTS} events")));
            }
            elements.push(element);
        }
        Ok(elements)
    }

    /// The default error would quote the whole string.
    fn visit_str<E: Error>(self, _: &str) -> Result<Self::Value, E> {
        Err(E::invalid_type(serde::de::Unexpected::Other("text"), &self))
    }
}
