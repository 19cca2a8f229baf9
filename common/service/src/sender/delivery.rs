//! The id that a sender gives to a delivery, and keeps when it delivers again.

use keylane_config::body::json_fields;
use keylane_model::{Body, Event, header, text};

/// The content type of one CloudEvent in structured form.
pub const CLOUD_EVENT: &str = "application/cloudevents+json";

/// GitLab sends `idempotency-key` or `webhook-id`. Its `x-gitlab-event-uuid` is not an id, because
/// chained events share it.
const ID_HEADERS: [&str; 4] = ["idempotency-key", "x-github-delivery", "webhook-id", "svix-id"];

/// The first id found, in the order of precedence.
pub(super) fn id(event: &Event) -> Option<String> {
    let given = |name| event.header(name).filter(|value| !value.is_empty());
    if let Some(id) = given(header::ID) {
        return Some(text::decode_header(id).into_owned());
    }
    if let Some(id) = ID_HEADERS.into_iter().find_map(given) {
        return Some(id.to_owned());
    }
    if let (Some(source), Some(id)) = (given("ce-source"), given("ce-id")) {
        return Some(cloud_event_id(&text::decode_header(source), &text::decode_header(id)));
    }
    in_body(event).or_else(|| given("nats-msg-id").map(str::to_owned))
}

fn in_body(event: &Event) -> Option<String> {
    let Body::Inline(body) = &event.body else { return None };
    let id = if event.header("stripe-signature").is_some() {
        let [id] = json_fields(body, ["id"]);
        id?
    } else if event.header("x-slack-signature").is_some() {
        let [id] = json_fields(body, ["event_id"]);
        id?
    } else if has_media_type(event, CLOUD_EVENT) {
        let [source, id] = json_fields(body, ["source", "id"]);
        cloud_event_id(&source?, &id.filter(|id| !id.is_empty())?)
    } else {
        return None;
    };
    Some(id).filter(|id| !id.is_empty())
}

/// A CloudEvent's id is unique only within its source, so both are joined. Escaping keeps two
/// different pairs from giving the same text.
fn cloud_event_id(source: &str, id: &str) -> String {
    format!("{}#{id}", source.replace('%', "%25").replace('#', "%23"))
}

/// Whether the event's content type is `wanted`, whatever its case and parameters.
pub fn has_media_type(event: &Event, wanted: &str) -> bool {
    let media_type = event.header(header::CONTENT_TYPE).and_then(|value| value.split(';').next());
    media_type.is_some_and(|own| own.trim().eq_ignore_ascii_case(wanted))
}
