//! One page of a long answer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most rows in one page.
pub const PAGE_ROWS: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub rows: Vec<T>,
    /// Whether rows follow the last one.
    pub more: bool,
}

impl<T> Page<T> {
    /// The first `limit` of these rows, and at most [`PAGE_ROWS`].
    pub fn of(mut rows: impl Iterator<Item = T>, limit: usize) -> Self {
        let first = rows.by_ref().take(limit.min(PAGE_ROWS)).collect();
        Self { rows: first, more: rows.next().is_some() }
    }
}
