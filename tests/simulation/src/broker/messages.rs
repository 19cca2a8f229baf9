//! Messages as the client hands them over, and the matching of subjects.

use async_nats::{Message, StatusCode};
use bytes::Bytes;

pub fn message(subject: &str, payload: Bytes) -> Message {
    let (reply, headers, status, description) = Default::default();
    let length = subject.len() + payload.len();
    Message { subject: subject.into(), reply, payload, headers, status, description, length }
}

pub fn status(subject: &str, code: StatusCode) -> Message {
    Message { status: Some(code), ..message(subject, Bytes::new()) }
}

/// An empty filter matches everything.
pub fn matches(filter: &str, subject: &str) -> bool {
    if !filter.contains('*') {
        return match filter.strip_suffix('>') {
            Some(prefix) => subject.starts_with(prefix),
            None => filter.is_empty() || filter == subject,
        };
    }
    let mut tokens = subject.split('.');
    for wanted in filter.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            Some(_) | None => return false,
        }
    }
    tokens.next().is_none()
}
