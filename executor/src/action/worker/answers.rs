//! Reads what a worker writes to file descriptor 4, in bounded memory.

use std::time::Duration;

use keylane_model::{text, wire::Verdict};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

/// The longest line, not counting a `result` that is itself too long to keep.
const LINE_BYTES: usize = 1 << 20;
/// The largest result that is kept fits this, however its characters are escaped.
const RESULT_TEXT_BYTES: usize = LINE_BYTES / 2;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug, PartialEq)]
pub(super) struct Answer {
    pub task: u64,
    pub verdict: Verdict,
    pub error: String,
    pub result: WorkerResult,
}

#[derive(Debug, PartialEq)]
pub(super) enum WorkerResult {
    None,
    /// A string's own text.
    Text(String),
    /// Any other value.
    Json(String),
    TooLarge,
}

/// What a worker wrote in place of an answer.
#[derive(Debug, PartialEq)]
pub(super) enum BadLine {
    TooLong,
    /// The line, and what is wrong with it.
    Unreadable(Vec<u8>, String),
}

impl BadLine {
    /// Continues "the worker …". `mask` hides the secrets in what is quoted.
    pub fn describe(&self, mask: impl Fn(&[u8]) -> String) -> String {
        match self {
            Self::TooLong => format!(
                "wrote a line of more than {} MiB to file descriptor 4; end each answer with a \
                 newline",
                LINE_BYTES >> 20
            ),
            Self::Unreadable(line, why) => format!(
                "wrote {:?} to file descriptor 4, which is no answer ({why}); write one JSON \
                 object a line there, and logs to stdout or stderr",
                text::head(&mask(line), 80)
            ),
        }
    }
}

#[derive(Default)]
pub(super) struct AnswerReader {
    /// The line that has not ended yet.
    line: Vec<u8>,
    skimmer: Skimmer,
}

impl AnswerReader {
    /// Takes the next bytes of the pipe, and returns what each line that they complete says.
    pub fn read<'a>(
        &'a mut self,
        bytes: &'a [u8],
    ) -> impl Iterator<Item = Result<Answer, BadLine>> + 'a {
        bytes.split_inclusive(|&byte| byte == b'\n').filter_map(|part| self.add(part))
    }

    /// How much of a line has come without its end.
    pub fn unfinished(&self) -> usize {
        self.line.len()
    }

    fn add(&mut self, part: &[u8]) -> Option<Result<Answer, BadLine>> {
        let is_last = part.ends_with(b"\n");
        if is_last && self.line.is_empty() && part.len() <= RESULT_TEXT_BYTES {
            return parse(part, false);
        }
        part.iter().for_each(|&byte| self.skimmer.copy(byte, &mut self.line));
        if self.line.len() > LINE_BYTES {
            *self = Self::default();
            return Some(Err(BadLine::TooLong));
        }
        let Self { line, skimmer } = is_last.then(|| std::mem::take(self))?;
        parse(&line, skimmer.dropped_result)
    }
}

/// Copies a line, but puts `null` in place of a `result` that is too long. The task has run by
/// then, so such an answer must still count.
#[derive(Default)]
struct Skimmer {
    depth: u32,
    in_string: bool,
    escaped: bool,
    /// Where the value of `result` starts in the line, while it is being read.
    result_at: Option<usize>,
    dropping: bool,
    dropped_result: bool,
}

impl Skimmer {
    fn copy(&mut self, byte: u8, line: &mut Vec<u8>) {
        let at_top = self.depth == 1 && !self.in_string;
        match byte {
            _ if self.escaped => self.escaped = false,
            b'\\' if self.in_string => self.escaped = true,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => {}
            b'{' | b'[' => self.depth = self.depth.saturating_add(1),
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        if at_top && matches!(byte, b',' | b'}') {
            (self.result_at, self.dropping) = (None, false);
        } else if at_top && byte == b':' && line.trim_ascii_end().ends_with(br#""result""#) {
            self.result_at = Some(line.len() + 1);
        }
        if let Some(start) = self.result_at.filter(|start| line.len() > start + RESULT_TEXT_BYTES) {
            line.truncate(start);
            line.extend_from_slice(b"null");
            (self.dropping, self.dropped_result) = (true, true);
        }
        if !self.dropping {
            line.push(byte);
        }
    }
}

/// A field that is `null` counts as left out, since many libraries write them so.
#[derive(Deserialize)]
struct Fields<'a> {
    task: u64,
    error: Option<Value>,
    retry: Option<bool>,
    retry_after: Option<Value>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
}

