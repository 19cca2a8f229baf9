//! Tells by its name that a value is a credential, so that people are not shown it.

use crate::header;

/// What is shown in place of a secret.
pub const MASK: &str = "***";

/// These count anywhere in a name, whatever its case, dashes and underscores.
const SECRET_PARTS: [&str; 9] = [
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
/// These count as whole words of a header's name, so that `X-Author` is not taken for `X-Auth`.
const SECRET_WORDS: [&str; 13] = [
    "assertion",
    "auth",
    "authentication",
    "authkey",
    "bearer",
    "hmac",
    "jwt",
    "otp",
    "passphrase",
    "session",
    "sessionid",
    "sig",
    "signature",
];
/// A header whose name ends in `-key` is a credential, unless one of these comes just before that.
const PUBLIC_KEYS: [&str; 12] = [
    "cache",
    "dedup",
    "event",
    "group",
    "idempotency",
    "keylane",
    "message",
    "object",
    "ordering",
    "partition",
    "public",
    "routing",
];

/// Whether the name of a variable, parameter or header suggests a secret.
pub fn sounds_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    SECRET_PARTS.iter().any(|part| name.contains(part))
}

/// Whether a header carries a credential, by its name or by an `Authorization` scheme in its value.
pub fn is_secret_header(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let words = Vec::from_iter(name.split(['-', '_', '.']));
    let scheme = value.split_once(' ').map_or("", |(scheme, _)| scheme);
    sounds_secret(&name)
        || header::CREDENTIALS.contains(&name.as_str())
        || words.iter().any(|word| SECRET_WORDS.contains(word))
        || matches!(words[..], [.., kind, "key"] if !PUBLIC_KEYS.contains(&kind))
        || ["bearer", "basic"].iter().any(|own| scheme.eq_ignore_ascii_case(own))
}

/// A header's value as people are shown it. Proxies repeat URLs in headers, so a secret parameter
/// is masked too.
pub fn header_value(name: &str, value: &str) -> String {
    if is_secret_header(name, value) {
        return MASK.into();
    }
    match value.split_once('?') {
        Some((path, query)) => format!("{path}?{}", masked_query(query)),
        None => value.into(),
    }
}

/// A URL's query without the values of its secret parameters.
pub fn masked_query(query: &str) -> String {
    let masked = |pair: &str| match pair.split_once('=') {
        Some((name, _)) if sounds_secret(name) => format!("{name}={MASK}"),
        _ => pair.into(),
    };
    Vec::from_iter(query.split('&').map(masked)).join("&")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_masked_and_what_only_resembles_them_is_not() {
        for name in [
            "X-Api-Key",
            "x_api_key",
            "x-vault-token",
            "x-amz-security-token",
            "x-auth",
            "x-functions-key",
            "ocp-apim-subscription-key",
            "cf-access-jwt-assertion",
            "x-shopify-hmac-sha256",
            "x-pagerduty-signature",
            "x-webhook-secret",
        ] {
            assert_eq!(header_value(name, "s"), MASK, "{name}");
        }
        for name in ["x-author", "idempotency-key", "keylane-key", "x-event-key", "x-design", "key"]
        {
            assert_eq!(header_value(name, "v?a=1"), "v?a=1", "{name}");
        }
        assert_eq!(header_value("x-upstream", "Bearer s"), MASK);
        assert_eq!(header_value("x-original-uri", "/a?b=1&api_key=s"), "/a?b=1&api_key=***");
    }
}
