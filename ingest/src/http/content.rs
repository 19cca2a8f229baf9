//! What a whole request means: an event, a batch of them, or a handshake.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use keylane_config::body::{UnpackError, unpack};
use keylane_model::{Body, Event, header::WAIT, limits::COPIED_HEADER_BYTES};
use keylane_service::{clock::wall_clock, random::new_id, sender, sender::TOKEN_PARAMETERS};
use serde_json::json;

use super::{
    answer::{self, HttpResponse, RequestError},
    batch,
    settings::Settings,
    slack,
    target::RequestUrl,
};

pub(super) struct WholeRequest {
    pub target: RequestUrl,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub(super) enum RequestContent {
    Events {
        events: Vec<Event>,
        is_batch: bool,
        /// What the sender gets in place of the 202.
        answer: Option<HttpResponse>,
    },
    /// A sender's verification request. It creates no event and gets this response.
    Handshake(HttpResponse),
}

impl WholeRequest {
    /// The most additional memory that `read` can use.
    pub fn growth(&self, max_body: u64) -> usize {
        let media_type = self.headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
        let batch = [batch::MEDIA_TYPE, sender::MANY_EVENTS].into_iter().any(|wanted| {
            let start = media_type.and_then(|value| value.get(..wanted.len()));
            start.is_some_and(|own| own.eq_ignore_ascii_case(wanted.as_ref()))
        });
        let packed = self.headers.contains_key(header::CONTENT_ENCODING);
        let unpacked = if packed { max_body as usize } else { 0 };
        unpacked + if batch { unpacked.max(self.body.len()) + COPIED_HEADER_BYTES } else { 0 }
    }

    pub fn read(self, settings: &Settings) -> Result<RequestContent, RequestError> {
        settings.access.check_body(&self.target.source, &self.headers, &self.body)?;
        let options = settings.options(&self.target.source);
        let (mut event, headers) = self.into_event(settings);
        if headers.contains_key(header::CONTENT_ENCODING) {
            unpack_body(&mut event, settings.max_body)?;
        }
        let body = if let Body::Inline(body) = &event.body { &body[..] } else { &[] };
        if let Some(challenge) = slack::challenge(&headers, body) {
            let answer = answer::json(StatusCode::OK, &json!({ "challenge": challenge }));
            return Ok(RequestContent::Handshake(answer));
        }
        if let Some(answer) = options.handshake(&headers, &event) {
            return answer.map(RequestContent::Handshake);
        }
        let empty = slack::wants_empty_answer(&headers, body).then(HttpResponse::default);
        let (events, is_batch) = events(event);
        let answer = options.answer(events.first().unwrap_or(&Event::default())).or(empty);
        Ok(RequestContent::Events { events, is_batch, answer })
    }

    /// The answer, if this is a handshake. It need not be signed, since it creates no event.
    pub fn handshake(self, settings: &Settings) -> Option<Result<HttpResponse, RequestError>> {
        let (event, headers) = self.into_event(settings);
        settings.options(&event.source).handshake(&headers, &event)
    }

    fn into_event(self, settings: &Settings) -> (Event, HeaderMap) {
        let Self { target: RequestUrl { source, key, query, flaw, .. }, headers, body } = self;
        let event = Event {
            headers: as_text(&headers, settings.access.credential_headers(&source), &query),
            body: Body::Inline(body),
            received: wall_clock(),
            source,
            key,
            query,
            flaw,
            ..Event::default()
        };
        (event, headers)
    }
}

/// The events in a request, and whether they are a batch.
fn events(mut event: Event) -> (Vec<Event>, bool) {
    if event.flaw.is_none() && sender::has_media_type(&event, batch::MEDIA_TYPE) {
        match batch::split(&event) {
            Ok(events) => return (events.into_iter().map(with_id).collect(), true),
            Err(flaw) => sender::add_flaw(&mut event, flaw),
        }
    }
    sender::interpret(&mut event);
    if sender::has_media_type(&event, sender::MANY_EVENTS) {
        // Only `?wait` may give an event a token.
        let events = sender::expand(with_id(event)).into_iter();
        return (events.map(|event| with_id(Event { wait: None, ..event })).collect(), true);
    }
    (vec![with_id(event)], false)
}

fn with_id(mut event: Event) -> Event {
    if event.id.is_empty() {
        event.id = new_id();
    }
    event
}

/// The headers as text, without those that this source's config or URL marks as credentials.
fn as_text(
    headers: &HeaderMap,
    credentials: &[String],
    query: &[(String, String)],
) -> Vec<(String, String)> {
    let secret_url = query.iter().any(|(name, _)| TOKEN_PARAMETERS.contains(&name.as_str()));
    let mut pairs = Vec::with_capacity(headers.len());
    for (name, value) in headers {
        let value = match std::str::from_utf8(value.as_bytes()) {
            Ok(text) => text.to_owned(),
            // Latin-1 is what HTTP once prescribed, and what Python's clients still send.
            Err(_) => value.as_bytes().iter().copied().map(char::from).collect(),
        };
        // Proxies repeat the URL in headers of their own.
        let repeats_url = secret_url && value.contains("token=");
        if !repeats_url && credentials.iter().all(|own| own != name.as_str()) && name != WAIT {
            pairs.push((name.as_str().to_owned(), value));
        }
    }
    pairs
}

/// A body that cannot be unpacked is kept as it came, with a flaw.
fn unpack_body(event: &mut Event, max_body: u64) -> Result<(), RequestError> {
    let Body::Inline(body) = &event.body else { return Ok(()) };
    let encodings = event.headers.iter().filter(|(name, _)| name == "content-encoding");
    let encodings: Vec<_> = encodings.map(|(_, value)| value.as_str()).collect();
    match unpack(&encodings.join(","), body, max_body as usize) {
        Ok(body) => {
            event.body = Body::Inline(body);
            event
                .headers
                .retain(|(name, _)| name != "content-encoding" && name != "content-length");
        }
        Err(UnpackError::TooLarge(_)) => return Err(RequestError::TooLarge(max_body)),
        Err(error) => sender::add_flaw(event, error.to_string()),
    }
    Ok(())
}
