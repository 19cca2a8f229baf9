//! What an action is told of its task, as variables or as headers.

use bytes::Bytes;
use keylane_config::PassedHeaders;
use keylane_model::{Digest, Event, text, wire::Task};
use keylane_service::telemetry::w3c;

use super::payload::Payload;

/// A variable, and the header that says the same.
type VariableAndHeader = (&'static str, &'static str);

const ID: VariableAndHeader = ("KEYLANE_ID", "Keylane-Id");
const IDEMPOTENCY_KEY: VariableAndHeader = ("KEYLANE_IDEMPOTENCY_KEY", "Idempotency-Key");
const KEY: VariableAndHeader = ("KEYLANE_KEY", "Keylane-Key");
const ROUTE: VariableAndHeader = ("KEYLANE_ROUTE", "Keylane-Route");
const TENANT: VariableAndHeader = ("KEYLANE_TENANT", "Keylane-Tenant");
const SUBJECT: VariableAndHeader = ("KEYLANE_SUBJECT", "Keylane-Subject");
const SEQ: VariableAndHeader = ("KEYLANE_SEQ", "Keylane-Seq");
const ATTEMPT: VariableAndHeader = ("KEYLANE_ATTEMPT", "Keylane-Attempt");
const PREVIOUS: VariableAndHeader = ("KEYLANE_PREVIOUS", "Keylane-Previous");
const FENCE: VariableAndHeader = ("KEYLANE_FENCE", "Keylane-Fence");
const SLOT: VariableAndHeader = ("KEYLANE_SLOT", "Keylane-Slot");
const CAUSE: VariableAndHeader = ("KEYLANE_CAUSE", "Keylane-Cause");
const GROUP: VariableAndHeader = ("KEYLANE_GROUP", "Keylane-Group");
const INDEX: VariableAndHeader = ("KEYLANE_INDEX", "Keylane-Index");
const VERSION: VariableAndHeader = ("KEYLANE_VERSION", "Keylane-Version");
const HOST: VariableAndHeader = ("KEYLANE_HOST", "Keylane-Host");
const TRACEPARENT: VariableAndHeader = ("TRACEPARENT", "traceparent");
const TRACESTATE: VariableAndHeader = ("TRACESTATE", "tracestate");
const BAGGAGE: VariableAndHeader = ("BAGGAGE", "baggage");
const CONTENT_TYPE: VariableAndHeader = ("KEYLANE_CONTENT_TYPE", "Content-Type");
const CONTENT_ENCODING: VariableAndHeader = ("KEYLANE_CONTENT_ENCODING", "Content-Encoding");

/// Every variable that an action may be given.
pub(super) fn variables<'a>() -> impl Iterator<Item = &'a str> {
    let task = [ID, IDEMPOTENCY_KEY, KEY, ROUTE, TENANT, SUBJECT, SEQ, ATTEMPT, FENCE, SLOT, CAUSE];
    let others = [GROUP, INDEX, VERSION, HOST, TRACEPARENT, CONTENT_TYPE, CONTENT_ENCODING];
    task.into_iter()
        .chain([PREVIOUS, TRACESTATE, BAGGAGE])
        .chain(others)
        .map(|(variable, _)| variable)
}

/// The same on every attempt, and different for each pipeline, route, id and scope. For a batch of
/// several events it covers all their ids, since a replay may begin with the same event and hold others.
pub(super) fn idempotency_key(
    pipeline: &str,
    route: &str,
    id: &str,
    batch_ids: Option<Digest>,
    id_scope: Option<u64>,
) -> String {
    let [pipeline, route, id] = [pipeline, route, id].map(str::as_bytes);
    let key = match batch_ids {
        Some(rest) => Digest::of(&[pipeline, route, id, &rest.0.to_le_bytes()]),
        None => Digest::of(&[pipeline, route, id]),
    };
    let scoped = |scope: u64| Digest::of(&[&key.0.to_le_bytes(), &scope.to_le_bytes()]);
    format!("{:032x}", id_scope.map_or(key, scoped).0)
}

