//! `[sources.*]`: which requests a source takes, and how it answers them.

use http::{HeaderValue, Method, StatusCode};

use super::{fixed_values::FIXED_HINT, resolver::Resolver, templates::ScopeKind};
use crate::{
    file::{
        entry::Entry,
        keys::{AnswerKeys, HandshakeKeys},
    },
    resolved::{Answer, Handshake},
};

const METHODS: [Method; 5] =
    [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
const PLAIN_TEXT: HeaderValue = HeaderValue::from_static("text/plain; charset=utf-8");

impl Resolver<'_> {
    pub(super) fn methods(&self, key: &Entry<Vec<Entry<String>>>) -> Option<Vec<Method>> {
        let mut methods = Vec::new();
        for (entry, name) in key.value()?.iter().filter_map(|entry| Some((entry, entry.text()?))) {
            match METHODS.into_iter().find(|own| name.eq_ignore_ascii_case(own.as_str())) {
                Some(method) if methods.contains(&method) => {}
                Some(method) => methods.push(method),
                None => {
                    let hint = "use GET, POST, PUT, PATCH or DELETE; HEAD and OPTIONS are always \
                                answered, and run nothing";
                    self.wrong_value(entry, format!("{name:?} cannot bring an event"), hint);
                }
            }
        }
        Some(methods)
    }

    pub(super) fn answer(&self, keys: &AnswerKeys) -> Answer {
        let status = keys.status.get().and_then(|code| StatusCode::from_u16(code as u16).ok());
        let status = status.unwrap_or(StatusCode::OK);
        if [StatusCode::NO_CONTENT, StatusCode::RESET_CONTENT].contains(&status)
            && keys.body.text().is_some_and(|body| !body.is_empty())
        {
            let beside = format!("the status {}", status.as_u16());
            self.refuse(&keys.body, &beside, "that status has no body; use 200");
        }
        self.response(status, &keys.body, &keys.content_type)
    }

    pub(super) fn handshake(&self, keys: &HandshakeKeys) -> Option<Handshake> {
        let answer = self.response(StatusCode::OK, &keys.body, &keys.content_type);
        Some(Handshake { when: self.expression(&keys.when, ScopeKind::Request)?, answer })
    }

    fn response(&self, status: StatusCode, body: &Entry<String>, label: &Entry<String>) -> Answer {
        let content_type = label.text().and_then(|text| {
            self.warn_of_braces(label, text, FIXED_HINT);
            let value = HeaderValue::from_str(text).ok().filter(|_| text.contains('/'));
            if value.is_none() {
                let hint = "write one such as application/json";
                self.wrong_value(label, format!("{text:?} is not a content type"), hint);
            }
            value
        });
        Answer {
            status,
            body: self.template(body, ScopeKind::Request).unwrap_or_default(),
            content_type: content_type.unwrap_or(PLAIN_TEXT),
        }
    }
}