/// `None` for a blank line.
fn parse(line: &[u8], dropped_result: bool) -> Option<Result<Answer, BadLine>> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    let fields = match line.first()? {
        b'{' => serde_json::from_slice::<Fields>(line).map_err(|error| error.to_string()),
        _ => Err("it is no JSON object".into()),
    };
    let Fields { task, error, retry, retry_after, result } = match fields {
        Ok(fields) => fields,
        Err(why) => return Some(Err(BadLine::Unreadable(line.into(), why))),
    };
    let result = match result.map(RawValue::get) {
        _ if dropped_result => WorkerResult::TooLarge,
        Some(json) => serde_json::from_str(json)
            .map_or_else(|_| WorkerResult::Json(json.into()), WorkerResult::Text),
        None => WorkerResult::None,
    };
    if error.is_none() && retry.is_none() && retry_after.is_none() {
        return Some(Ok(Answer { task, verdict: Verdict::Done, error: String::new(), result }));
    }
    let mut error = match error {
        Some(Value::String(text)) if !text.is_empty() => text,
        Some(Value::String(_)) | None => "the worker failed it, and gave no `error`".into(),
        Some(other) => other.to_string(),
    };
    let pause = retry_after.as_ref().and_then(duration);
    if retry_after.is_some() && pause.is_none() {
        error += r#" (its `retry_after` is ignored; give a duration such as "30s")"#;
    }
    let verdict = match retry {
        Some(false) => Verdict::FailedForGood,
        Some(true) | None => Verdict::Failed { retry_after: pause },
    };
    Some(Ok(Answer { task, verdict, error, result }))
}

/// A duration as the config writes them, or a number of seconds.
fn duration(value: &Value) -> Option<Duration> {
    let seconds = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let duration = match seconds {
        Some(seconds) => Duration::try_from_secs_f64(seconds.clamp(-1.0, 1e9)).ok()?,
        None => humantime::parse_duration(value.as_str()?).ok()?,
    };
    Some(duration.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the bytes say when they come in pieces of this size.
    fn read(bytes: &str, piece: usize) -> Vec<Result<Answer, BadLine>> {
        let mut reader = AnswerReader::default();
        let mut said = Vec::new();
        for piece in bytes.as_bytes().chunks(piece) {
            said.extend(reader.read(piece));
            assert!(reader.unfinished() <= LINE_BYTES);
        }
        said
    }

    fn one(line: &str) -> Answer {
        read(&format!("{line}\n"), 1 << 16).pop().unwrap().unwrap()
    }

    #[test]
    fn lines_say_the_same_however_they_are_cut() {
        let bytes =
            "\u{feff}{\"task\":1}\r\n\n \n{\"result\":{\"a\": [\"}\\\"\"]}, \"task\": 2}\n{\"ta";
        let done = |task, result| {
            Ok(Answer { task, verdict: Verdict::Done, error: String::new(), result })
        };
        for piece in 1..=bytes.len() {
            let object = WorkerResult::Json(r#"{"a": ["}\""]}"#.into());
            assert_eq!(read(bytes, piece), [done(1, WorkerResult::None), done(2, object)]);
        }
    }

    #[test]
    fn an_error_or_a_word_on_retries_makes_a_failure() {
        let after = |seconds| Verdict::Failed { retry_after: Some(Duration::from_secs(seconds)) };
        let retried = Verdict::Failed { retry_after: None };
        for (fields, verdict, error) in [
            (r#""error":null,"retry":null,"other":1"#, Verdict::Done, ""),
            (r#""error":"no""#, retried, "no"),
            (r#""error":"""#, retried, "gave no `error`"),
            (r#""error":{"code":7}"#, retried, r#"{"code":7}"#),
            (r#""error":"no","retry":false"#, Verdict::FailedForGood, "no"),
            (r#""retry":false"#, Verdict::FailedForGood, "gave no `error`"),
            (r#""error":"no","retry_after":"1m 30s""#, after(90), "no"),
            (r#""error":"no","retry_after":30"#, after(30), "no"),
            (r#""error":"no","retry_after":"30""#, after(30), "no"),
            (r#""error":"no","retry_after":1e300"#, after(24 * 3600), "no"),
            (r#""error":"no","retry_after":"soon""#, retried, "`retry_after` is ignored"),
            (r#""error":"no","retry_after":-1"#, retried, "`retry_after` is ignored"),
        ] {
            let answer = one(&format!(r#"{{"task":7,{fields}}}"#));
            assert_eq!((answer.task, answer.verdict), (7, verdict), "{fields}");
            assert!(answer.error.contains(error), "{answer:?}");
        }
    }

    #[test]
    fn anything_else_is_no_answer() {
        for line in ["ok", "7", "[7]", "{}", r#"{"task":"7"}"#, r#"{"task":7}{"task":8}"#] {
            let said = read(&format!("{line}\n"), 100);
            assert!(matches!(said[..], [Err(BadLine::Unreadable(..))]), "{line}: {said:?}");
        }
        let endless = format!(r#"{{"task":7,"error":"{}"#, "x".repeat(LINE_BYTES));
        assert_eq!(read(&endless, 1 << 16), [Err(BadLine::TooLong)]);
    }

    #[test]
    fn a_result_of_any_length_leaves_the_answer_readable() {
        let long = r#"\",}"#.repeat(LINE_BYTES);
        for result in [format!(r#""{long}""#), format!(r#"{{"a":[1,"{long}"],"result":2}}"#)] {
            for line in [
                format!(r#"{{"result" : {result}, "task": 7}}"#),
                format!(r#"{{"task":7,"result":{result}}}"#),
            ] {
                let Answer { task, verdict, result, .. } = one(&line);
                assert_eq!((task, verdict, result), (7, Verdict::Done, WorkerResult::TooLarge));
            }
        }
        let escaped = format!(r#"{{"task":7,"result":"{}"}}"#, r"\u0041".repeat(64 << 10));
        assert_eq!(one(&escaped).result, WorkerResult::Text("A".repeat(64 << 10)));
    }
}
