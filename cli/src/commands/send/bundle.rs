//! Packs the events of `send --lines` into messages that hold many.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use keylane_model::{header, limits::PACK_BYTES};
use keylane_service::sender::MANY_EVENTS;
use serde_json::json;

use super::message::OutgoingMessage;

/// One message, and the lines that it stands for.
pub struct Bundle {
    pub first_line: u64,
    pub events: u64,
    pub message: OutgoingMessage,
}

impl Bundle {
    pub fn single((first_line, message): (u64, OutgoingMessage)) -> Self {
        Self { first_line, events: 1, message }
    }
}

/// Keeps their order. An event that is too large to share a message goes by itself.
pub fn pack(events: Vec<(u64, OutgoingMessage)>) -> Vec<Bundle> {
    let mut encoded = events.into_iter().map(|event| (as_line(&event.1), event)).peekable();
    let mut bundles = Vec::new();
    while let Some((mut body, first)) = encoded.next() {
        let mut bundle = Bundle::single(first);
        while let Some((line, _)) =
            encoded.next_if(|(line, _)| body.len() + line.len() <= PACK_BYTES)
        {
            body += &line;
            bundle.events += 1;
        }
        if bundle.events > 1 {
            bundle.message.headers = vec![(header::CONTENT_TYPE.into(), MANY_EVENTS.into())];
            bundle.message.body = body.into();
        }
        bundles.push(bundle);
    }
    bundles
}

/// The id and the key stay headers, so that an event is the same as if it had been sent alone.
fn as_line(event: &OutgoingMessage) -> String {
    let mut headers = BTreeMap::<&str, Vec<&str>>::new();
    event.headers.iter().for_each(|(name, value)| headers.entry(name).or_default().push(value));
    let line = match std::str::from_utf8(&event.body) {
        Ok(text) => json!({ "headers": headers, "body": text }),
        Err(_) => json!({ "headers": headers, "body_base64": BASE64_STANDARD.encode(&event.body) }),
    };
    format!("{line}\n")
}
