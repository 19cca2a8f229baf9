//! An event as it arrived, and what an action gets of it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Time,
    codec::{CodecError, Stored},
    subjects::is_reply_subject,
};

/// Headers that senders set, in the lower case in which events hold them.
pub mod header {
    use std::borrow::Cow;

    use crate::text;

    pub const ID: &str = "keylane-id";
    pub const KEY: &str = "keylane-key";
    pub const CAUSE: &str = "keylane-cause";
    /// Sixteen hex digits: the token of the subject on which the sender awaits outcomes.
    pub const WAIT: &str = "keylane-wait";
    /// The subject on which a NATS sender wants the list of outcomes.
    pub const REPLY_TO: &str = "keylane-reply-to";
    /// How all of the above begin.
    pub const OWN_PREFIX: &str = "keylane-";
    pub const CONTENT_TYPE: &str = "content-type";
    pub const CONTENT_ENCODING: &str = "content-encoding";
    pub const TRACEPARENT: &str = "traceparent";
    /// No event keeps these. Signatures count, because a signature and its body are enough to
    /// repeat a request.
    pub const CREDENTIALS: [&str; 10] = [
        "authorization",
        "proxy-authorization",
        "cookie",
        "x-gitlab-token",
        "x-hub-signature",
        "x-hub-signature-256",
        "stripe-signature",
        "x-slack-signature",
        "webhook-signature",
        "svix-signature",
    ];

    /// Whether only the coordinator may set it, and nobody is shown it.
    pub fn is_internal(name: &str) -> bool {
        name.starts_with(':')
    }

    /// What a header's value means. A CloudEvent's attributes are percent-encoded, and may be
    /// quoted. Events keep them so, because they may be passed on as headers.
    pub fn decoded<'a>(name: &str, value: &'a str) -> Cow<'a, str> {
        if !name.starts_with("ce-") {
            return value.into();
        }
        match text::unquote(value) {
            Some(unquoted) => text::decode_header(&unquoted).into_owned().into(),
            None => text::decode_header(value),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub source: String,
    /// The sender's id or a new one, fixed before the first attempt to store the event.
    pub id: String,
    /// The sender's key.
    pub key: Option<String>,
    /// Where it came by NATS.
    pub subject: Option<String>,
    /// Lower-case names, without credentials.
    pub headers: Vec<(String, String)>,
    pub query: Vec<(String, String)>,
    pub body: Body,
    pub received: Time,
    /// The token of the subject on which the sender awaits outcomes.
    pub wait: Option<u64>,
    /// Published straight to INBOX, so no ingest checked its credentials.
    pub direct: bool,
    /// Why no route may use it, such as headers that cannot be read. It ends as `invalid`.
    pub flaw: Option<String>,
}

impl Stored for Event {}
impl Stored for Input {}
impl Stored for BorrowedInput<'_> {}

impl Event {
    /// The first value of a header. `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(own, _)| own == name);
        found.map(|(_, value)| value.as_str())
    }

    /// Its headers without the internal ones.
    pub fn sent_headers(&self) -> impl Iterator<Item = &(String, String)> {
        self.headers.iter().filter(|(name, _)| !header::is_internal(name))
    }

    /// Where its sender wants the list of outcomes. Only a NATS sender may ask.
    pub fn reply_to(&self) -> Option<&str> {
        self.subject.as_ref()?;
        self.header(header::REPLY_TO).filter(|subject| is_reply_subject(subject))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Body {
    Inline(Bytes),
    Object { object: ObjectRef, len: u64 },
}

impl Default for Body {
    fn default() -> Self {
        Self::Inline(Bytes::new())
    }
}

impl Body {
    pub fn size(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Object { len, .. } => *len,
        }
    }

    pub fn object(&self) -> Option<ObjectRef> {
        match self {
            Self::Inline(_) => None,
            Self::Object { object, .. } => Some(*object),
        }
    }
}

/// One of the object stores. Each has its own cap, so that none can take another's room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ObjectStore {
    /// Large bodies, written by ingest.
    Bodies,
    /// What the coordinator moved out of INBOX.
    Aside,
    Snapshots,
}

/// An immutable object. A name is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectRef {
    pub store: ObjectStore,
    pub name: u64,
}

/// One element of a `split`, as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub index: u32,
    pub json: Body,
}

/// All that an action needs of an event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub event: Event,
    pub item: Option<Item>,
}

/// An encoded [`Input`], field for field, read without copying any of it.
#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct BorrowedInput<'a> {
    _names: (&'a str, &'a str, Option<&'a str>, Option<&'a str>),
    _headers_and_query: [Vec<(&'a str, &'a str)>; 2],
    body: BorrowedBody<'a>,
    _rest: (Time, Option<u64>, bool, Option<&'a str>),
    item: Option<(u32, BorrowedBody<'a>)>,
}

#[derive(Deserialize)]
enum BorrowedBody<'a> {
    Inline(&'a [u8]),
    Object { _object: ObjectRef, len: u64 },
}

impl Input {
    /// Its element, or else its body.
    pub fn payload(&self) -> &Body {
        self.item.as_ref().map_or(&self.event.body, |item| &item.json)
    }

    /// Fails only for an encoded input that a newer version wrote.
    pub fn check_readable(encoded: &[u8]) -> Result<(), CodecError> {
        match crate::codec::split(encoded, 1) {
            Err(error @ CodecError::Newer(_)) => Err(error),
            Ok(_) | Err(CodecError::Damaged(_)) => Ok(()),
        }
    }

    /// The element of an encoded input, or else its body, unless that is an object.
    pub fn inline_payload(encoded: &[u8]) -> Option<&[u8]> {
        match borrow_payload(encoded)? {
            BorrowedBody::Inline(bytes) => Some(bytes),
            BorrowedBody::Object { .. } => None,
        }
    }

    /// The size of that element or body if it is an object, and else 0.
    pub fn large_payload_bytes(encoded: &[u8]) -> u64 {
        match borrow_payload(encoded) {
            Some(BorrowedBody::Object { len, .. }) => len,
            Some(BorrowedBody::Inline(_)) | None => 0,
        }
    }
}

fn borrow_payload(encoded: &[u8]) -> Option<BorrowedBody<'_>> {
    let BorrowedInput { body, item, .. } = crate::codec::decode(encoded).ok()?;
    Some(item.map_or(body, |(_, json)| json))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::encode;

    #[test]
    fn the_payload_of_an_encoded_input_is_its_element_or_else_its_body() {
        let (text, pair) = (Some("text".to_owned()), vec![("a".into(), "b".into())]);
        let event = Event {
            source: "source".into(),
            id: "id".into(),
            key: text.clone(),
            subject: text.clone(),
            headers: pair.clone(),
            query: pair,
            body: Body::Inline("body".into()),
            received: Time(1 << 50),
            wait: Some(7),
            direct: true,
            flaw: text,
        };
        let object =
            Body::Object { object: ObjectRef { store: ObjectStore::Aside, name: 1 }, len: 2 };
        for (json, payload) in [
            (None, Some(&b"body"[..])),
            (Some(Body::Inline("1".into())), Some(b"1")),
            (Some(object), None),
        ] {
            let input =
                Input { event: event.clone(), item: json.map(|json| Item { index: 3, json }) };
            assert_eq!(Input::inline_payload(&encode(&input)), payload);
            assert_eq!(Input::large_payload_bytes(&encode(&input)), payload.map_or(2, |_| 0));
        }
    }
}
