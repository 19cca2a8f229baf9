//! Makes the event of a follow-up from its outcome, its result and the event that ended.

use std::sync::Arc;

use bytes::Bytes;
use keylane_model::{
    ActionResult, Body, Event, Input, Outcome, OutcomeKind, Seq, Text, Time,
    follow_up::{self, IN_BODY, Sent},
    header,
    limits::KEY_BYTES,
    text,
};

use super::follow_ups::{FollowUp, OwnFields};
use crate::lanes::{marks::StuckKind, record::InputRef};

const JSON: &str = "application/json";
/// The W3C headers that tie a follow-up to its event's trace.
const TRACE: [&str; 3] = [header::TRACEPARENT, "tracestate", "baggage"];
/// The most that a follow-up's headers, query and inline body may take, its outcome included. Its
/// other fields and an element of a `split` then still fit in one input.
const FIELD_BYTES: usize = 144 << 10;

/// Names the follow-up, report or join that an event was rendered for. The event is admitted only
/// if that is still due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DraftId {
    /// By its number.
    Outcome(u64),
    Report {
        seq: Seq,
        kind: StuckKind,
        since: Time,
    },
    /// By the seq of its last part.
    Join(Seq),
    /// A group's report, by its number.
    Group(u64),
}

/// A complete join. Its parts' inputs must be loaded.
#[derive(Clone, Debug)]
pub struct JoinDraft {
    pub id: DraftId,
    pub route: Text,
    /// It has only its id, key and time.
    pub event: Event,
    /// With their names, in the order of `needs`.
    pub parts: Vec<(Text, InputRef)>,
    /// About the size of its event.
    pub bytes: u64,
}

/// What `on_stuck` says beside the fields of an outcome.
#[derive(Clone, Debug)]
pub struct Report {
    pub kind: StuckKind,
    pub remedy: String,
    pub until: Option<Time>,
}

/// All that the state knows of a follow-up. The input of the event that ended must be loaded.
#[derive(Clone, Debug)]
pub struct Draft {
    pub id: DraftId,
    pub(crate) report: Option<Report>,
    pub(crate) follow_up: FollowUp,
    pub(crate) result: Option<Arc<ActionResult>>,
}

impl Draft {
    /// Where the event that ended has its input.
    pub fn original(&self) -> InputRef {
        self.follow_up.input_ref()
    }

    /// About the size of its event.
    pub fn bytes(&self) -> u64 {
        self.follow_up.bytes() + self.result.as_ref().map_or(0, |result| result.size() as u64)
    }

    /// `original` is `None` if the broker lost it. `start` is how its body or element begins.
    /// The id is new for each outcome, including that of a replay.
    pub fn event(&self, original: Option<Input>, start: &[u8]) -> Event {
        let OwnFields { source, send, cause, .. } = &self.follow_up.own;
        let mut outcome = self.follow_up.outcome();
        outcome.body = (!start.is_empty()).then(|| Outcome::start_of_body(start).into_owned());
        let mut suffix = format!("@{}:{}", outcome.route, outcome.seq);
        let mut kind = outcome.outcome.as_str();
        if let Some(report) = &self.report {
            suffix += &format!(":{}", report.kind.as_str());
            suffix.extend(outcome.attempts.map(|attempts| format!(":{attempts}")));
            kind = follow_up::STUCK;
        }
        let origin = follow_up::origin(&outcome.route, kind);
        let mut event = Event {
            source: source.to_string(),
            id: format!("{}{suffix}", text::head(&outcome.id, KEY_BYTES - suffix.len())),
            key: Some(outcome.key.to_string()),
            received: outcome.finished,
            ..Event::default()
        };
        let filled = match send {
            Sent::Outcome => {
                let headers = original.into_iter().flat_map(|input| input.event.headers);
                event.headers.extend(headers.filter(|(name, _)| TRACE.contains(&name.as_str())));
                let json = self.json(&self.with_result(outcome.clone()));
                event.body = Body::Inline(json.into());
                event.headers.push((header::CONTENT_TYPE.into(), JSON.into()));
                Ok(())
            }
            Sent::Result => {
                original.into_iter().for_each(|input| inherit(&mut event, input.event, false));
                self.send_result(&mut event, outcome.outcome)
            }
            Sent::Event => original
                .map(|input| send_event(&mut event, input))
                .ok_or_else(|| "the broker lost the event's body".to_owned()),
        };
        event.flaw = filled.err().map(|why| format!("`{origin}` has nothing to send: {why}"));
        event.headers.push((header::CAUSE.into(), cause.to_string()));
        event.headers.push((follow_up::ORIGIN.into(), origin));
        if self.report.is_some() {
            event.headers.push((follow_up::STUCK_KEY.into(), outcome.key.to_string()));
        }
        let outcome = match send {
            Sent::Outcome => IN_BODY.into(),
            Sent::Result
                if event.flaw.is_none() && self.result.is_some() && self.report.is_none() =>
            {
                event.headers.push((follow_up::RESULT.into(), IN_BODY.into()));
                fitted(outcome, &event, |it| self.json(it))
            }
            Sent::Result | Sent::Event => {
                fitted(self.with_result(outcome), &event, |it| self.json(it))
            }
        };
        event.headers.push((follow_up::OUTCOME.into(), outcome));
        event
    }

