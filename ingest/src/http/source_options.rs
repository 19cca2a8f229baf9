//! Which requests a source takes, and how it answers them.

use http::{HeaderMap, Method, StatusCode};
use keylane_config::{
    Scheme, Source,
    template::answer::{CompiledAnswer, CompiledHandshake, HANDSHAKE_BYTES},
};
use keylane_model::{Body, Event};
use keylane_service::sender;
use serde_json::json;

use super::{
    answer::{self, HttpResponse, RequestError},
    slack,
};
use crate::log_throttle::LogThrottle;

pub(super) struct SourceOptions {
    pub methods: Vec<Method>,
    answer: Option<CompiledAnswer>,
    handshake: Option<CompiledHandshake>,
    is_slack: bool,
}

impl Default for SourceOptions {
    fn default() -> Self {
        let methods = vec![Method::POST, Method::PUT];
        Self { methods, answer: None, handshake: None, is_slack: false }
    }
}

impl SourceOptions {
    pub fn compile(source: &Source) -> Result<Self, String> {
        Ok(Self {
            methods: source.methods.clone().unwrap_or_else(|| Self::default().methods),
            answer: source.answer.as_ref().map(CompiledAnswer::compile).transpose()?,
            handshake: source.handshake.as_ref().map(CompiledHandshake::compile).transpose()?,
            is_slack: source.verify.as_ref().is_some_and(|verify| verify.scheme == Scheme::Slack),
        })
    }

    /// A handshake may come by GET, even where events may not.
    pub fn takes_handshake_by(&self, method: &Method) -> bool {
        let is_for_events = self.methods.contains(method);
        match self.handshake {
            Some(_) => is_for_events || method == Method::GET,
            None => is_for_events && self.is_slack,
        }
    }

    /// The answer, if the request is a handshake that needs no signature. `request` still holds its
    /// credentials, which no template may see.
    pub fn handshake(
        &self,
        headers: &HeaderMap,
        request: &Event,
    ) -> Option<Result<HttpResponse, RequestError>> {
        let Body::Inline(body) = &request.body else { return None };
        if body.len() > HANDSHAKE_BYTES {
            return None;
        }
        if (self.is_slack || slack::is_named_in(headers)) && slack::is_certificate_check(body) {
            return Some(Ok(answer::json(StatusCode::OK, &json!({}))));
        }
        let handshake = self.handshake.as_ref()?;
        let mut request = request.clone();
        sender::interpret(&mut request);
        let body = handshake.answer_to(&request)?.map_err(RequestError::BadHandshake);
        Some(body.map(|body| answer::configured(&handshake.answer, body)))
    }

    /// The source's own answer to a stored event. If its body cannot be rendered it is empty,
    /// because any error would make the sender repeat an event that was stored.
    pub fn answer(&self, event: &Event) -> Option<HttpResponse> {
        static FAILURES: LogThrottle = LogThrottle::new();
        let answer = self.answer.as_ref()?;
        let body = answer.body_for(event).unwrap_or_else(|why| {
            if FAILURES.is_due() {
                tracing::warn!(source = event.source, why, "cannot render the body of `answer`");
            }
            String::new()
        });
        Some(answer::configured(answer, body))
    }
}
