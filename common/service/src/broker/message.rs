//! A stored message, whether a consumer delivered it or it was fetched as JSON.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use keylane_model::{Time, text};
use serde::Deserialize;

use super::error::BrokerError;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredMessage {
    pub seq: u64,
    /// When the broker stored it, by the broker's clock.
    pub time: Time,
    pub subject: String,
    /// Names in lower case, sorted; a repeated header keeps its values' order.
    pub headers: Vec<(String, String)>,
    pub payload: Bytes,
    /// Why its headers or subject cannot be trusted to say what the sender meant.
    pub flaw: Option<String>,
}

impl StoredMessage {
    /// Any message that the client has parsed. It has no `seq` or `time`.
    pub fn from_client(message: async_nats::Message) -> Self {
        let mut headers = Vec::new();
        for (name, values) in message.headers.iter().flat_map(|headers| headers.iter()) {
            let name = AsRef::<str>::as_ref(name).to_ascii_lowercase();
            headers.extend(values.iter().map(|value| (name.clone(), value.as_str().to_owned())));
        }
        headers.sort_by(|a, b| a.0.cmp(&b.0));
        let subject = message.subject.as_str().to_owned();
        Self { subject, headers, payload: message.payload, ..Self::default() }
    }
}

#[derive(Deserialize)]
pub(super) struct MessageReply {
    message: EncodedMessage,
}

#[derive(Deserialize)]
struct EncodedMessage {
    subject: String,
    seq: u64,
    time: Time,
    #[serde(default)]
    hdrs: String,
    #[serde(default)]
    data: String,
}

impl MessageReply {
    pub fn decode(self) -> Result<StoredMessage, BrokerError> {
        let EncodedMessage { subject, seq, time, hdrs, data } = self.message;
        let base64 = |text| {
            let bytes = BASE64_STANDARD.decode(text);
            bytes.map_err(|error| BrokerError::Unreachable(format!("a garbled message: {error}")))
        };
        let (headers, mut flaw) = parse_headers(&base64(hdrs)?);
        if subject.contains(char::REPLACEMENT_CHARACTER) {
            flaw = Some("its subject is not UTF-8; send the key in the Keylane-Key header".into());
        }
        Ok(StoredMessage { seq, time, subject, headers, payload: base64(data)?.into(), flaw })
    }
}

/// The size of these headers in a NATS message. It counts against the broker's `max_payload`.
pub fn header_block_bytes(headers: &[(String, String)]) -> usize {
    let lines = headers.iter().map(|(name, value)| name.len() + ": \r\n".len() + value.len());
    "NATS/1.0\r\n\r\n".len() + lines.sum::<usize>()
}

/// The lines that can be read, and the first fault of those that cannot.
fn parse_headers(block: &[u8]) -> (Vec<(String, String)>, Option<String>) {
    let (mut headers, mut fault) = (Vec::<(String, String)>::new(), None);
    let mut lines = block.split(|&byte| byte == b'\n');
    if !block.is_empty() && !lines.next().is_some_and(|line| line.starts_with(b"NATS/1.0")) {
        fault = Some("they do not begin with NATS/1.0".to_owned());
    }
    for line in lines.filter(|line| !line.trim_ascii().is_empty()) {
        let Ok(line) = std::str::from_utf8(line) else {
            fault.get_or_insert_with(|| "a line is not UTF-8".into());
            continue;
        };
        match (line.split_once(':'), headers.last_mut()) {
            (_, Some((_, value))) if line.starts_with([' ', '\t']) => {
                value.extend([" ", line.trim()]);
            }
            (Some((name, value)), _) if is_header_name(name) => {
                headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
            }
            // Only the first word: the rest could be a credential.
            _ => {
                let word = line.split([' ', ':', '=']).next().unwrap_or_default().trim();
                let word = text::head(word, 20);
                fault.get_or_insert_with(|| format!("the line at {word:?} is not `Name: value`"));
            }
        }
    }
    headers.sort_by(|a, b| a.0.cmp(&b.0));
    let flaw = |fault| format!("its NATS headers cannot be read: {fault}; mend the publisher");
    (headers, fault.map(flaw))
}

fn is_header_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn good_headers_are_read_whatever_their_status_line() {
        let (headers, flaw) = parse_headers(b"NATS/1.0 409 Gone\r\nB: 2\r\n more\r\nA:1\r\n\r\n");
        assert_eq!(headers, [("a".into(), "1".into()), ("b".into(), "2 more".into())]);
        assert_eq!(flaw, None);
    }

    #[test]
    fn each_kind_of_broken_header_is_a_flaw() {
        let blocks: [&[u8]; 4] = [
            b"A: 1\r\n\r\n",
            b"NATS/1.0\r\nno colon\r\n\r\n",
            b"NATS/1.0\r\na name: 1\r\n\r\n",
            b"NATS/1.0\r\nA: \xff\r\n\r\n",
        ];
        for block in blocks {
            assert!(parse_headers(block).1.is_some(), "{block:?}");
        }
    }
}
