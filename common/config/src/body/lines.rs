//! A body that holds one JSON value on each line.

use bytes::Bytes;
use keylane_model::limits::SPLIT_ELEMENTS;
use minijinja::Value;

use super::{json, limits::UNPACKED_BYTES, media::Media, text, unpack};
use crate::budget::charge;

const SUBTYPES: [&str; 3] = ["ndjson", "jsonl", "jsonlines"];

/// The value of each line that is not blank, or `None` if the body is of another type. It stops at
/// one more than a `split` may have.
pub(crate) fn read(
    content_type: Option<&str>,
    content_encoding: Option<&str>,
    body: &Bytes,
) -> Option<Result<Value, String>> {
    let media = Media::parse(content_type?);
    let format = media.kind_and_subtype()?.1.rsplit(['-', '+']).next()?;
    let is_lines = SUBTYPES.iter().any(|own| format.eq_ignore_ascii_case(own));
    is_lines.then(|| values(&media, content_encoding, body))
}

fn values(media: &Media, encoding: Option<&str>, body: &Bytes) -> Result<Value, String> {
    let encoding = encoding.or_else(|| unpack::sniff(body)).unwrap_or_default();
    let body = unpack::undo(encoding, body, UNPACKED_BYTES).map_err(|error| error.to_string())?;
    let text =
        text::decode(&body, media.parameter("charset")).map_err(|why| format!("the body {why}"))?;
    let lines = text.lines().zip(1..).inspect(|_| charge(1));
    let lines = lines.filter(|(line, _)| !line.trim_ascii().is_empty()).take(SPLIT_ELEMENTS + 1);
    let parse = |(line, number)| {
        json::parse(line).map_err(|why| format!("line {number} of the body {why}"))
    };
    let values = lines.map(parse).collect::<Result<Vec<_>, _>>();
    // One array over several lines is only labelled wrongly.
    values.map(Value::from).or_else(|why| json::parse(&text).map_err(|_| why))
}
