//! A stretch of a log as readers get it, and how it is put together from pages. This is public JSON.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::{
    escapes::EscapeFilter,
    page::{LogInfo, PageText},
    style::Span,
};

/// A place in a log. The default is its start. As text it is safe in a URL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", extend("pattern" = "^[0-9]+-[0-9]+$"))]
pub struct Cursor {
    pub(super) page: u64,
    pub(super) offset: u64,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.page, self.offset)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let cursor = text.split_once('-').and_then(|(page, offset)| {
            Some(Self { page: page.parse().ok()?, offset: offset.parse().ok()? })
        });
        cursor.ok_or("that is no place in a log; take an excerpt's `earlier` or `next`")
    }
}

impl TryFrom<String> for Cursor {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl Serialize for Cursor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Part {
    /// It may begin or end inside a line.
    Text(Span),
    /// About this many bytes are missing here.
    Dropped { dropped: u64 },
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Excerpt {
    pub log: LogInfo,
    pub parts: Vec<Part>,
    /// The place to read before. There is none at the log's start, nor in what was read forwards.
    pub earlier: Option<Cursor>,
    /// The place to read on from.
    pub next: Cursor,
    /// Whether more than this is stored already. If not, and the log has its `end`, that was all.
    pub more: bool,
}

/// The parts of `pages` from the offset `from`, with every gap marked up to the offset `to`.
pub(super) fn parts(pages: &[PageText], mut from: u64, to: u64) -> Vec<Part> {
    let mut parts = Vec::new();
    let mark_gap = |parts: &mut Vec<Part>, from: u64, to: u64| match parts.last_mut() {
        _ if to <= from => {}
        Some(Part::Dropped { dropped }) => *dropped += to - from,
        _ => parts.push(Part::Dropped { dropped: to - from }),
    };
    for page in pages {
        mark_gap(&mut parts, from, page.offset);
        let seen = from.saturating_sub(page.offset).min(page.text.len() as u64);
        let (seen, new) = page.text.as_bytes().split_at(seen as usize);
        let mut filter = EscapeFilter::default();
        filter.feed(&[page.style.as_bytes(), seen].concat());
        parts.extend(filter.feed(new).into_iter().map(Part::Text));
        from = from.max(page.end());
    }
    mark_gap(&mut parts, from, to);
    parts
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reader_goes_on_inside_a_page_in_its_style_and_sees_each_gap() {
        let page = |offset, style: &str, text: &str| PageText {
            number: 0,
            offset,
            style: style.into(),
            text: text.into(),
        };
        let pages = [page(0, "", "\x1b[32mab"), page(17, "", ""), page(27, "\x1b[1m", "c\x1b[2J")];
        assert_eq!(
            json!(parts(&pages, 6, 35)),
            json!([{ "text": "b", "fg": 2 }, { "dropped": 20 }, { "text": "c", "bold": true }, { "dropped": 3 }])
        );
    }
}