pub(super) struct ActionContext<'a> {
    pub pipeline: &'a str,
    pub task: &'a Task,
    /// The task's event, or the first event of its batch.
    pub event: &'a Event,
    /// A hash of the ids of its batch's other events, if there are any.
    pub batch_ids: Option<Digest>,
    pub slot: u32,
    pub payload: Payload,
}

impl ActionContext<'_> {
    pub fn idempotency_key(&self) -> String {
        let Task { route, id, id_scope, .. } = self.task;
        idempotency_key(self.pipeline, route, id, self.batch_ids, *id_scope)
    }

    /// Puts an action's own `body` in place of the event's.
    pub fn replace_body(&mut self, body: Option<String>) {
        if let Some(body) = body {
            let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&body).is_ok();
            let label = if is_json { Payload::JSON } else { "text/plain; charset=utf-8" };
            self.payload = Payload { bytes: Bytes::from(body), label: Some(label) };
        }
    }

    pub fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.of_task().chain(self.relayed()).map(|((variable, _), value)| (variable, value))
    }

    pub fn headers(&self) -> impl Iterator<Item = (&'static str, String)> {
        let encoded =
            self.of_task().map(|(names, value)| (names, text::encode_header(&value).into()));
        encoded.chain(self.relayed()).map(|((_, header), value)| (header, value))
    }

    /// The sender's headers under `pass_headers`. Its trace goes only by way of [`Self::headers`].
    pub fn passed<'a>(
        &'a self,
        passed: &'a PassedHeaders,
    ) -> impl Iterator<Item = &'a (String, String)> {
        passed.of(self.event).filter(|(name, _)| name != TRACEPARENT.1 && name != TRACESTATE.1)
    }

    fn of_task(&self) -> impl Iterator<Item = (VariableAndHeader, String)> {
        let task = self.task;
        let mut values = vec![
            (ID, task.id.to_string()),
            (IDEMPOTENCY_KEY, self.idempotency_key()),
            (KEY, task.key.to_string()),
            (ROUTE, task.route.to_string()),
            (SEQ, task.seq.to_string()),
            (ATTEMPT, task.attempt.to_string()),
            (FENCE, task.fence.to_string()),
            (SLOT, self.slot.to_string()),
            (CAUSE, task.cause.to_string()),
        ];
        values.extend(task.previous.map(|previous| (PREVIOUS, previous.as_str().into())));
        values.extend(task.tenant.as_ref().map(|tenant| (TENANT, tenant.to_string())));
        values.extend(self.event.subject.clone().map(|subject| (SUBJECT, subject)));
        if let Some(member) = &task.member {
            values.push((GROUP, member.group.to_string()));
            values.push((INDEX, member.index.to_string()));
            values.push((VERSION, member.version.to_string()));
            values.extend(member.host.as_ref().map(|host| (HOST, host.to_string())));
        }
        values.into_iter()
    }

    /// The sender's headers that are passed on. A value that is not valid in a header is left out.
    fn relayed(&self) -> impl Iterator<Item = (VariableAndHeader, String)> {
        let as_sent = self.payload.label.is_none();
        let parent = w3c::parent(self.event);
        let with_parent = |name| parent.and_then(|_| w3c::list(self.event, name));
        let encoding = self.event.header("content-encoding").filter(|_| as_sent);
        let values = [
            (TRACEPARENT, parent.map(String::from)),
            (TRACESTATE, with_parent(TRACESTATE.1)),
            (BAGGAGE, with_parent(BAGGAGE.1)),
            (CONTENT_TYPE, self.payload.content_type(self.event).map(String::from)),
            (CONTENT_ENCODING, encoding.map(String::from)),
        ];
        values.into_iter().filter_map(|(names, value)| {
            let value =
                value.filter(|value| !value.is_empty() && !value.contains(char::is_control));
            Some((names, value?))
        })
    }
}
