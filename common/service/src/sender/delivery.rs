//! The id that a sender gives to a delivery, and keeps when it delivers again.

use keylane_config::body::json_fields;
use keylane_model::{Body, Event, header, text};

/// The content type of one CloudEvent in structured form.
pub const CLOUD_EVENT: &str = "application/cloudevents+json";

const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// GitLab sends [`IDEMPOTENCY_KEY`] or `webhook-id`. Its `x-gitlab-event-uuid` is not an id,
/// because chained events share it.
const ID_HEADERS: [&str; 3] = ["x-github-delivery", "webhook-id", "svix-id"];

/// The first id found, in the order of precedence.
pub(super) fn id(event: &Event) -> Option<String> {
    let given = |name| event.header(name).filter(|value| !value.is_empty());
    if let Some(id) = given(header::ID) {
        return Some(text::decode_header(id).into_owned());
    }
    // The standard quotes this header's value, and most senders do not.
    let key = given(IDEMPOTENCY_KEY).map(|key| text::unquote(key).unwrap_or_else(|| key.into()));
    if let Some(id) = key.filter(|key| !key.is_empty()) {
        return Some(id);
    }
    if let Some(id) = ID_HEADERS.into_iter().find_map(given) {
        return Some(id.to_owned());
    }
    let attribute = |name| Some(header::decoded(name, given(name)?));
    if let (Some(source), Some(id)) = (attribute("ce-source"), attribute("ce-id")) {
        return Some(cloud_event_id(&source, &id));
    }
    in_body(event)
        .or_else(|| given("nats-msg-id").map(str::to_owned))
        .or_else(|| of_unlabelled_cloud_event(event))
}

/// Over NATS a structured CloudEvent needs no content type, so only its fields show what it is.
fn of_unlabelled_cloud_event(event: &Event) -> Option<String> {
    let Body::Inline(body) = &event.body else { return None };
    let may_be_json =
        event.header(header::CONTENT_TYPE).is_none() || has_media_type(event, "application/json");
    if event.subject.is_none() || !may_be_json {
        return None;
    }
    // Most messages are not CloudEvents, and this spares parsing them.
    memchr::memmem::find(body, br#""specversion""#)?;
    let fields = json_fields(body, ["specversion", "source", "id"]);
    match fields.map(|field| field.filter(|text| !text.is_empty())) {
        [Some(_), Some(source), Some(id)] => Some(cloud_event_id(&source, &id)),
        _ => None,
    }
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
