//! What an action gave back, on a route with `result = true`.

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;

use crate::{
    Outcome, header,
    limits::{PACK_BYTES, RESULT_BYTES},
    stored_record,
};

/// The longest content type or encoding that is kept with a result.
const LABEL_BYTES: usize = 256;
/// JSON takes six bytes for most control characters. Text that would grow past this size is given
/// in base64, so that its outcome fits in one message.
const ESCAPED_BYTES: usize = 2 * RESULT_BYTES + 2;
/// What a message needs beside an outcome: its `body`, and the fields of a wait.
const BESIDE_OUTCOME: usize = 8 << 10;

/// Stdout, a response or a reply. It is never cut: it is there whole, or `error` says why not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ActionResult {
    pub bytes: Option<Bytes>,
    /// Its content type and encoding as far as they are known, with lower-case names.
    pub headers: Vec<(String, String)>,
    /// Why `bytes` is missing, or is not what the action gave.
    pub error: Option<String>,
}

stored_record!(ActionResult {} optional { 1: bytes, 2: headers, 3: error });

impl ActionResult {
    /// More than [`RESULT_BYTES`] is refused, so a caller need not read further than one byte past
    /// that.
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        match bytes.into() {
            bytes if bytes.len() > RESULT_BYTES => Self::too_large(),
            bytes => Self { bytes: Some(bytes), ..Self::default() },
        }
    }

    pub fn too_large() -> Self {
        Self::missing(format!(
            "the result is larger than {RESULT_BYTES} bytes, so none of it was kept; \
             store it elsewhere, and return its name"
        ))
    }

    pub fn missing(why: impl Into<String>) -> Self {
        Self { error: Some(why.into()), ..Self::default() }
    }

    pub fn labelled(self, content_type: &str) -> Self {
        self.with_labels(|name| (name == header::CONTENT_TYPE).then_some(content_type))
    }

    /// Takes its content type and encoding from the headers of a response or reply.
    pub fn with_labels<'a>(mut self, header: impl Fn(&str) -> Option<&'a str>) -> Self {
        for name in [header::CONTENT_TYPE, header::CONTENT_ENCODING] {
            let value = header(name).filter(|value| value.len() <= LABEL_BYTES);
            self.headers.extend(value.map(|value| (name.into(), value.into())));
        }
        self
    }

    /// At least its encoded size.
    pub fn size(&self) -> usize {
        let labels = self.headers.iter().map(|(name, value)| 8 + name.len() + value.len());
        32 + labels.sum::<usize>()
            + self.bytes.as_ref().map_or(0, Bytes::len)
            + self.error.as_ref().map_or(0, String::len)
    }
}

impl Outcome {
    /// This outcome as it is published. Earlier attempts are dropped, the oldest first, until it
    /// fits in one message.
    pub fn with_result(mut self, result: &ActionResult) -> Self {
        self.result_error.clone_from(&result.error);
        result.bytes.iter().for_each(|bytes| self.set_result(bytes));
        while !self.earlier.is_empty() && json_size(&self) + BESIDE_OUTCOME > PACK_BYTES {
            self.earlier.remove(0);
        }
        self
    }

    pub(crate) fn set_result(&mut self, bytes: &[u8]) {
        let fits = |text: &&str| 6 * text.len() < ESCAPED_BYTES || json_size(text) <= ESCAPED_BYTES;
        match str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).filter(fits) {
            Some(text) => self.result = Some(text.into()),
            None => self.result_base64 = Some(BASE64_STANDARD.encode(bytes)),
        }
    }
}

fn json_size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).expect("plain data").len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Attempt, Fence, Time, limits::OUTPUT_BYTES};

    /// Every text is at its limit, and made of what JSON escapes most.
    fn largest_outcome() -> Outcome {
        let (name, text) = ("\u{1}".repeat(1024), "\u{1}".repeat(OUTPUT_BYTES));
        let (error, output, fence) = (text.clone(), text.clone(), Fence(u64::MAX));
        let attempt =
            Attempt { attempt: 1, slot: 0, fence, started: Time(0), ended: Time(0), error, output };
        serde_json::from_value(serde_json::json!({
            "id": name, "key": name, "tenant": name, "route": "job", "seq": 1, "outcome": "dead",
            "received": Time(0), "finished": Time(0), "detail": text, "output": text,
            "earlier": vec![attempt; 5],
            "approved_by": { "who": name[..128], "claimed": true, "reason": name[..500] },
        }))
        .unwrap()
    }

    #[test]
    fn any_result_at_the_limit_is_whole_in_an_outcome_that_fits_one_message() {
        for (byte, is_text) in [(b'a', true), (b'"', true), (1, false), (0, false), (0xff, false)] {
            let bytes = vec![byte; RESULT_BYTES];
            let outcome = largest_outcome().with_result(&ActionResult::new(bytes.clone()));
            assert!(json_size(&outcome) + BESIDE_OUTCOME <= PACK_BYTES, "{byte}");
            let found = match is_text {
                true => outcome.result.unwrap().into_bytes(),
                false => BASE64_STANDARD.decode(outcome.result_base64.unwrap()).unwrap(),
            };
            assert!(found == bytes, "{byte}");
        }
    }
}
