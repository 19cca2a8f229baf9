//! A source's `answer` and `handshake`, which ingest renders while the sender waits.

use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use keylane_model::{Body, Event};

use super::{
    compiled::{Condition, Template},
    scope::Scope,
};
use crate::{
    budget::{self, Budget},
    resolved::{Answer, Handshake},
};

/// A request with a larger body is never a handshake.
pub const HANDSHAKE_BYTES: usize = 8 << 10;
const ANSWER_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub struct CompiledAnswer {
    pub status: StatusCode,
    pub content_type: HeaderValue,
    body: Template,
}

impl CompiledAnswer {
    pub fn compile(answer: &Answer) -> Result<Self, String> {
        let Answer { status, body, content_type } = answer;
        let body = Template::compile(body)?;
        Ok(Self { status: *status, content_type: content_type.clone(), body })
    }

    pub fn body_for(&self, event: &Event) -> Result<String, String> {
        let body = match self.body.literal() {
            Some(text) => return Ok(text.into()),
            None => with_scope(event, |scope| self.body.render(scope))?,
        };
        if body.len() > ANSWER_BYTES {
            return Err(format!("it prints more than {ANSWER_BYTES} bytes"));
        }
        Ok(body)
    }
}

#[derive(Debug)]
pub struct CompiledHandshake {
    when: Condition,
    pub answer: CompiledAnswer,
}

impl CompiledHandshake {
    pub fn compile(Handshake { when, answer }: &Handshake) -> Result<Self, String> {
        Ok(Self { when: Condition::compile(when)?, answer: CompiledAnswer::compile(answer)? })
    }

    /// The body to answer with, if the request is a handshake. One on which `when` fails is not, so
    /// that it is stored.
    pub fn answer_to(&self, request: &Event) -> Option<Result<String, String>> {
        let is_handshake = request.body.size() <= HANDSHAKE_BYTES as u64
            && with_scope(request, |scope| self.when.holds(scope)) == Ok(true);
        let explain = |why| format!("the handshake's `body`: {why}");
        is_handshake.then(|| self.answer.body_for(request).map_err(explain))
    }
}

/// Allows only the work that the body's size accounts for, because other senders share the thread.
fn with_scope<T>(
    event: &Event,
    work: impl FnOnce(&Scope) -> Result<T, String>,
) -> Result<T, String> {
    let body = if let Body::Inline(body) = &event.body { body.clone() } else { Bytes::new() };
    let (result, usage) = budget::within(Budget::Ordinary, || {
        budget::allow_body(body.len());
        work(&Scope::new(event, &body))
    });
    if usage.ran_out { Err("it takes too much work; simplify it".into()) } else { result }
}
