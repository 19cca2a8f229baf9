//! A body as a person would read it, whatever the sender's tooling did to it.
//!
//! Labels are hints: `curl -d` calls JSON a form, and NATS messages have no label at all. Nothing
//! here guesses where a wrong guess would change a character; it gives the cause instead.

mod fields;
mod form;
mod json;
mod media;
mod multipart;
mod number;
mod text;
mod unpack;

use bytes::Bytes;
use media::Media;
use minijinja::{Error, ErrorKind, Value};

pub(crate) use self::{
    fields::Fields,
    json::{parse as parse_json, write as write_json},
    number::{Decimal, Digits},
};
pub use self::{
    text::file_text,
    unpack::{UnpackError, unpack},
};

/// Arrays and objects within each other.
pub const DEPTH: usize = 128;
/// Entries of one array, object or form.
pub const ENTRIES: usize = 1_000_000;
/// A compressed body that templates read, once unpacked.
pub const UNPACKED_BYTES: usize = 64 << 20;

/// What templates see as `body`.
#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub value: Value,
    /// Set if `value` is text that was meant as JSON: why it has no fields.
    pub broken: Option<String>,
}

impl From<Value> for Reading {
    fn from(value: Value) -> Self {
        Self { value, broken: None }
    }
}

pub(crate) fn read(
    content_type: Option<&str>,
    content_encoding: Option<&str>,
    body: &Bytes,
) -> Result<Reading, String> {
    let encoding = content_encoding.or_else(|| unpack::sniff(body)).unwrap_or_default();
    let body = unpack(encoding, body, UNPACKED_BYTES).map_err(|error| error.to_string())?;
    let media = Media::parse(content_type.unwrap_or_default());
    if media.is("multipart/form-data") && body.trim_ascii_start().starts_with(b"--") {
        return multipart::read(&media, &body).map(Reading::from);
    }
    let charset = media.parameter("charset");
    let text = text::decode(&body, charset).map_err(|why| format!("the body {why}"))?;
    let trimmed = text.trim_ascii();
    if trimmed.is_empty() {
        return Ok(Value::from("").into());
    }
    let not_json = match json::parse(trimmed) {
        Ok(value) => return Ok(value.into()),
        Err(why) => why,
    };
    let unlabelled = media.is("") || media.is("application/octet-stream");
    let labelled_form = media.is("application/x-www-form-urlencoded");
    if (labelled_form || unlabelled || media.is_json())
        && let Some(value) = form::read(trimmed, charset, labelled_form)?
    {
        return Ok(value.into());
    }
    // Windows' cmd.exe passes single quotes on as part of the body.
    let meant_json = media.is_json() || trimmed.trim_start_matches('\'').starts_with(['{', '[']);
    let broken = meant_json.then(|| format!("the body {not_json}"));
    Ok(Reading { value: Value::from(&*text), broken })
}

/// The named top-level fields of a JSON object, where they are strings or numbers.
///
/// `body` is already unpacked. Whatever is no JSON object has no fields.
pub fn json_fields<const N: usize>(body: &[u8], names: [&str; N]) -> [Option<String>; N] {
    let text = text::decode(body, None).unwrap_or_default();
    json::top_fields(&text, names)
}

/// A value that fails only the template that reads it.
fn unreadable(why: String) -> Value {
    Value::from(Error::new(ErrorKind::InvalidOperation, why))
}

#[cfg(test)]
mod tests;
