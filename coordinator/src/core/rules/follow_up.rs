//! `on_done` and `on_dead`: an outcome becomes an event, in the same commit.

use bytes::Bytes;
use keylane_model::{Body, Cause, Event, Outcome, header, limits::KEY_BYTES, text};

/// The event and its body. Its id is new for each outcome, that of a replay too.
pub fn event(source: &str, outcome: &Outcome, cause: &Cause) -> (Event, Bytes) {
    let body = Bytes::from(serde_json::to_vec(outcome).expect("plain data"));
    let suffix = format!("@{}:{}", outcome.route, outcome.seq);
    let event = Event {
        source: source.into(),
        id: format!("{}{suffix}", text::head(&outcome.id, KEY_BYTES - suffix.len())),
        key: Some(outcome.key.to_string()),
        headers: vec![
            (header::CONTENT_TYPE.into(), "application/json".into()),
            (header::CAUSE.into(), cause.to_string()),
        ],
        body: Body::Inline(body.clone()),
        received: outcome.finished,
        ..Event::default()
    };
    (event, body)
}
