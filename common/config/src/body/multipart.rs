//! The fields of `multipart/form-data`. A file is a field like any other.

use memchr::memmem;
use minijinja::Value;

use super::{form, media::Media, text};
use crate::budget::{charge, charge_bytes};

pub(super) fn read(media: &Media, body: &[u8]) -> Result<Value, String> {
    let damaged = |why: &str| format!("the multipart body {why}; check the sender");
    charge_bytes(body.len(), 32);
    let body = body.trim_ascii_start();
    // A sender that sets Content-Type by hand loses the boundary, but the first line shows it.
    let boundary = match media.parameter("boundary") {
        Some(boundary) => boundary.as_bytes(),
        None => line(body).0.get(2..).unwrap_or_default(),
    };
    let delimiter = [b"\n--", boundary].concat();
    let finder = memmem::Finder::new(&delimiter);
    let mut rest = (body.strip_prefix(&delimiter[1..]))
        .ok_or_else(|| damaged("does not start with its boundary"))?;
    let mut fields = Vec::new();
    while !rest.starts_with(b"--") {
        let ends_line = |&at: &usize| {
            matches!(rest[at + delimiter.len()..], [b'\r' | b'\n' | b' ', ..] | [b'-', b'-', ..])
        };
        let end = finder.find_iter(rest).find(ends_line).ok_or_else(|| damaged("is cut short"))?;
        let part = &rest[..end];
        let part = line(part.strip_suffix(b"\r").unwrap_or(part)).1;
        fields.push(field(part).ok_or_else(|| damaged("has a part without a readable name"))?);
        form::check_count(&fields)?;
        rest = &rest[end + delimiter.len()..];
    }
    Ok(form::gather(fields))
}

fn field(mut part: &[u8]) -> Option<(String, Value)> {
    let (mut name, mut charset) = (None, None);
    loop {
        let header;
        (header, part) = line(part);
        if header.is_empty() {
            break;
        }
        charge(1 + header.len() as u64 / 16);
        // Only a file's name is likely to be in some other charset, and that is not used.
        let header = String::from_utf8_lossy(header);
        let (kind, value) = header.split_once(':')?;
        let parameter = |wanted| Media::parse(value).parameter(wanted).map(String::from);
        if kind.eq_ignore_ascii_case("content-disposition") {
            name = parameter("name").filter(|name| !name.contains(char::REPLACEMENT_CHARACTER));
        } else if kind.eq_ignore_ascii_case("content-type") {
            charset = parameter("charset");
        }
    }
    let name = name?;
    let value = form::field(&name, text::decode(part, charset.as_deref()).as_deref());
    Some((name, value))
}

/// The first line without its end, and what follows it.
fn line(bytes: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memchr(b'\n', bytes) {
        Some(end) => (bytes[..end].trim_ascii_end(), &bytes[end + 1..]),
        None => (bytes.trim_ascii_end(), &[]),
    }
}
