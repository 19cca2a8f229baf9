//! The values that a template can name.

use std::sync::{Arc, OnceLock};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use keylane_model::{Event, Member, Text, follow_up, header};
use minijinja::{
    Value,
    value::{Enumerator, Object, ValueKind},
};

use super::runtime::{json, refuse};
use crate::{
    body,
    body::{Decoded, Fields, handed_out},
    budget,
};

/// The names that an event gives its templates.
pub const EVENT_NAMES: [&str; 10] =
    ["body", "headers", "query", "subject", "source", "key", "id", "item", "tenant", OUTCOME];
/// Known to a follow-up's templates.
pub(crate) const OUTCOME: &str = "outcome";
/// The names whose values may need the event's body.
pub(super) const IN_BODY: [&str; 2] = ["body", OUTCOME];
/// Known to an action's templates.
pub const SLOT: &str = "slot";
/// The names that a group's member gives its templates.
pub const MEMBER_NAMES: [&str; 4] = ["group", "index", "version", "host"];

/// A name that no template can spell. Looking it up fails if the body is JSON that does not parse,
/// so that `when` does not quietly find every field of it missing.
pub(super) const BROKEN_BODY: &str = "broken body";
/// Another such name. It is `body`, or else the bytes of a body that cannot be decoded.
pub(super) const BODY_OR_BYTES: &str = "body or bytes";

/// An event or a group's member, as templates see it.
///
/// The body is decoded on first use, once for a scope and all that are derived from it. Cloning
/// and deriving copy no data.
#[derive(Clone, Debug)]
pub struct Scope(Arc<Names>);

#[derive(Clone, Debug, Default)]
struct Names {
    shared: Arc<Shared>,
    key: Option<Text>,
    id: Option<Text>,
    tenant: Option<Text>,
    slot: Option<u32>,
    item: Option<Arc<Json>>,
    /// A batch's array, which templates see as `body`.
    batch: Option<Arc<Json>>,
}

#[derive(Debug, Default)]
struct Shared {
    event: Option<Event>,
    member: Option<Member>,
    body: Bytes,
    decoded: OnceLock<Result<Decoded, String>>,
    bytes: OnceLock<Value>,
    headers: OnceLock<Value>,
    query: OnceLock<Value>,
    outcome: OnceLock<Option<Arc<Json>>>,
}

#[derive(Debug)]
struct Json {
    bytes: Bytes,
    value: OnceLock<Value>,
}

impl Json {
    fn new(bytes: &Bytes, value: OnceLock<Value>) -> Option<Arc<Self>> {
        Some(Arc::new(Self { bytes: bytes.clone(), value }))
    }

    fn value(&self, name: &str) -> Value {
        let parse = || {
            let parsed = body::parse_json(&String::from_utf8_lossy(&self.bytes));
            parsed.unwrap_or_else(|why| refuse(format!("the {name} {why}")).into())
        };
        handed_out(self.value.get_or_init(parse))
    }
}

impl Scope {
    /// A scope with the sender's own `key` and `id`. `body` may be empty if no template uses it.
    pub fn new(event: &Event, body: &Bytes) -> Self {
        let shared = Shared { event: Some(event.clone()), body: body.clone(), ..Shared::default() };
        Self(Arc::new(Names {
            shared: shared.into(),
            key: event.key.as_deref().filter(|key| !key.is_empty()).map(Text::from),
            id: Some(event.id.as_str().into()),
            ..Names::default()
        }))
    }

    /// The scope of a group's start and stop: `group`, `index`, `version` and `host`.
    pub fn member(member: &Member) -> Self {
        let shared = Shared { member: Some(member.clone()), ..Shared::default() };
        Self(Arc::new(Names { shared: shared.into(), ..Names::default() }))
    }

    /// This scope with the route's final key and id.
    pub fn with_key_and_id(&self, key: &Text, id: &Text) -> Self {
        Self(Arc::new(Names { key: Some(key.clone()), id: Some(id.clone()), ..self.names() }))
    }

    pub fn with_tenant(&self, tenant: &Text) -> Self {
        Self(Arc::new(Names { tenant: Some(tenant.clone()), ..self.names() }))
    }

    pub fn with_slot(&self, slot: u32) -> Self {
        Self(Arc::new(Names { slot: Some(slot), ..self.names() }))
    }

    /// This scope with one element of a `split` as `item`.
    pub fn with_item(&self, json: &Bytes) -> Self {
        Self(Arc::new(Names { item: Json::new(json, OnceLock::new()), ..self.names() }))
    }

    pub(crate) fn with_parsed_item(&self, json: &Bytes, value: Value) -> Self {
        Self(Arc::new(Names { item: Json::new(json, value.into()), ..self.names() }))
    }

    /// This scope with a batch's JSON array as `body`. Call it on the batch's first event, whose
    /// other names it keeps.
    pub fn with_batch(&self, array: &Bytes) -> Self {
        Self(Arc::new(Names { batch: Json::new(array, OnceLock::new()), ..self.names() }))
    }

