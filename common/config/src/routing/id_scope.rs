//! What decides, beside an event's id, whether it is a duplicate.

use keylane_model::{Digest, Event, Item, Text, header, plan::NO_URL_KEY, text};

/// The headers in which known senders give a delivery's id.
const DELIVERY_HEADERS: [&str; 3] = ["x-github-delivery", "webhook-id", "svix-id"];

/// A known sender gives one id to every hook of an event, so its id counts for each key of the URL.
pub(super) fn of_delivery(event: &Event) -> Option<u64> {
    let of_key = |key: &str| Digest::of(&[b"delivery", key.as_bytes()]).0 as u64;
    has_delivery_id(event).then(|| event.key.as_deref().map_or(NO_URL_KEY, of_key))
}

fn has_delivery_id(event: &Event) -> bool {
    if event.header(header::ID).is_some() {
        return false;
    }
    if event.header("idempotency-key").is_some() {
        return event.header("x-gitlab-event").is_some();
    }
    // Stripe's and Slack's ids come from the body, and their signatures are not kept.
    DELIVERY_HEADERS.iter().any(|name| event.header(name).is_some())
        || event.header("x-slack-request-timestamp").is_some()
        || event.header("user-agent").is_some_and(|agent| agent.starts_with("Stripe/"))
}

/// `id` is the event's, or that of one of its elements.
pub(super) fn quoted(event: &Event, id: &str) -> Option<Text> {
    let sent = event.header("idempotency-key")?;
    let element =
        id.strip_prefix(&event.id).filter(|_| text::unquote(sent).as_ref() == Some(&event.id))?;
    Some(format!("{sent}{element}").into())
}

/// When Keylane delivers an event again, its time of arrival stays the same.
pub(super) fn of_arrival(event: &Event, item: Option<&Item>) -> u64 {
    // Two ingests may fire one tick of a schedule, each at its own time. Its id names the tick.
    let is_tick = event.id.strip_prefix(&event.source).is_some_and(|rest| rest.starts_with('@'));
    let received = if is_tick { 0 } else { event.received.0 };
    let (key, index) = (event.key.as_deref().unwrap_or_default(), item.map_or(0, |it| it.index));
    let parts =
        [event.id.as_bytes(), key.as_bytes(), &received.to_le_bytes(), &index.to_le_bytes()];
    Digest::of(&parts).0 as u64
}
