//! A message that holds many events, a JSON line each.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use encoding_rs::Encoding;
use keylane_model::{
    Body, Event, header,
    limits::{COPIED_HEADER_BYTES, SPLIT_ELEMENTS},
    text::head,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    delivery::has_media_type,
    interpret::{add_flaw, enforce_limits, header_bytes, read_headers},
};

pub const MANY_EVENTS: &str = "application/x-keylane-events";

/// These describe the message as a whole, so its events do not get them.
const OF_MESSAGE: [&str; 4] =
    [header::CONTENT_TYPE, "content-length", header::ID, "idempotency-key"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a JSON object")]
struct Line<'a> {
    #[serde(borrow)]
    key: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
    headers: Option<BTreeMap<String, &'a RawValue>>,
    body: Option<&'a RawValue>,
    body_base64: Option<Cow<'a, str>>,
}

/// The events of a message that has been through [`super::interpret()`] and has an id. That is the
/// message itself unless it has the type [`MANY_EVENTS`]. The same message always gives the same events.
pub fn expand(mut message: Event) -> Vec<Event> {
    if message.flaw.is_some() || !has_media_type(&message, MANY_EVENTS) {
        return vec![message];
    }
    lines(&message).unwrap_or_else(|flaw| {
        add_flaw(&mut message, flaw);
        vec![message]
    })
}

fn lines(message: &Event) -> Result<Vec<Event>, String> {
    let Body::Inline(body) = &message.body else { return Ok(vec![message.clone()]) };
    if message.header(header::CONTENT_ENCODING).is_some() {
        return Err(format!(
            "over NATS, {MANY_EVENTS} cannot have a Content-Encoding; send it unpacked"
        ));
    }
    let body = match Encoding::for_bom(body) {
        Some((encoding, _)) => encoding.decode(body).0.into_owned().into(),
        None => body.clone(),
    };
    let lines = body.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).zip(1u64..);
    let lines = Vec::from_iter(lines.filter(|(line, _)| !line.is_empty()).take(SPLIT_ELEMENTS + 1));
    if lines.len() > SPLIT_ELEMENTS {
        return Err(format!("the message has over {SPLIT_ELEMENTS} events; send fewer at once"));
    }
    let mut shared = Event { body: Body::default(), wait: None, ..message.clone() };
    shared.headers.retain(|(name, _)| !OF_MESSAGE.contains(&name.as_str()));
    let names = shared.subject.iter().chain(&shared.key).map(String::len).sum::<usize>();
    if (header_bytes(&shared) + names) * lines.len() > COPIED_HEADER_BYTES {
        return Err(
            "the message has too many events for the size of its headers; send fewer at once"
                .into(),
        );
    }
    let event = |(index, (line, number)): (usize, (&[u8], u64))| {
        let own = read(line, &body).unwrap_or_else(|why| Event {
            body: Body::Inline(body.slice_ref(line)),
            flaw: Some(format!("line {number} of its message cannot be read: {}", head(&why, 300))),
            ..Event::default()
        });
        within(&shared, own, index)
    };
    Ok(lines.into_iter().enumerate().map(event).collect())
}

/// Gives a line's event what it lacks from its message.
fn within(shared: &Event, mut own: Event, index: usize) -> Event {
    if own.id.is_empty() {
        own.id = format!("{}#{index}", shared.id);
    }
    let inherited = shared.headers.iter().filter(|(name, _)| own.header(name).is_none());
    own.headers.extend(Vec::from_iter(inherited.cloned()));
    let mut event = Event {
        source: shared.source.clone(),
        key: own.key.or_else(|| shared.key.clone()),
        subject: shared.subject.clone(),
        query: shared.query.clone(),
        // Each line gets a time of its own, so that under `dedupe = "off"` two equal lines are not
        // taken for a redelivery.
        received: shared.received + Duration::from_micros(index as u64),
        direct: shared.direct,
        ..own
    };
    enforce_limits(&mut event);
    event
}

/// `line` is a part of `message`.
fn read(line: &[u8], message: &Bytes) -> Result<Event, String> {
    // Serde would also fill a struct from an array.
    if !line.starts_with(b"{") {
        return Err("it is not a JSON object; put what the action should get under `body`".into());
    }
    let line: Line = serde_json::from_slice(line).map_err(|error| error.to_string())?;
    let mut event = Event::default();
    for (name, values) in line.headers.unwrap_or_default() {
        let several = serde_json::from_str::<Vec<&RawValue>>(values.get());
        for value in several.unwrap_or_else(|_| vec![values]) {
            event.headers.push(checked_header(&name, scalar("a header", value)?)?);
        }
    }
    event.body = Body::Inline(match (line.body, line.body_base64) {
        (Some(_), Some(_)) => return Err("it has both `body` and `body_base64`; give one".into()),
        (Some(text), None) if text.get().starts_with('"') => scalar("`body`", text)?.into(),
        (Some(json), None) => {
            if event.header(header::CONTENT_TYPE).is_none() {
                event.headers.push((header::CONTENT_TYPE.into(), "application/json".into()));
            }
            message.slice_ref(json.get().as_bytes())
        }
        (None, Some(encoded)) => BASE64_STANDARD
            .decode(&*encoded)
            .map_err(|error| format!("`body_base64` is not base64: {error}"))?
            .into(),
        (None, None) => Bytes::new(),
    });
    let given = |what, value: Option<&RawValue>| {
        Ok::<_, String>(value.map(|it| scalar(what, it)).transpose()?.filter(|it| !it.is_empty()))
    };
    event.key = given("`key`", line.key)?;
    if !event.headers.is_empty() {
        read_headers(&mut event);
    }
    event.id = given("`id`", line.id)?.unwrap_or(event.id);
    Ok(event)
}

