//! What an action gets on stdin or as its body.

use bytes::Bytes;
use keylane_config::body;
use keylane_model::{Event, header};

#[derive(Default)]
pub(super) struct Payload {
    pub bytes: Bytes,
    /// The content type, or `None` if these are the sender's own bytes and its header applies.
    pub label: Option<&'static str>,
}

impl Payload {
    pub const JSON: &str = "application/json";

    pub fn json(bytes: Bytes) -> Self {
        Self { bytes, label: Some(Self::JSON) }
    }

    /// Turns the bytes into their field of a worker's line.
    pub fn into_field(self, event: &Event) -> Self {
        let field = match self.label.and_then(|_| str::from_utf8(&self.bytes).ok()) {
            Some(json) => body::json_as_field(json),
            None => {
                let encoding = event.header("content-encoding");
                body::as_json_field(self.content_type(event), encoding, &self.bytes)
            }
        };
        Self { bytes: field.into(), ..self }
    }

    pub fn content_type<'a>(&self, event: &'a Event) -> Option<&'a str> {
        self.label.or_else(|| event.header(header::CONTENT_TYPE))
    }
}
