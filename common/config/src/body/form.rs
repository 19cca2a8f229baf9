//! `name=value&name=value`, and the JSON that senders wrap in it.

use keylane_model::text::head;
use minijinja::Value;
use percent_encoding::percent_decode_str;

use super::{
    fields::{Fields, unreadable},
    json,
    limits::ENTRIES,
    text,
};
use crate::budget::{charge, charge_bytes};

/// The steps for decoding and indexing one field.
const FIELD_STEPS: u64 = 8;

/// Returns `None` if the text is not a form, even if it is labelled as one. For example,
/// `curl -d +2` means the text `+2`.
pub(super) fn read(
    form: &str,
    charset: Option<&str>,
    labelled: bool,
) -> Result<Option<Value>, String> {
    charge_bytes(form.len(), 16);
    // `curl -d 'payload={...}'` escapes nothing, so its `+` and `&` are plain characters.
    if let Some(value) = form.strip_prefix("payload=").and_then(container) {
        return Ok(Some(value));
    }
    let Some((first, rest)) = form.split_once('=') else {
        // `curl --data-urlencode '{...}'` sends escaped JSON without a field name.
        return Ok(unescape(form, charset)
            .ok()
            .filter(|_| labelled)
            .as_deref()
            .and_then(container));
    };
    let in_name = |c: char| c.is_alphanumeric() || "_-.[]%+*&$@:".contains(c);
    let named = !first.is_empty() && !first.starts_with('[') && first.chars().all(in_name);
    let base64_padding = rest == "=";
    if !named || base64_padding || (!labelled && form.contains(char::is_whitespace)) {
        return Ok(None);
    }
    let mut fields = Vec::new();
    for pair in form.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let name = unescape(name, charset).map_err(|why| format!("a form field's name {why}"))?;
        let value = field(&name, unescape(value, charset).as_deref());
        fields.push((name, value));
        check_count(&fields)?;
    }
    Ok(Some(gather(fields)))
}

pub(super) fn field(name: &str, text: Result<&str, &String>) -> Value {
    charge(FIELD_STEPS);
    let refuse = |why| unreadable(format!("the form field {:?} {why}", head(name, 80)));
    text.map_or_else(refuse, Value::from)
}

pub(super) fn check_count(fields: &[(String, Value)]) -> Result<(), String> {
    if fields.len() > ENTRIES {
        return Err(format!("the form has over {ENTRIES} fields; send fewer"));
    }
    Ok(())
}

/// GitHub and Slack send their JSON as the one field `payload`.
pub(super) fn gather(fields: Vec<(String, Value)>) -> Value {
    let payload = match &fields[..] {
        [(name, value)] if name == "payload" => value.as_str().and_then(container),
        _ => None,
    };
    payload.unwrap_or_else(|| Value::from_object(Fields::gather(fields)))
}

fn container(text: &str) -> Option<Value> {
    text.trim_ascii_start().starts_with(['{', '[']).then(|| json::parse(text).ok())?
}

fn unescape(escaped: &str, charset: Option<&str>) -> Result<String, String> {
    let spaced = escaped.replace('+', " ");
    if !spaced.contains('%') {
        return Ok(spaced);
    }
    charge_bytes(spaced.len(), 16);
    let bytes: Vec<u8> = percent_decode_str(&spaced).collect();
    // Characters that were not escaped are already UTF-8, so the charset applies only if there
    // are none beyond ASCII.
    text::labelled(&bytes, charset.filter(|_| spaced.is_ascii())).map(String::from)
}