/// A string's text, or a number as it was spelt.
fn scalar(what: &str, value: &RawValue) -> Result<String, String> {
    match value.get().as_bytes()[0] {
        b'"' => serde_json::from_str(value.get()).map_err(|error| format!("{what}: {error}")),
        b'-' | b'0'..=b'9' => Ok(value.get().into()),
        _ => Err(format!("{what} must be text or a number")),
    }
}

/// Headers may be passed on, so a line gets none that HTTP could not have carried.
fn checked_header(name: &str, value: String) -> Result<(String, String), String> {
    let is_name = http::HeaderName::from_bytes(name.as_bytes()).is_ok();
    if !is_name || http::HeaderValue::from_bytes(value.as_bytes()).is_err() {
        return Err(format!(
            "{:?} is no header's name, or its value has a control character",
            head(name, 80)
        ));
    }
    Ok((name.to_ascii_lowercase(), value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(body: impl Into<Bytes>) -> Vec<Event> {
        let headers = [("content-type", MANY_EVENTS), ("x-team", "a"), ("keylane-id", "m")];
        expand(Event {
            source: "job".into(),
            id: "m".into(),
            key: Some("all".into()),
            headers: headers.map(|(name, value)| (name.into(), value.into())).into(),
            body: Body::Inline(body.into()),
            ..Event::default()
        })
    }

    fn told(event: &Event) -> String {
        let Body::Inline(body) = &event.body else { unreachable!("lines are inline") };
        let (key, body) = (event.key.as_deref().unwrap(), body.escape_ascii());
        let headers = event.headers.iter().map(|(name, value)| format!(" {name}={value}"));
        format!("{} {key} {body}{}", event.id, headers.collect::<String>())
    }

    #[test]
    fn a_line_gets_what_it_lacks_from_its_message_however_the_file_was_saved() {
        let lines = [
            r#"{"key": "web", "id": 7, "body": {"n": 1.50}}"#,
            "",
            r#"{"body": "a\nb", "headers": {"X-Team": ["b", 2], "Authorization": "secret"}}"#,
            r#"{"body_base64": "/wA=", "key": null, "headers": {"Keylane-Id": "own"}}"#,
            "{}",
        ];
        let windows = format!("\u{feff}{}\r\n", lines.join("\r\n"));
        let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        for body in [lines.join("\n").into_bytes(), windows.into_bytes(), utf16] {
            assert_eq!(
                Vec::from_iter(expanded(body).iter().map(told)),
                [
                    r#"7 web {\"n\": 1.50} content-type=application/json x-team=a"#,
                    r"m#1 all a\nb x-team=b x-team=2",
                    r"own all \xff\x00 keylane-id=own x-team=a",
                    "m#3 all  x-team=a",
                ]
            );
        }
    }

    #[test]
    fn a_bad_line_is_flawed_alone_and_says_why() {
        let long = format!(r#"{{"key": "{}"}}"#, "k".repeat(2000));
        for (line, why) in [
            (r#"{"body": "#, "line 2 of its message cannot be read: EOF"),
            (r#"["web"]"#, "not a JSON object"),
            (r#"{"bdy": 1}"#, "unknown field `bdy`"),
            (r#"{"body": 1, "body_base64": ""}"#, "give one"),
            (r#"{"body_base64": "?"}"#, "not base64"),
            (r#"{"id": {}}"#, "`id` must be text or a number"),
            (r#"{"headers": {"a": "b\r\nc: d"}}"#, "control character"),
            (r#"{"headers": {":outcome": "x"}}"#, "no header's name"),
            (&long, "the key is 2000 bytes long"),
        ] {
            let flaws = expanded(format!("{{}}\n{line}\n{{}}")).into_iter().map(|it| it.flaw);
            let [None, Some(flaw), None] = &Vec::from_iter(flaws)[..] else { panic!("{line}") };
            assert!(flaw.contains(why), "{flaw}");
        }
    }

    #[test]
    fn a_message_with_too_many_lines_is_one_flawed_event() {
        assert_eq!(expanded("{}\n".repeat(SPLIT_ELEMENTS)).len(), SPLIT_ELEMENTS);
        let [whole] = &expanded("{}\n".repeat(SPLIT_ELEMENTS + 1))[..] else {
            panic!("it was split")
        };
        assert!(whole.flaw.as_ref().unwrap().contains("over 10000 events"));
    }
}
