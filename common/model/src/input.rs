//! What an action gets of an event.

use serde::{Deserialize, Serialize};

use crate::{
    Body, Event, ObjectRef, Time,
    codec::{CodecError, Stored},
};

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

impl Stored for Input {}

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

impl Stored for BorrowedInput<'_> {}

#[derive(Deserialize)]
enum BorrowedBody<'a> {
    Inline(&'a [u8]),
    Object { _object: ObjectRef, len: u64 },
}

fn borrow_payload(encoded: &[u8]) -> Option<BorrowedBody<'_>> {
    let BorrowedInput { body, item, .. } = crate::codec::decode(encoded).ok()?;
    Some(item.map_or(body, |(_, json)| json))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ObjectStore, codec::encode};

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
