//! The lines that a worker reads.

use std::io::Write;

use bytes::Bytes;
use keylane_config::body::write_in_line;
use keylane_model::header;

use crate::action::context::ActionContext;

/// The fields that are numbers. All others of a command's variables are text.
const NUMBERS: [&str; 5] = ["seq", "attempt", "fence", "slot", "index"];

/// The context's payload is already the body's part of the line, from `body::as_json_field`.
pub(super) fn task(number: u64, context: &ActionContext) -> Bytes {
    let (event, body) = (context.event, &context.payload.bytes);
    let mut line = Vec::with_capacity(512 + body.len());
    let _ = write!(line, r#"{{"task":{number}"#);
    for (variable, value) in context.variables() {
        let name = variable.trim_start_matches("KEYLANE_").to_ascii_lowercase();
        // The body's part names the encoding, if it is still in it.
        if name == "content_encoding" {
            continue;
        }
        write_name(&mut line, &name);
        if NUMBERS.contains(&name.as_str()) {
            line.extend_from_slice(value.as_bytes());
        } else {
            write_text(&mut line, &value);
        }
    }
    if context.task.member.is_none() {
        write_name(&mut line, "source");
        write_text(&mut line, &event.source);
    }
    write_name(&mut line, "headers");
    let headers = event.sent_headers().map(|(name, value)| (name, header::decoded(name, value)));
    write_first_values(&mut line, headers);
    write_name(&mut line, "query");
    write_first_values(&mut line, event.query.iter().map(|(name, value)| (name, value)));
    line.push(b',');
    line.extend_from_slice(body);
    line.extend_from_slice(b"}\n");
    line.into()
}

pub(super) fn cancel(number: u64) -> Bytes {
    format!("{{\"cancel\":{number}}}\n").into()
}

fn write_name(line: &mut Vec<u8>, name: &str) {
    for part in [",\"", name, "\":"] {
        line.extend_from_slice(part.as_bytes());
    }
}

fn write_text(line: &mut Vec<u8>, text: &str) {
    if text.is_ascii() {
        let _ = serde_json::to_writer(line, text);
    } else {
        write_in_line(line, &serde_json::Value::from(text).to_string());
    }
}

/// Parsers disagree on a name that is repeated, so each comes once.
fn write_first_values<'a>(
    line: &mut Vec<u8>,
    pairs: impl IntoIterator<Item = (&'a String, impl AsRef<str>)>,
) {
    let mut pairs = Vec::from_iter(pairs);
    pairs.sort_by_key(|(name, _)| *name);
    pairs.dedup_by_key(|(name, _)| *name);
    line.push(b'{');
    for (index, (name, value)) in pairs.into_iter().enumerate() {
        if index > 0 {
            line.push(b',');
        }
        write_text(line, name);
        line.push(b':');
        write_text(line, value.as_ref());
    }
    line.push(b'}');
}
