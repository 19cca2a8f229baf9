//! JSON that stays text until a template looks inside.
//!
//! An array or object is a range of the document, and is split into its entries on first use. So
//! what no template touches costs no memory, and what is written out again has the sender's digits.

use std::{
    borrow::Cow,
    fmt::{self, Write},
    ops::Range,
    sync::{Arc, OnceLock},
};

use keylane_model::limits::KEY_BYTES;
use minijinja::{
    Error, ErrorKind, Value,
    value::{Enumerator, Object, ObjectRepr, ValueKind},
};
use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    document::Document,
    fields::{Fields, handed_out, unreadable},
    limits::DEPTH,
    number::Digits,
};
use crate::budget::{charge, charge_bytes};

/// The steps for making or writing one value, or one name of an object.
const VALUE_STEPS: u64 = 3;

/// The error continues a sentence that the caller starts, such as "the body …".
pub(crate) fn parse(text: &str) -> Result<Value, String> {
    charge_bytes(text.len(), 16);
    let text = text.trim_ascii();
    serde_json::from_str::<IgnoredAny>(text)
        .map_err(|error| format!("is not valid JSON ({error}); check the sender's quoting"))?;
    let document = Arc::new(Document::new(text)?);
    Ok(value(&document, 0..document.text.len()))
}

/// The text of an array or object that came from JSON.
pub(crate) fn text(value: &Value) -> Option<&str> {
    value.downcast_object_ref::<Container>().map(Container::text)
}

/// `range` is one value of `document`.
fn value(document: &Arc<Document>, range: Range<usize>) -> Value {
    charge(VALUE_STEPS);
    let part = &document.text[range.clone()];
    match part.as_bytes().first() {
        Some(b'{' | b'[') => {
            charge(VALUE_STEPS);
            Value::from_object(Container {
                document: document.clone(),
                range,
                entries: OnceLock::new(),
            })
        }
        Some(b'"') => match string(part) {
            Some(text) => Value::from(&*text),
            None => unreadable("a JSON string holds half of a \\u surrogate pair".into()),
        },
        Some(b't') => Value::from(true),
        Some(b'f') => Value::from(false),
        Some(b'n') | None => Value::from(()),
        Some(_) if part.len() > KEY_BYTES => {
            unreadable(format!("a JSON number has more than {KEY_BYTES} digits"))
        }
        Some(_) => Digits::value(part),
    }
}

fn string(quoted: &str) -> Option<Cow<'_, str>> {
    if quoted.contains('\\') {
        serde_json::from_str::<String>(quoted).ok().map(Cow::Owned)
    } else {
        quoted.strip_prefix('"')?.strip_suffix('"').map(Cow::Borrowed)
    }
}

/// Calls its function with each entry's quoted name and its text. In an array the name is empty.
struct EachEntry<F>(F);

impl<'a, F: FnMut(&'a str, &'a str)> EachEntry<F> {
    fn of(self, text: &'a str) -> bool {
        let mut reader = serde_json::Deserializer::from_str(text);
        reader.deserialize_any(self).and_then(|()| reader.end()).is_ok()
    }
}

impl<'a, F: FnMut(&'a str, &'a str)> Visitor<'a> for EachEntry<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array or object")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut entries: A) -> Result<(), A::Error> {
        while let Some(entry) = entries.next_element::<&RawValue>()? {
            self.0("", entry.get());
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut entries: A) -> Result<(), A::Error> {
        while let Some((name, entry)) = entries.next_entry::<&RawValue, &RawValue>()? {
            self.0(name.get(), entry.get());
        }
        Ok(())
    }
}

pub(super) fn top_fields<const N: usize>(text: &str, names: [&str; N]) -> [Option<String>; N] {
    let mut found = [const { None }; N];
    let valid = EachEntry(|name, entry: &str| {
        let name = string(name);
        if let Some(index) = names.iter().position(|&wanted| Some(wanted) == name.as_deref()) {
            let number = entry.starts_with(|first: char| first == '-' || first.is_ascii_digit());
            found[index] = match number {
                true => Some(entry.to_owned()),
                false if entry.starts_with('"') => string(entry).map(Cow::into_owned),
                false => None,
            };
        }
    })
    .of(text);
    if valid { found } else { [const { None }; N] }
}

