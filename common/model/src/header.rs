//! Headers that senders set, in the lower case in which events hold them.

use std::borrow::Cow;

use crate::text;

pub const ID: &str = "keylane-id";
pub const KEY: &str = "keylane-key";
pub const CAUSE: &str = "keylane-cause";
/// Sixteen hex digits: the token of the subject on which the sender awaits outcomes.
pub const WAIT: &str = "keylane-wait";
/// The subject on which a NATS sender wants the list of outcomes.
pub const REPLY_TO: &str = "keylane-reply-to";
/// How all of the above begin.
pub const OWN_PREFIX: &str = "keylane-";
pub const CONTENT_TYPE: &str = "content-type";
pub const CONTENT_ENCODING: &str = "content-encoding";
pub const TRACEPARENT: &str = "traceparent";
/// No event keeps these. Signatures count, because a signature and its body are enough to
/// repeat a request.
pub const CREDENTIALS: [&str; 10] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "x-gitlab-token",
    "x-hub-signature",
    "x-hub-signature-256",
    "stripe-signature",
    "x-slack-signature",
    "webhook-signature",
    "svix-signature",
];

/// Whether only the coordinator may set it, and nobody is shown it.
pub fn is_internal(name: &str) -> bool {
    name.starts_with(':')
}

/// What a header's value means. A CloudEvent's attributes are percent-encoded, and may be
/// quoted. Events keep them so, because they may be passed on as headers.
pub fn decoded<'a>(name: &str, value: &'a str) -> Cow<'a, str> {
    if !name.starts_with("ce-") {
        return value.into();
    }
    match text::unquote(value) {
        Some(unquoted) => text::decode_header(&unquoted).into_owned().into(),
        None => text::decode_header(value),
    }
}
