//! Checks names and keys, and cuts or escapes a sender's text for headers, terminals and logs.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::limits::{KEY_BYTES, NAME_BYTES};

/// A name, key or id. It is shared, since every waiting event of a key holds it.
pub type Text = std::sync::Arc<str>;

/// The route of an event that has none.
pub const NO_ROUTE: &str = "_";

const HEADER: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

/// A key or id as the value of a `Keylane-*` header.
pub fn encode_header(text: &str) -> Cow<'_, str> {
    utf8_percent_encode(text, HEADER).into()
}

/// Undoes [`encode_header`]. A value whose escapes are not UTF-8 was never encoded, and stays.
pub fn decode_header(value: &str) -> Cow<'_, str> {
    percent_decode_str(value).decode_utf8().unwrap_or(value.into())
}

/// The text in a header's value that is one quoted string, such as `"a \"b\""`.
pub fn unquote(value: &str) -> Option<String> {
    let mut quoted = value.strip_prefix('"')?.strip_suffix('"')?.chars();
    let mut text = String::with_capacity(value.len());
    while let Some(character) = quoted.next() {
        text.push(match character {
            '"' => return None,
            '\\' => quoted.next()?,
            plain => plain,
        });
    }
    Some(text)
}

/// Whether a terminal would act on this, or reorder the text around it.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line of a terminal or a log: control characters are shown as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, is_unsafe, |character| character.escape_default().to_string())
}

/// The same JSON, with the control characters escaped that JSON lets a string hold raw.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    let raw = |character| character >= ' ' && is_unsafe(character);
    escape(json, raw, |character| format!("\\u{:04x}", u32::from(character)))
}

fn escape(text: &str, picks: fn(char) -> bool, spell: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(picks) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match picks(character) {
            true => escaped.push_str(&spell(character)),
            false => escaped.push(character),
        }
    }
    escaped.into()
}

/// The first `bytes` of `text`, cut between characters.
pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The last `bytes` of `text`, cut between characters.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// Whether `name` may name a pipeline, source, route or group: it becomes one subject token.
pub fn is_name(name: &str) -> bool {
    is_pool(name) && !name.contains('.') && name != NO_ROUTE
}

/// What comes before the `#N` of an element's id.
pub fn message_of_element(id: &str) -> Option<&str> {
    let without_index = id.trim_end_matches(|c: char| c.is_ascii_digit());
    without_index.strip_suffix('#').filter(|_| without_index.len() < id.len())
}

pub fn is_pool(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=NAME_BYTES).contains(&name.len()) && name.bytes().all(allowed)
}

pub fn is_key(text: &str) -> bool {
    (1..=KEY_BYTES).contains(&text.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_survives_a_header() {
        for text in ["web", " a b ", "50%25", "a\r\nb: c", "ключ", "a+b/c.d*>"] {
            let encoded = encode_header(text);
            assert!(encoded.bytes().all(|byte| byte.is_ascii_graphic()));
            assert_eq!(decode_header(&encoded), text);
        }
    }
}
