//! Hides secrets in what `try` prints.

use keylane_config::{Secret, template::action::Value};
use keylane_model::{
    Event,
    masking::{MASK, is_secret_header, masked_query, sounds_secret},
};
use serde_json::Map;

/// A shorter value would also be found where it is only a part of other text.
const SHORTEST_SOUGHT: usize = 4;

pub fn hidden(secret: &Secret) -> String {
    match secret {
        Secret::Literal(_) => MASK.into(),
        Secret::Env(name) => format!("{MASK} (from ${name})"),
        Secret::File(path) => format!("{MASK} (from {})", path.display()),
    }
}

pub fn redact_env(env: Vec<(String, Value)>) -> Map<String, serde_json::Value> {
    redact(env, |name, _| sounds_secret(name))
}

pub fn redact_headers(headers: Vec<(String, Value)>) -> Map<String, serde_json::Value> {
    redact(headers, is_secret_header)
}

/// A value that is written into the config is hidden too, if it looks like a secret.
fn redact(
    values: Vec<(String, Value)>,
    is_secret: fn(&str, &str) -> bool,
) -> Map<String, serde_json::Value> {
    let show = |(name, value): (String, Value)| {
        let text = match value {
            Value::Secret(secret) => hidden(&secret),
            Value::Text(text) if is_secret(&name, &text) => MASK.into(),
            Value::Text(text) => text,
        };
        (name, text.into())
    };
    values.into_iter().map(show).collect()
}

/// Masks the credentials in the event's headers, wherever a template has put them.
pub fn redact_sent(shown: &mut serde_json::Value, event: &Event) {
    match shown {
        serde_json::Value::String(text) => {
            for (name, value) in event.sent_headers() {
                if value.len() >= SHORTEST_SOUGHT && is_secret_header(name, value) {
                    *text = text.replace(value, MASK);
                }
            }
        }
        serde_json::Value::Array(items) => items.iter_mut().for_each(|it| redact_sent(it, event)),
        serde_json::Value::Object(entries) => {
            entries.values_mut().for_each(|it| redact_sent(it, event));
        }
        _ => {}
    }
}

pub fn without_credentials(text: &str) -> String {
    let Ok(mut url) = url::Url::parse(text) else { return MASK.into() };
    if !url.username().is_empty() || url.password().is_some() {
        let _ = url.set_password(None).and(url.set_username(MASK));
    }
    let query = url.query().map(masked_query);
    url.set_query(query.as_deref());
    url.into()
}
