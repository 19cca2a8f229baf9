//! Explains why the broker or TLS refused a connection, and what to do about it.
//!
//! These errors have no code, so this goes by their text.

/// What to do about a limit on connections, on what one may send, or on who may connect.
pub(super) fn explain(error: &str) -> Option<String> {
    let error = error.to_lowercase();
    let limits = [
        (
            "authorization violation",
            "the broker refused the credentials, which may be wrong, expired or revoked; \
             check creds, nkey, user, password or token under [nats]",
        ),
        (
            "maximum connections exceeded",
            "the broker takes no more connections; raise the server's max_connections",
        ),
        (
            "maximum account active connections exceeded",
            "the broker takes no more connections; raise the account's max_connections",
        ),
        (
            "maximum subscriptions exceeded",
            "the broker refused a subscription, so replies or messages will not arrive; \
             raise max_subscriptions for the server, account or user, and restart this service",
        ),
        (
            "maximum control line exceeded",
            "the broker refused a protocol line as too long; raise its max_control_line",
        ),
        (
            "maximum payload violation",
            "the broker refused a message as too large; \
             raise max_payload for the server, account or user",
        ),
    ];
    if let Some((_, advice)) = limits.into_iter().find(|(text, _)| error.contains(text)) {
        return Some(advice.into());
    }
    let (cause, cure) = tls_cause(&error)?;
    Some(format!("TLS with the broker failed, because {cause}; {cure}"))
}

fn tls_cause(error: &str) -> Option<(&'static str, &'static str)> {
    let has = |text| error.contains(text);
    Some(if has("causedasendentity") {
        (
            "its certificate is marked as an authority's (CA:TRUE), as `openssl req -x509` does \
             by default",
            "make it again with `-addext basicConstraints=critical,CA:FALSE -addext \
             subjectAltName=DNS:HOST`, and name it as `ca` in nats.tls",
        )
    } else if has("is not valid for") {
        (
            "its certificate has no subjectAltName for the host that was dialled",
            "use a URL with a name that it has, or issue it again with that name; \
             nats.tls never goes by the common name",
        )
    } else if has("unknownissuer") {
        ("its certificate is from an unknown authority", "name that one as `ca` in nats.tls")
    } else if has("certificate expired") || has("certificateexpired") {
        ("a certificate has expired", "renew the broker's, or the `cert` in nats.tls")
    } else if has("invalidcontenttype") {
        ("it does not begin with TLS", "take `handshake_first` out of nats.tls")
    } else {
        return None;
    })
}
