//! Hides secrets in what `try` prints.

use keylane_config::{Secret, template::action::Value};
use serde_json::Map;

const HIDDEN: &str = "***";

pub fn hidden(secret: &Secret) -> String {
    match secret {
        Secret::Literal(_) => HIDDEN.into(),
        Secret::Env(name) => format!("{HIDDEN} (from ${name})"),
        Secret::File(path) => format!("{HIDDEN} (from {})", path.display()),
    }
}

/// A value that is written into the config is hidden too, if its name suggests a secret.
fn sounds_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    let words = [
        "token",
        "secret",
        "passw",
        "authorization",
        "cookie",
        "apikey",
        "accesskey",
        "privatekey",
        "credential",
    ];
    words.iter().any(|word| name.contains(word))
}

pub fn redact_values(values: Vec<(String, Value)>) -> Map<String, serde_json::Value> {
    let show = |(name, value): (String, Value)| {
        let text = match value {
            Value::Secret(secret) => hidden(&secret),
            Value::Text(_) if sounds_secret(&name) => HIDDEN.into(),
            Value::Text(text) => text,
        };
        (name, text.into())
    };
    values.into_iter().map(show).collect()
}

pub fn without_credentials(text: &str) -> String {
    let Ok(mut url) = url::Url::parse(text) else { return HIDDEN.into() };
    if !url.username().is_empty() || url.password().is_some() {
        let _ = url.set_password(None).and(url.set_username(HIDDEN));
    }
    let pair = |pair: &str| match pair.split_once('=') {
        Some((name, _)) if sounds_secret(name) => format!("{name}={HIDDEN}"),
        _ => pair.into(),
    };
    let query = url.query().map(|query| query.split('&').map(pair).collect::<Vec<_>>().join("&"));
    url.set_query(query.as_deref());
    url.into()
}
