//! A log's name, which is made so that the broker can find logs by their subjects alone.

use std::{fmt, str::FromStr};

use keylane_model::{Digest, Fence, Text, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Key, id, route, attempt, fence and start.
const TOKENS: usize = 6;

/// Names one attempt's log. It is safe in a URL and in a subject.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String")]
#[schemars(extend("pattern" = r"^([0-9a-fA-F]{1,16}\.){5}[0-9a-fA-F]{1,16}$"))]
pub struct LogName(String);

/// Picks logs. A field that is `None` matches all.
#[derive(Clone, Debug, Default)]
pub struct LogFilter {
    pub key: Option<Text>,
    /// A batch has its first event's. Key and fence find it for the other events too.
    pub id: Option<Text>,
    pub route: Option<Text>,
    pub attempt: Option<u32>,
    pub fence: Option<Fence>,
}

impl LogFilter {
    /// The tokens of a name but the last, with wildcards. Keys and ids never appear in a subject.
    pub(super) fn tokens(&self) -> String {
        let hashed = [&self.key, &self.id, &self.route]
            .map(|text| text.as_ref().map(|text| Digest::of(&[text.as_bytes()]).0 as u64));
        let numbers = [self.attempt.map(u64::from), self.fence.map(|fence| fence.0)];
        let token = |number: Option<u64>| number.map_or("*".into(), |it| format!("{it:x}"));
        Vec::from_iter(hashed.into_iter().chain(numbers).map(token)).join(".")
    }
}

impl LogName {
    /// `whole` has every field set. The start time keeps the name apart from those of an earlier
    /// pipeline that was destroyed.
    pub(super) fn new(whole: &LogFilter, started: Time) -> Self {
        Self(format!("{}.{:x}", whole.tokens(), started.0))
    }

    /// Grows with each dispatch.
    pub(super) fn fence(&self) -> Option<u64> {
        u64::from_str_radix(self.0.rsplit('.').nth(1)?, 16).ok()
    }
}

impl FromStr for LogName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_token = |token: &str| {
            (1..=16).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let is_name = text.split('.').all(is_token) && text.split('.').count() == TOKENS;
        is_name.then(|| Self(text.into())).ok_or("that names no log; take a `name` from a listing")
    }
}

impl TryFrom<String> for LogName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for LogName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
