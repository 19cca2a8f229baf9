//! Reads an event's id and key from its headers, removes credentials, and enforces the limits.

use keylane_model::{
    Body, Event, header,
    limits::{HEADER_BYTES, KEY_BYTES, NAME_BYTES},
    text,
};

use super::delivery;
use crate::broker::StoredMessage;

const SUBJECT_BYTES: usize = 4 << 10;
/// The most that the lengths of a name and a value take when stored.
const PAIR_OVERHEAD: usize = 6;

/// The query parameters of a secret URL.
pub const TOKEN_PARAMETERS: [&str; 2] = ["token", "access_token"];

/// A NATS message as an event. Its body is inline whatever its size, and `direct` is not set.
pub fn event_from_nats(source: String, key: Option<String>, message: StoredMessage) -> Event {
    let mut event = Event {
        source,
        key,
        subject: Some(message.subject),
        headers: message.headers,
        body: Body::Inline(message.payload),
        received: message.time,
        flaw: message.flaw,
        ..Event::default()
    };
    interpret(&mut event);
    event
}

/// Sets the id, key and wait token of a raw event from its headers, removes credentials and
/// enforces the limits.
///
/// The id stays empty if the sender gave none. A key that is already set outranks the header.
pub fn interpret(event: &mut Event) {
    if !event.headers.is_empty() {
        read_headers(event);
    } else if let Some(id) = delivery::id(event) {
        event.id = id;
    }
    event.query.retain(|(name, _)| !TOKEN_PARAMETERS.contains(&name.as_str()));
    enforce_limits(event);
}

/// Notes why no route may use the event. The first cause found is the one reported.
pub fn add_flaw(event: &mut Event, flaw: impl Into<String>) {
    event.flaw.get_or_insert_with(|| flaw.into());
}

/// Bytes that the headers and query of an event count against [`HEADER_BYTES`].
pub fn header_bytes(event: &Event) -> usize {
    event.headers.iter().chain(&event.query).map(pair_bytes).sum()
}

fn pair_bytes((name, value): &(String, String)) -> usize {
    name.len() + value.len() + PAIR_OVERHEAD
}

pub(super) fn read_headers(event: &mut Event) {
    event.id = delivery::id(event).unwrap_or_default();
    if event.key.is_none() {
        let key = event.header(header::KEY).filter(|key| !key.is_empty());
        event.key = key.map(|key| text::decode_header(key).into_owned());
    }
    match event.header(header::WAIT).map(|token| u64::from_str_radix(token, 16)) {
        Some(Ok(token)) => event.wait = Some(token),
        Some(Err(_)) => add_flaw(event, "the Keylane-Wait header is not hex digits; leave it out"),
        None => {}
    }
    if event.subject.is_some() && event.header(header::REPLY_TO) != event.reply_to() {
        let flaw = "the Keylane-Reply-To header must be a subject under _INBOX. with no wildcard, \
                    of up to 256 bytes; use a new inbox of your NATS client";
        add_flaw(event, flaw);
    }
    event.headers.retain(|(name, _)| {
        !name.starts_with("nats-")
            && !header::is_internal(name)
            && name != header::WAIT
            && !header::CREDENTIALS.contains(&name.as_str())
    });
}

pub(super) fn enforce_limits(event: &mut Event) {
    if !text::is_name(&event.source) {
        cut(&mut event.source, 2 * NAME_BYTES);
        let flaw = format!(
            "{:?} cannot be a source; send to one named with 1 to {NAME_BYTES} letters, digits, \
             `-` or `_`",
            event.source
        );
        add_flaw(event, flaw);
    }
    if let Some(len) = event.key.as_mut().and_then(|key| cut(key, KEY_BYTES)) {
        add_flaw(event, too_long("key", len, KEY_BYTES));
    }
    if event.id.len() > KEY_BYTES {
        // Drop the id, because a shortened one could equal another event's id.
        let len = std::mem::take(&mut event.id).len();
        add_flaw(event, too_long("id", len, KEY_BYTES));
    }
    if let Some(len) = event.subject.as_mut().and_then(|subject| cut(subject, SUBJECT_BYTES)) {
        add_flaw(event, too_long("subject", len, SUBJECT_BYTES));
    }
    let len = header_bytes(event);
    if len > HEADER_BYTES {
        let mut room = HEADER_BYTES;
        let mut fits = |pair: &(String, String)| {
            room.checked_sub(pair_bytes(pair)).map(|left| room = left).is_some()
        };
        event.headers.retain(&mut fits);
        event.query.retain(&mut fits);
        let flaw = format!(
            "the headers and query take {len} bytes, and the limit is {HEADER_BYTES}; \
             put large values in the body"
        );
        add_flaw(event, flaw);
    }
}

/// Truncates `value` to `limit` bytes, and returns its former length if it was longer.
fn cut(value: &mut String, limit: usize) -> Option<usize> {
    let len = value.len();
    (len > limit).then(|| {
        value.truncate(value.floor_char_boundary(limit));
        len
    })
}

fn too_long(what: &str, len: usize, limit: usize) -> String {
    format!("the {what} is {len} bytes long, and the limit is {limit}; send a shorter one")
}
