//! OTLP's trace request, in protobuf. The numbers are those of the fields in `trace.proto`.
//!
//! Only these few messages are written and none is read, so a code generator is not worth its cost.

use keylane_model::Time;

const VARINT: u8 = 0;
const FIXED_64: u8 = 1;
const WITH_LENGTH: u8 = 2;
const STATUS_ERROR: u64 = 2;

#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Text(&'a str),
    Number(u64),
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Internal = 1,
    Consumer = 5,
}

pub(super) struct Span<'a> {
    pub trace: u128,
    pub id: u64,
    pub parent: Option<u64>,
    pub state: &'a str,
    pub name: String,
    pub kind: Kind,
    pub start: Time,
    pub end: Time,
    pub attributes: Vec<(&'a str, Value<'a>)>,
    pub error: Option<&'a str>,
}

impl Span<'_> {
    /// As one of the `spans` that [`request`] takes.
    pub fn encode(&self) -> Vec<u8> {
        let mut span = Message::default().bytes(1, self.trace.to_be_bytes());
        span = span.bytes(2, self.id.to_be_bytes()).bytes(3, self.state);
        if let Some(parent) = self.parent {
            span = span.bytes(4, parent.to_be_bytes());
        }
        span = span.bytes(5, &self.name).number(6, self.kind as u64);
        // The two times may be from the clocks of two hosts.
        span = span.time(7, self.start.min(self.end)).time(8, self.end);
        span = self.attributes.iter().fold(span, |span, &(name, it)| span.attribute(9, name, it));
        if let Some(error) = self.error {
            span = span.bytes(15, Message::default().bytes(2, error).number(3, STATUS_ERROR).0);
        }
        Message::default().bytes(2, span.0).0
    }
}

/// An `ExportTraceServiceRequest`, for any number of encoded spans one after another.
pub(super) fn request<'a>(
    resource: impl Iterator<Item = (&'a String, &'a String)>,
    spans: &[u8],
) -> Vec<u8> {
    let new = Message::default;
    let resource = resource.fold(new(), |all, (name, it)| all.attribute(1, name, Value::Text(it)));
    let scope = new().bytes(1, "keylane").bytes(2, env!("CARGO_PKG_VERSION"));
    let mut scope_spans = new().bytes(1, scope.0).0;
    scope_spans.extend_from_slice(spans);
    new().bytes(1, new().bytes(1, resource.0).bytes(2, scope_spans).0).0
}

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, mut number: u64) -> Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    fn tag(self, field: u8, kind: u8) -> Self {
        self.varint(u64::from(field) << 3 | u64::from(kind))
    }

    fn number(self, field: u8, number: u64) -> Self {
        self.tag(field, VARINT).varint(number)
    }

    fn time(self, field: u8, time: Time) -> Self {
        let mut message = self.tag(field, FIXED_64);
        message.0.extend(time.0.saturating_mul(1000).to_le_bytes());
        message
    }

    fn bytes(self, field: u8, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self.tag(field, WITH_LENGTH).varint(bytes.as_ref().len() as u64);
        message.0.extend_from_slice(bytes.as_ref());
        message
    }

    fn attribute(self, field: u8, name: &str, value: Value) -> Self {
        let value = match value {
            Value::Text(text) => Self::default().bytes(1, text),
            Value::Number(number) => Self::default().number(3, number),
        };
        self.bytes(field, Self::default().bytes(1, name).bytes(2, value.0).0)
    }
}
