//! Decodes a body for templates: its compression, its charset, and JSON, forms or multipart.
//!
//! The Content-Type is only a hint, because `curl -d` labels JSON as a form and NATS messages often
//! have none. Where a wrong guess would change a character, decoding fails and gives the cause. It
//! fails for a body that is labelled as binary too.

mod binary;
mod document;
mod field;
mod fields;
mod form;
mod json;
mod limits;
mod lines;
mod media;
mod multipart;
mod number;
mod text;
mod unpack;

use bytes::Bytes;
use media::Media;
use minijinja::Value;

pub use self::{
    field::{as_json_field, json_as_field, write_in_line},
    limits::{DEPTH, ENTRIES, UNPACKED_BYTES},
    unpack::{UnpackError, unpack},
};
pub(crate) use self::{
    fields::{Fields, handed_out},
    json::{parse as parse_json, text as json_text, write as write_json},
    lines::read as read_lines,
    number::{Decimal, Digits, is_number},
};

/// What templates see as `body`.
#[derive(Clone, Debug)]
pub(crate) struct Decoded {
    pub value: Value,
    /// The parse error, if the body was meant as JSON but is not valid. `value` is then its text.
    pub broken: Option<String>,
}

impl From<Value> for Decoded {
    fn from(value: Value) -> Self {
        Self { value, broken: None }
    }
}

pub(crate) fn read(
    content_type: Option<&str>,
    content_encoding: Option<&str>,
    body: &Bytes,
) -> Result<Decoded, String> {
    let content_type = content_type.unwrap_or_default();
    let media = Media::parse(content_type);
    if binary::is_labelled(&media) && !body.is_empty() {
        return Err(binary::refusal(content_type));
    }
    let encoding = content_encoding.or_else(|| unpack::sniff(body)).unwrap_or_default();
    let body = unpack::undo(encoding, body, UNPACKED_BYTES).map_err(|error| error.to_string())?;
    let decoded = read_unpacked(&media, &body)?;
    let only_bytes = media.is("application/octet-stream") && media.parameter("charset").is_none();
    if only_bytes && !binary::is_faithful(&decoded.value, &body) {
        return Err(binary::refusal(content_type));
    }
    Ok(decoded)
}

/// Whether decoding would unpack the body, so that its size says little about the cost.
pub fn is_packed(content_encoding: Option<&str>, body: &[u8]) -> bool {
    content_encoding.or_else(|| unpack::sniff(body)).is_some()
}

fn read_unpacked(media: &Media, body: &Bytes) -> Result<Decoded, String> {
    if media.is("multipart/form-data") && body.trim_ascii_start().starts_with(b"--") {
        return multipart::read(media, body).map(Decoded::from);
    }
    let charset = media.parameter("charset");
    let text = text::decode(body, charset).map_err(|why| format!("the body {why}"))?;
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
    Ok(Decoded { value: Value::from(&*text), broken })
}

/// The named top-level fields of a JSON object, where they are strings or numbers.
///
/// `body` is already unpacked. If it is not a JSON object, every field is `None`.
pub fn json_fields<const N: usize>(body: &[u8], names: [&str; N]) -> [Option<String>; N] {
    let text = text::decode(body, None).unwrap_or_default();
    json::top_fields(&text, names)
}

#[cfg(test)]
mod tests;
