//! A body as a field in a line of JSON, which is how a worker gets it.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;

use super::{binary, json, limits::UNPACKED_BYTES, media::Media, text, unpack};

const BODY: &[u8] = br#""body":"#;

/// `"body":` and the body's JSON or text, unpacked and in UTF-8. Any other body keeps the sender's
/// bytes, as `"body_base64":` after their `"content_encoding":` if they have one.
pub fn as_json_field(
    content_type: Option<&str>,
    content_encoding: Option<&str>,
    body: &Bytes,
) -> Vec<u8> {
    let media = Media::parse(content_type.unwrap_or_default());
    as_json_or_text(&media, content_encoding, body).unwrap_or_else(|| {
        let mut field = String::with_capacity(body.len() / 3 * 4 + 64);
        if let Some(encoding) = content_encoding {
            field += &format!(r#""content_encoding":{},"#, serde_json::Value::from(encoding));
        }
        field += r#""body_base64":""#;
        STANDARD.encode_string(body, &mut field);
        field.push('"');
        field.into_bytes()
    })
}

/// [`as_json_field`] for what is known to be valid JSON.
pub fn json_as_field(json: &str) -> Vec<u8> {
    let mut field = Vec::with_capacity(BODY.len() + json.len());
    field.extend_from_slice(BODY);
    write_in_line(&mut field, json);
    field
}

fn as_json_or_text(media: &Media, encoding: Option<&str>, body: &Bytes) -> Option<Vec<u8>> {
    if binary::is_labelled(media) && !body.is_empty() {
        return None;
    }
    let charset = media.parameter("charset");
    let encoding = encoding.or_else(|| unpack::sniff(body)).unwrap_or_default();
    let body = unpack::undo(encoding, body, UNPACKED_BYTES).ok()?;
    let text = text::decode(&body, charset).ok()?;
    let is_json = json::parse(&text).is_ok();
    if media.is("application/octet-stream") && charset.is_none() {
        let has_fields = is_json && text.trim_ascii().starts_with(['{', '[']);
        if !has_fields && (is_json || text.as_bytes() != body) {
            return None;
        }
    }
    Some(match is_json {
        true => json_as_field(text.trim_ascii()),
        false => json_as_field(&serde_json::to_string(&text).ok()?),
    })
}

/// Appends valid JSON, without any character that some language takes for the end of a line.
pub fn write_in_line(line: &mut Vec<u8>, json: &str) {
    // These bytes begin every such character, and few others.
    let is_suspect = |byte: &u8| matches!(byte, b'\n' | b'\r' | 0xc2 | 0xe2);
    let mut rest = json;
    while let Some(at) = rest.as_bytes().iter().position(is_suspect) {
        let Some(character) = rest[at..].chars().next() else { break };
        let (before, after) = rest.split_at(at + character.len_utf8());
        let (kept, escape) = match character {
            // Valid JSON has these only between values, and the next three only in strings.
            '\n' | '\r' => (&before[..at], ""),
            '\u{85}' => (&before[..at], r"\u0085"),
            '\u{2028}' => (&before[..at], r"\u2028"),
            '\u{2029}' => (&before[..at], r"\u2029"),
            _ => (before, ""),
        };
        line.extend_from_slice(kept.as_bytes());
        line.extend_from_slice(escape.as_bytes());
        rest = after;
    }
    line.extend_from_slice(rest.as_bytes());
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn field(label: &str, encoding: Option<&str>, body: &[u8]) -> String {
        let field = as_json_field(Some(label), encoding, &Bytes::copy_from_slice(body));
        String::from_utf8(field).unwrap()
    }

    #[test]
    fn json_keeps_its_digits_and_stays_on_one_line() {
        let body = "\u{feff}{\r\n\"a\": 12345678901234567890.10,\n\"b\": \"\u{2028}\u{85}€\"}\n";
        let expected = r#""body":{"a": 12345678901234567890.10,"b": "\u2028\u0085€"}"#;
        assert_eq!(field("", None, body.as_bytes()), expected);
    }

    #[test]
    fn other_text_is_a_string_and_the_rest_keeps_its_bytes() {
        let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
        assert_eq!(field("application/json", None, deep.as_bytes()), format!(r#""body":"{deep}""#));
        for (label, body, expected) in [
            ("", &b""[..], r#""body":"""#),
            ("text/plain", b" a=1\n", r#""body":" a=1\n""#),
            ("application/json", b"{\"a\":", r#""body":"{\"a\":""#),
            ("text/plain; charset=latin1", b"\xe9", r#""body":"é""#),
            ("", b"\xff\x00", r#""body_base64":"/wA=""#),
            ("application/x-protobuf", b" 1", r#""body_base64":"IDE=""#),
            ("application/octet-stream", b" 1", r#""body_base64":"IDE=""#),
            ("application/octet-stream", b"a\0b\0", r#""body_base64":"YQBiAA==""#),
            ("application/octet-stream", b" [1]", r#""body":[1]"#),
        ] {
            assert_eq!(field(label, None, body), expected, "{label}");
        }
    }

    #[test]
    fn a_compressed_body_is_unpacked_or_says_that_it_is_not() {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(b"[1]").unwrap();
        assert_eq!(field("", Some("gzip"), &packed.finish().unwrap()), r#""body":[1]"#);
        assert_eq!(
            field("", Some("lz4"), b"a"),
            r#""content_encoding":"lz4","body_base64":"YQ==""#
        );
    }
}
