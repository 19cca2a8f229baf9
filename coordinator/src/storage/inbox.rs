//! Decodes the messages of INBOX into events.

use keylane_model::{
    Body, Event, ObjectStore, codec, codec::CodecError, limits::INLINE_BODY, subjects::Subjects,
};
use keylane_service::{broker::StoredMessage, sender};

/// The events in one message. Decoding it again gives the same events with the same ids.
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
    Ok(sender::expand(event))
}

fn decode_pack(payload: &[u8]) -> Result<Vec<Event>, CodecError> {
    let events: Vec<Event> = codec::decode(payload)?;
    // The coordinator later deletes the objects that an event refers to, so an event may only refer
    // to the store of bodies.
    let own_bodies = events
        .iter()
        .filter_map(|event| event.body.object())
        .all(|it| it.store == ObjectStore::Bodies);
    match own_bodies && events.len() <= usize::from(u16::MAX) {
        true => Ok(events),
        false => Err(CodecError::Damaged("no ingest writes such a message".into())),
    }
}

/// Tells a message from another that got the same sequence after the broker lost writes.
pub fn stamp(message: &StoredMessage) -> u32 {
    message.time.0 as u32
}
