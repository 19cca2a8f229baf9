//! The `publish` action, which sends one NATS message.

use std::time::Duration;

use async_nats::{HeaderMap, HeaderName, HeaderValue};
use bytes::Bytes;
use keylane_config::{PassedHeaders, PublishMode, template::action::Value};
use keylane_model::{
    ActionResult, header,
    limits::{HEADER_BYTES, OUTPUT_BYTES},
    subjects::Asset,
    wire::Verdict,
};
use keylane_service::{
    broker::{Broker, BrokerError, header_block_bytes},
    clock::wall_clock,
};
use tokio::sync::OnceCell;

use super::{
    catalog::Catalog, context::ActionContext, end::AttemptEnd, http::fails_for_good, retry_after,
    secrets::Secrets, stop::StopConditions,
};

/// JetStream's refusals of the message itself: too large for the stream, headers too large.
const REFUSED_FOR_GOOD: [u32; 2] = [10054, 10097];

pub(super) struct Publication<'a> {
    pub subject: String,
    pub passed: &'a PassedHeaders,
    pub headers: Vec<(String, Value)>,
    pub body: Option<String>,
    pub mode: PublishMode,
}

/// Has a connection of its own, so that no message or reply can break the one for tasks.
pub(super) struct Publisher {
    template: Broker,
    own: OnceCell<Broker>,
}

impl Publisher {
    pub fn new(broker: &Broker) -> Self {
        Self { template: broker.clone(), own: OnceCell::new() }
    }

    pub async fn send(
        &self,
        message: Publication<'_>,
        catalog: &Catalog,
        mut context: ActionContext<'_>,
        stops: &StopConditions<'_>,
        secrets: &mut Secrets,
    ) -> Result<AttemptEnd, AttemptEnd> {
        let Publication { subject, passed, headers: own, body, mode } = message;
        // The config's check sees only plain subjects, and a sender's value may have made this one.
        let subjects = self.template.subjects();
        let source = subjects.parse_direct(&subject).map(|(source, _)| source);
        let is_for_users = source.is_some() || subject.starts_with("_INBOX.");
        if !is_for_users && subjects.is_own(&subject) {
            let why = format!("`subject`: {subject} is for Keylane's own use");
            return Err(AttemptEnd::new(Verdict::Invalid, why));
        }
        context.replace_body(body);
        let mut named: Vec<_> =
            context.headers().map(|(name, value)| (name.to_owned(), value)).collect();
        let is_new = |name: &str| named.iter().all(|(own, _)| !own.eq_ignore_ascii_case(name));
        let passed =
            Vec::from_iter(context.passed(passed).filter(|(name, _)| is_new(name)).cloned());
        named.extend(passed);
        if source.is_some_and(|source| {
            context.batch_ids.is_some()
                || context.task.id_scope.is_some()
                || catalog.has_passed(&context.task.cause, source)
        }) {
            // The source may have seen this id: on an earlier pass of a loop, on a batch with other
            // members, or on another key. It would then drop the event as a duplicate. Without the
            // header, the idempotency key becomes its id.
            named.retain(|(name, _)| !name.eq_ignore_ascii_case(header::ID));
        }
        if mode == PublishMode::JetStream {
            // This lets the stream drop the second copy that a retry would add.
            named.push(("Nats-Msg-Id".into(), context.idempotency_key()));
        }
        for (name, value) in own {
            named.retain(|(other, _)| !other.eq_ignore_ascii_case(&name));
            named.push((name, secrets.resolve(value)?));
        }
        let broker = stops.before_start(self.connected()).await?;
        let (task, body) = (context.task, context.payload.bytes);
        let headers = checked_headers(named, body.len(), broker.client().max_payload())?;
        let keep = secrets.to_keep(OUTPUT_BYTES);
        let mut disconnects = broker.disconnects();
        let exchange = async {
            let sent = tokio::select! {
                biased;
                _ = disconnects.changed() => {
                    Err(BrokerError::Unreachable("the connection to the broker dropped".into()))
                }
                sent = deliver(broker, mode, &subject, headers, body) => sent,
            };
            let ended = sent.unwrap_or_else(|error| {
                let ended = explain(&error, mode, &subject);
                if was_refused(&error, &subject) { ended } else { ended.in_doubt(task) }
            });
            let output = ended.output.slice(ended.output.len().saturating_sub(keep)..);
            ended.with_output(output)
        };
        Ok(stops.enforce(exchange).await)
    }

    /// Waits for the connection, because a disconnected client would queue the message and send it
    /// after its attempt had ended.
    async fn connected(&self) -> Result<&Broker, AttemptEnd> {
        let own = self.own.get_or_try_init(|| self.template.fork("executor's publishes")).await;
        let own = own.map_err(|error| AttemptEnd::failed(error.to_string()))?;
        while !own.is_connected() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(own)
    }
}