    fn json(&self, outcome: &Outcome) -> String {
        let Some(Report { kind, remedy, until }) = &self.report else {
            return serde_json::to_string(outcome).expect("plain data");
        };
        let mut json = serde_json::to_value(outcome).expect("plain data");
        let fields = json.as_object_mut().expect("an outcome is an object");
        let since = fields.remove("finished");
        fields.extend(since.map(|since| ("since".into(), since)));
        fields.extend(until.map(|until| ("until".into(), serde_json::json!(until))));
        let words = [("outcome", follow_up::STUCK), ("reason", kind.as_str()), ("remedy", remedy)];
        fields.extend(words.map(|(name, text)| (name.into(), text.into())));
        json.to_string()
    }

    fn with_result(&self, outcome: Outcome) -> Outcome {
        match &self.result {
            Some(result) => outcome.with_result(result),
            None => outcome,
        }
    }

    fn send_result(&self, event: &mut Event, kind: OutcomeKind) -> Result<(), String> {
        let ActionResult { bytes, headers, error } = match self.result.as_deref() {
            Some(result) => result.clone(),
            // A failure must be reported even if its action never got as far as a result.
            None if kind == OutcomeKind::Dead || self.report.is_some() => return Ok(()),
            None => ActionResult::missing(
                "no result was kept, since an operator settled the event, or it started before its \
                 route had `result = true`",
            ),
        };
        let bytes: Bytes = error.map_or(Ok(bytes.unwrap_or_default()), Err)?;
        let is_json = || serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok();
        if headers.is_empty() && is_json() {
            event.headers.push((header::CONTENT_TYPE.into(), JSON.into()));
        }
        event.headers.extend(headers);
        event.body = Body::Inline(bytes);
        Ok(())
    }
}

/// A large body stays the object that it is, so it needs no room whatever its size.
fn send_event(event: &mut Event, Input { event: original, item }: Input) {
    let is_element = item.is_some();
    event.body = item.map_or_else(|| original.body.clone(), |item| item.json);
    inherit(event, original, !is_element);
    event.headers.extend(is_element.then(|| (header::CONTENT_TYPE.into(), JSON.into())));
}

/// Copies the original's headers, query and subject, except for its `Keylane-*` headers.
fn inherit(event: &mut Event, original: Event, has_its_body: bool) {
    let is_passed = |name: &str| {
        !name.starts_with(header::OWN_PREFIX) && (has_its_body || !name.starts_with("content-"))
    };
    event.headers.extend(original.sent_headers().filter(|(name, _)| is_passed(name)).cloned());
    (event.query, event.subject) = (original.query, original.subject);
}

/// The outcome as JSON that fits beside the event's other headers. To make it fit, its earlier
/// attempts are dropped first, and then its result.
fn fitted(mut outcome: Outcome, event: &Event, to_json: impl Fn(&Outcome) -> String) -> String {
    let pairs = event.headers.iter().chain(&event.query);
    let used: usize = pairs.map(|(name, value)| 6 + name.len() + value.len()).sum();
    let used = used + event.body.object().map_or(event.body.size() as usize, |_| 0);
    loop {
        let json = to_json(&outcome);
        if used + json.len() <= FIELD_BYTES {
            return json;
        } else if !outcome.earlier.is_empty() {
            outcome.earlier.remove(0);
        } else if outcome.result.take().or(outcome.result_base64.take()).is_some() {
            let why = "the result does not fit beside the sender's headers; use send = \"result\"";
            outcome.result_error = Some(why.into());
        } else {
            return json;
        }
    }
}
