//! One message of LOGS. It is stored as JSON, to which fields are only ever added.

use keylane_model::{
    Fence, Text, Time,
    subjects::{OptionalAsset, Subjects},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::name::{LogFilter, LogName};

/// The most text in a page. A page is written again as it grows, so this bounds what that costs.
pub const PAGE_BYTES: usize = 16 << 10;

/// Whose log it is. Its texts may hold a sender's control characters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogInfo {
    pub name: LogName,
    pub id: Text,
    pub key: Text,
    pub route: Text,
    pub attempt: u32,
    pub fence: Fence,
    pub started: Time,
    /// Its worker takes several tasks at once, so lines may be about the others.
    pub shared: bool,
    /// `None` while the attempt runs, and for good if its executor was lost.
    pub end: Option<LogEnd>,
}

impl LogInfo {
    /// Gives it the name that its other fields call for.
    pub fn named(self) -> Self {
        let [key, id, route] = [&self.key, &self.id, &self.route].map(|text| Some(text.clone()));
        let whole =
            LogFilter { key, id, route, attempt: Some(self.attempt), fence: Some(self.fence) };
        Self { name: LogName::new(&whole, self.started), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LogEnd {
    pub at: Time,
    /// `None` if the attempt succeeded.
    pub error: Option<String>,
}

/// Which pages a log keeps: so many from its start, and so many at its end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub start: u32,
    pub end: u32,
}

impl Layout {
    pub fn within(bytes: u64) -> Self {
        let pages = u32::try_from(bytes / PAGE_BYTES as u64).unwrap_or(u32::MAX).max(4);
        Self { start: pages / 2, end: pages - pages / 2 }
    }

    /// The first page of the end that is kept, once the page `last` is written.
    pub fn end_from(self, last: u64) -> u64 {
        last.saturating_sub(self.end.saturating_sub(1).into()).max(self.start.into())
    }

    /// The numbers from `from` to `to` of the pages that are kept, once the page `last` is written.
    pub(super) fn kept(
        self,
        from: u64,
        to: u64,
        last: u64,
    ) -> impl DoubleEndedIterator<Item = u64> {
        (from..to.min(self.start.into())).chain(from.max(self.end_from(last))..to)
    }

    /// The subject of a page. The pages of the end take turns on the same few.
    pub fn subject(self, subjects: &Subjects, name: &LogName, number: u64) -> String {
        let (start, end) = (u64::from(self.start), u64::from(self.end.max(1)));
        let place = number.checked_sub(start).map_or(number, |past| start + past % end);
        subjects.optional(OptionalAsset::Logs, format_args!("{name}.{place}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PageText {
    /// From 0.
    pub number: u64,
    /// How many bytes come before it in the log, the dropped ones included.
    pub offset: u64,
    /// The escape sequence for the style in which it begins.
    pub style: String,
    /// With escape sequences for styles, and no others.
    pub text: String,
}

impl PageText {
    /// The offset of what follows it.
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.text.len() as u64)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// Each page has it, since the oldest may be gone. Only the last has the `end`.
    pub log: LogInfo,
    pub layout: Layout,
    pub content: PageText,
}