/// Builds the headers, and refuses a message that is too large, on which the server would close the
/// connection.
fn checked_headers(
    named: Vec<(String, String)>,
    body: usize,
    max_payload: usize,
) -> Result<HeaderMap, AttemptEnd> {
    let mut headers = HeaderMap::new();
    let bytes = header_block_bytes(&named);
    for (name, value) in named {
        match (name.parse::<HeaderName>(), value.parse::<HeaderValue>()) {
            (Ok(name), Ok(value)) => headers.append(name, value),
            _ => {
                return Err(AttemptEnd::for_good(format!(
                    "the header {name} does not fit on one line"
                )));
            }
        }
    }
    if bytes >= HEADER_BYTES {
        return Err(AttemptEnd::for_good(format!(
            "the headers take {bytes} bytes, and NATS allows {HEADER_BYTES}; \
             put large values in the body"
        )));
    }
    if bytes + body > max_payload {
        return Err(AttemptEnd::for_good(format!(
            "the message takes {} bytes, and the broker's max_payload is {max_payload}; \
             raise that, or publish a smaller `body`",
            bytes + body
        )));
    }
    Ok(headers)
}

async fn deliver(
    broker: &Broker,
    mode: PublishMode,
    subject: &str,
    headers: HeaderMap,
    body: Bytes,
) -> Result<AttemptEnd, BrokerError> {
    match mode {
        PublishMode::JetStream => {
            broker.store_with_headers(subject, Some(headers), body).await?;
            Ok(AttemptEnd::done())
        }
        PublishMode::Core => {
            let sent = async {
                let published =
                    broker.client().publish_with_headers(subject.to_owned(), headers, body);
                published.await.map_err(|error| BrokerError::Unreachable(error.to_string()))?;
                // The client's flush stops at the socket. The answer to any later request shows
                // that the server has taken the message.
                match broker.stream_info(&broker.subjects().stream(Asset::Work)).await {
                    Ok(_) | Err(BrokerError::Api { .. } | BrokerError::NoResponders(_)) => Ok(()),
                    Err(error) => Err(error),
                }
            };
            broker.unless_denied(subject, sent).await.map(|()| AttemptEnd::done())
        }
        PublishMode::Request => {
            // The route's `timeout` is the limit.
            let patient = broker.with_timeout(Duration::MAX);
            let reply = patient.request(subject, Some(headers), body).await?;
            let ended = reply.headers.as_ref().map_or_else(AttemptEnd::done, end_from_reply);
            let result = ActionResult::new(reply.payload.clone())
                .with_labels(|name| first_value(reply.headers.as_ref()?, name));
            Ok(ended.with_output(reply.payload).with_result(Some(result)))
        }
    }
}

fn first_value<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut named = headers.iter().filter(|(own, _)| name.eq_ignore_ascii_case(own.as_ref()));
    Some(named.next()?.1.first()?.as_str())
}

/// A service's error code counts as an HTTP status would, and so does its `Retry-After`.
fn end_from_reply(headers: &HeaderMap) -> AttemptEnd {
    let header = |name: &str| first_value(headers, name);
    let (code, text) = match (header("Nats-Service-Error-Code"), header("Nats-Service-Error")) {
        (None, None) => return AttemptEnd::done(),
        (code, text) => (code.unwrap_or_default(), text.unwrap_or_default()),
    };
    let error = format!("the service answered with an error: {code} {text}");
    if code.parse().is_ok_and(fails_for_good) {
        return AttemptEnd::for_good(error);
    }
    let retry_after = retry_after::read(header, wall_clock());
    AttemptEnd::new(Verdict::Failed { retry_after }, error)
}

/// Whether it is certain that the message was turned away.
fn was_refused(error: &BrokerError, subject: &str) -> bool {
    match error {
        BrokerError::NoResponders(_) | BrokerError::Api { .. } => true,
        // What was denied may also be the reply, or the request that confirms a core publish.
        BrokerError::Denied(what) => {
            what.to_lowercase().contains(&format!("publish to \"{subject}\"").to_lowercase())
        }
        BrokerError::Unreachable(_) | BrokerError::TimedOut(_) | BrokerError::Unusable(_) => false,
    }
}

fn explain(error: &BrokerError, mode: PublishMode, subject: &str) -> AttemptEnd {
    let step = "add one, or set `mode` to \"core\" or \"request\"";
    match (error, mode) {
        (BrokerError::NoResponders(_), PublishMode::JetStream) => {
            AttemptEnd::failed(format!("no stream takes {subject}; {step}"))
        }
        (BrokerError::TimedOut(_), PublishMode::JetStream) => {
            AttemptEnd::failed(format!("{error}; if no stream takes {subject}, {step}"))
        }
        (BrokerError::NoResponders(_), _) => {
            AttemptEnd::failed(format!("no responders on {subject}"))
        }
        (BrokerError::Api { code, .. }, _) if REFUSED_FOR_GOOD.contains(code) => {
            AttemptEnd::for_good(format!("cannot publish to {subject}: {error}"))
        }
        _ => AttemptEnd::failed(format!("cannot publish to {subject}: {error}")),
    }
}
