//! Passes an event through the steps that ingest and the coordinator would take.

use std::io::Read;

use anyhow::{Context, Result};
use bytes::Bytes;
use keylane_config::{Config, routing::Routing, template::Scope};
use keylane_model::{Body, Event};
use keylane_service::{clock::wall_clock, random::new_id, sender};

use super::{
    preview::{Preview, preview_handshake, preview_route},
    redact::redact_sent,
};

/// `sent` has what a sender gives but the body. An id in it outranks one in its headers.
pub fn preview_event(config: &Config, routing: &Routing, sent: Event, body: Bytes) -> Vec<Preview> {
    let mut event = Event { body: Body::Inline(body.clone()), received: wall_clock(), ..sent };
    let given_id = std::mem::take(&mut event.id);
    let source = config.sources.get(event.source.as_str());
    if let Some(source) = source.filter(|_| event.subject.is_none()) {
        event.headers.retain(|(name, _)| !source.credential_headers().any(|own| own == name));
    }
    sender::interpret(&mut event);
    if !given_id.is_empty() {
        event.id = given_id;
    } else if event.id.is_empty() {
        event.id = new_id();
    }
    let scope = Scope::new(&event, &body);
    let mut previews = match source.and_then(|source| preview_handshake(source, &event)) {
        Some(handshake) => vec![handshake],
        None => (routing.plan(&event, &body).candidates.into_iter())
            .map(|candidate| preview_route(config, &scope, candidate))
            .collect(),
    };
    for field in previews.iter_mut().flat_map(|preview| preview.fields.values_mut()) {
        redact_sent(field, &event);
    }
    previews
}

pub fn read_body(input: impl Read, config: &Config) -> Result<Bytes> {
    let (mut body, max_body) = (Vec::new(), config.ingest.max_body);
    input.take(max_body + 1).read_to_end(&mut body).context("cannot read the body")?;
    anyhow::ensure!(
        body.len() as u64 <= max_body,
        "ingest would refuse this body with 413: it is past `max_body`, {max_body} bytes"
    );
    Ok(body.into())
}