    /// The JSON array that an action gets for a batch. It holds each event's `item` if it has one,
    /// and otherwise its body as templates see it.
    /// A body that is not text becomes `{"base64": "..."}`.
    pub fn batch_array<'a>(events: impl IntoIterator<Item = &'a Scope>) -> Bytes {
        let mut array = vec![b'['];
        for (index, event) in events.into_iter().enumerate() {
            if index > 0 {
                array.push(b',');
            }
            event.write_batch_entry(&mut array);
        }
        array.push(b']');
        array.into()
    }

    /// Appends this event's entry in a [batch's array](Self::batch_array).
    pub fn write_batch_entry(&self, array: &mut Vec<u8>) {
        let Names { item, shared, .. } = &*self.0;
        if let Some(item) = item {
            return array.extend_from_slice(&item.bytes);
        }
        let read = budget::contain(|| {
            json(&shared.decoded().as_ref()?.value).map_err(|error| error.to_string())
        })
        .ok();
        let opaque = || format!(r#"{{"base64":"{}"}}"#, STANDARD.encode(&shared.body));
        array.extend_from_slice(read.unwrap_or_else(opaque).as_bytes());
    }

    pub(super) fn root(&self) -> Value {
        Value::from_dyn_object(self.0.clone())
    }

    /// The parse error, if the body was meant as JSON but is not valid.
    pub(crate) fn broken_body(&self) -> Option<&str> {
        self.0.decoded()?.broken.as_deref()
    }

    /// The list of the body's lines, if it is labelled as lines of JSON.
    pub(crate) fn body_lines(&self) -> Option<Result<Value, String>> {
        let Shared { event, body, .. } = &*self.0.shared;
        let header = |name| event.as_ref()?.header(name);
        body::read_lines(header(header::CONTENT_TYPE), header(header::CONTENT_ENCODING), body)
    }

    /// Describes the body for an error, if it is of a kind that has no named fields.
    pub(super) fn body_shape(&self) -> Option<&'static str> {
        let body = &self.0.decoded()?.value;
        match body.kind() {
            ValueKind::String if body.as_str() == Some("") => Some("empty"),
            ValueKind::String => Some("plain text"),
            ValueKind::None => Some("null"),
            ValueKind::Seq => Some("an array"),
            _ => None,
        }
    }

    fn names(&self) -> Names {
        Names::clone(&self.0)
    }
}

impl Names {
    fn decoded(&self) -> Option<&Decoded> {
        let own_body = self.batch.is_none() && self.shared.event.is_some();
        own_body.then(|| self.shared.decoded().as_ref().ok())?
    }
}

impl Shared {
    fn decoded(&self) -> &Result<Decoded, String> {
        self.decoded.get_or_init(|| {
            let header = |name| self.event.as_ref().and_then(|event| event.header(name));
            body::read(header(header::CONTENT_TYPE), header("content-encoding"), &self.body)
        })
    }
}

impl Object for Names {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        self.get_value_by_str(name.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        let shared = &*self.shared;
        let (event, member) = (shared.event.as_ref(), shared.member.as_ref());
        Some(match name {
            "key" => self.key.clone()?.into(),
            "id" => self.id.clone()?.into(),
            "tenant" => self.tenant.clone()?.into(),
            SLOT => self.slot?.into(),
            OUTCOME => {
                let read =
                    || Json::new(&follow_up::outcome_json(event?, &shared.body)?, OnceLock::new());
                shared.outcome.get_or_init(read).as_ref()?.value(OUTCOME)
            }
            "item" => self.item.as_ref()?.value("element"),
            "body" => match (&self.batch, event) {
                (Some(batch), _) => batch.value("batch"),
                (None, None) => return None,
                (None, Some(_)) => match shared.decoded() {
                    Ok(decoded) => handed_out(&decoded.value),
                    Err(why) => refuse(why).into(),
                },
            },
            BODY_OR_BYTES if self.batch.is_none() && shared.decoded().is_err() => {
                shared.bytes.get_or_init(|| Value::from_bytes(shared.body.to_vec())).clone()
            }
            BODY_OR_BYTES => return self.get_value_by_str("body"),
            BROKEN_BODY => refuse(self.decoded()?.broken.as_deref()?).into(),
            "headers" => {
                let event = event?;
                shared.headers.get_or_init(|| Value::from_object(Headers::of(event))).clone()
            }
            "query" => {
                let pairs = event?.query.iter().map(|(name, value)| (name.clone(), value.into()));
                shared.query.get_or_init(|| Value::from_object(Fields::gather(pairs))).clone()
            }
            "subject" => event?.subject.as_deref()?.into(),
            "source" => event?.source.as_str().into(),
            "group" => member?.group.clone().into(),
            "index" => member?.index.into(),
            "version" => member?.version.clone().into(),
            "host" => member?.host.clone()?.into(),
            _ => return None,
        })
    }
}

/// The first value of each header, under its name in any case.
#[derive(Debug)]
struct Headers(Arc<Fields>);

impl Headers {
    fn of(event: &Event) -> Self {
        let mut fields = Fields::default();
        for (name, value) in event.sent_headers() {
            if fields.get(name).is_none() {
                fields.set(name, Value::from(&*header::decoded(name, value)));
            }
        }
        Self(fields.into())
    }
}

impl Object for Headers {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        self.0.get(&name.as_str()?.to_ascii_lowercase())
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        self.0.enumerate()
    }
}