struct Container {
    document: Arc<Document>,
    range: Range<usize>,
    entries: OnceLock<Entries>,
}

enum Entries {
    Array(Vec<Value>),
    Object(Arc<Fields>),
}

impl Container {
    fn text(&self) -> &str {
        &self.document.text[self.range.clone()]
    }

    fn is_array(&self) -> bool {
        self.text().starts_with('[')
    }

    fn entries(&self) -> &Entries {
        self.entries.get_or_init(|| {
            let mut parts = self.document.parts(&self.range);
            if self.is_array() {
                return Entries::Array(parts.map(|item| value(&self.document, item)).collect());
            }
            let mut fields = Fields::default();
            while let Some((name, entry)) = parts.next().zip(parts.next()) {
                charge(VALUE_STEPS);
                let name = &self.document.text[name];
                fields.set(&string(name).unwrap_or(name.into()), value(&self.document, entry));
            }
            Entries::Object(fields.into())
        })
    }
}

impl fmt::Debug for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        charge_bytes(self.range.len(), 16);
        f.write_str(self.text())
    }
}

impl Object for Container {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        if self.is_array() { ObjectRepr::Seq } else { ObjectRepr::Map }
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match self.entries() {
            Entries::Array(items) => items.get(key.as_usize()?).map(handed_out),
            Entries::Object(fields) => fields.get_value(key),
        }
    }

    fn get_value_by_str(self: &Arc<Self>, key: &str) -> Option<Value> {
        match self.entries() {
            Entries::Array(_) => None,
            Entries::Object(fields) => fields.get(key),
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        match self.entries() {
            Entries::Array(items) => Enumerator::Seq(items.len()),
            Entries::Object(fields) => fields.enumerate(),
        }
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Appends any value as JSON on one line. Fails once `out` is longer than `limit`.
pub(crate) fn write(value: &Value, out: &mut String, limit: usize) -> Result<(), Error> {
    write_within(value, out, limit, DEPTH)
}

fn write_within(value: &Value, out: &mut String, limit: usize, depth: usize) -> Result<(), Error> {
    let refuse = |why: String| Err(Error::new(ErrorKind::InvalidOperation, why));
    charge(VALUE_STEPS);
    if let Some(written) = text(value).or(Digits::of(value)) {
        charge_bytes(written.len(), 64);
        out.push_str(written);
    } else {
        match value.kind() {
            // Asking for an attribute provokes minijinja's own error, which names the field.
            ValueKind::Undefined => return value.get_attr("").map(drop),
            ValueKind::Invalid => {
                let alone = Value::from(vec![value.clone()]);
                return alone.try_iter()?.checked().try_for_each(|read| read.map(drop));
            }
            ValueKind::None => out.push_str("null"),
            ValueKind::Bool => out.push_str(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number if f64::try_from(value.clone()).is_ok_and(|f| !f.is_finite()) => {
                return refuse(format!("JSON cannot hold the number {value}"));
            }
            ValueKind::Number => write!(out, "{value}")?,
            ValueKind::Map | ValueKind::Seq | ValueKind::Iterable if depth == 0 => {
                return refuse(format!("a value is nested deeper than {DEPTH} levels"));
            }
            kind @ (ValueKind::Map | ValueKind::Seq | ValueKind::Iterable) => {
                let is_map = kind == ValueKind::Map;
                out.push(if is_map { '{' } else { '[' });
                for (index, mut entry) in value.try_iter()?.enumerate() {
                    if index > 0 {
                        out.push(',');
                    }
                    if is_map {
                        write_string(&entry, out);
                        out.push(':');
                        entry = value.get_item(&entry)?;
                    }
                    write_within(&entry, out, limit, depth - 1)?;
                }
                out.push(if is_map { '}' } else { ']' });
            }
            _ => write_string(value, out),
        }
    }
    if out.len() > limit {
        return refuse(format!("the JSON is longer than {limit} bytes"));
    }
    Ok(())
}

fn write_string(value: &Value, out: &mut String) {
    let text = value.to_string();
    charge_bytes(text.len(), 16);
    out.push_str(&serde_json::Value::from(text).to_string());
}
