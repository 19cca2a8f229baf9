//! `pass_headers`: which of a sender's headers an `http` or `publish` action passes on.

use keylane_model::{Event, header};

/// These describe one connection or one body, or are set for each attempt.
const NEVER: [&str; 11] = [
    "connection",
    "expect",
    "host",
    "idempotency-key",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "accept-encoding",
    "http2-settings",
];
const NEVER_STARTING: [&str; 4] = ["content-", "nats-", "proxy-", header::OWN_PREFIX];

/// Names in lower case. One that ends in `*` stands for all that start so.
#[derive(Clone, Debug, Default)]
pub struct PassedHeaders(pub(crate) Vec<String>);

impl PassedHeaders {
    pub(crate) fn may_pass(name: &str) -> bool {
        !NEVER.contains(&name)
            && !header::CREDENTIALS.contains(&name)
            && !NEVER_STARTING.iter().any(|start| name.starts_with(start))
    }

    /// A header that NATS allowed and HTTP does not is left out.
    pub fn of<'a>(&'a self, event: &'a Event) -> impl Iterator<Item = &'a (String, String)> {
        event.sent_headers().filter(|(name, value)| {
            let is_named = |own: &String| match own.strip_suffix('*') {
                Some(start) => name.starts_with(start),
                None => name == own,
            };
            self.0.iter().any(is_named)
                && Self::may_pass(name)
                && http::HeaderName::try_from(name).is_ok()
                && !value.contains(char::is_control)
        })
    }
}
