//! Bytes to text, without ever replacing a character.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use keylane_model::text::head;

use crate::budget::charge_bytes;

/// Decodes by the byte order mark if there is one, and otherwise by `charset`. The error continues
/// a sentence that the caller starts, such as "the body …".
pub(super) fn decode<'a>(bytes: &'a [u8], charset: Option<&str>) -> Result<Cow<'a, str>, String> {
    // Without a mark, zeros around a first character of ASCII tell wide text from binary data.
    let is_plain = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    match bytes {
        [0xff, 0xfe, 0, 0, rest @ ..] => return utf32(rest, u32::from_le_bytes),
        [0, 0, 0xfe, 0xff, rest @ ..] => return utf32(rest, u32::from_be_bytes),
        [first, 0, 0, 0, ..] if is_plain(first) => return utf32(bytes, u32::from_le_bytes),
        [0, 0, 0, first, ..] if is_plain(first) => return utf32(bytes, u32::from_be_bytes),
        _ => {}
    }
    let (encoding, mark) = match (Encoding::for_bom(bytes), bytes) {
        (Some(marked), _) => marked,
        (None, [first, 0, _, 0, ..]) if is_plain(first) => (UTF_16LE, 0),
        (None, [0, first, 0, _, ..]) if is_plain(first) => (UTF_16BE, 0),
        (None, _) => return labelled(bytes, charset),
    };
    strictly(encoding, &bytes[mark..])
}

/// Decodes by `charset` alone, or as UTF-8.
pub(super) fn labelled<'a>(bytes: &'a [u8], charset: Option<&str>) -> Result<Cow<'a, str>, String> {
    let Some(label) = charset else {
        return strictly(UTF_8, bytes);
    };
    match Encoding::for_label_no_replacement(label.as_bytes()) {
        // Libraries often label UTF-8 as ISO-8859-1 or US-ASCII. UTF-8 is tried first, since real
        // Latin text beyond ASCII is hardly ever valid UTF-8.
        Some(encoding) if encoding == WINDOWS_1252 => {
            strictly(UTF_8, bytes).or_else(|_| strictly(encoding, bytes))
        }
        Some(encoding) => strictly(encoding, bytes),
        None if bytes.is_ascii() => strictly(UTF_8, bytes),
        None => Err(format!("has the unknown charset {:?}; send UTF-8", head(label, 40))),
    }
}

fn strictly<'a>(encoding: &'static Encoding, bytes: &'a [u8]) -> Result<Cow<'a, str>, String> {
    charge_bytes(bytes.len(), if encoding == UTF_8 { 256 } else { 16 });
    let text = encoding.decode_without_bom_handling_and_without_replacement(bytes);
    text.ok_or_else(|| not_valid(encoding.name()))
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Result<Cow<'_, str>, String> {
    charge_bytes(bytes.len(), 16);
    let (units, rest) = bytes.as_chunks();
    let text: Option<String> = units.iter().map(|&bytes| char::from_u32(unit(bytes))).collect();
    text.filter(|_| rest.is_empty()).map(Cow::Owned).ok_or_else(|| not_valid("UTF-32"))
}

fn not_valid(encoding: &str) -> String {
    format!("is not valid {encoding} text; send UTF-8, or name its charset in Content-Type")
}
