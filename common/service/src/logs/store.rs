//! Finds and reads logs. It needs only the broker: no consumer, executor or coordinator.

use std::{cmp::Reverse, collections::BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use keylane_model::subjects::OptionalAsset;

use super::{
    excerpt::{Cursor, Excerpt, parts},
    name::{LogFilter, LogName},
    page::{LogInfo, Page, PageText},
};
use crate::broker::{Broker, BrokerError, Lookup, code};

/// An excerpt has up to this many pages, which is 256 KiB of text.
const PAGES_AT_ONCE: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error(
        "no logs are kept, since the broker has no stream {0}. A coordinator of release 0.2 or \
         later creates it if a route runs a command or a worker, or else says in its log why not"
    )]
    Off(String),
    #[error("the log is no longer kept; it is older than `history`, or made room for newer ones")]
    Gone,
    #[error(transparent)]
    Broker(#[from] BrokerError),
}

#[derive(Clone)]
pub struct LogStore {
    broker: Broker,
    stream: String,
}

impl LogStore {
    pub fn new(broker: &Broker) -> Self {
        let stream = broker.subjects().optional_stream(OptionalAsset::Logs);
        Self { broker: broker.clone(), stream }
    }

    /// Up to `most` logs, the latest dispatch first. An attempt that wrote nothing has none. The cost
    /// grows with all that match, so give an id or a fence.
    pub async fn list(&self, filter: &LogFilter, most: usize) -> Result<Vec<LogInfo>, LogError> {
        let (pattern, prefix) = (self.matching(filter, "*"), self.subject(""));
        let pages = self.broker.stored_subjects(&self.stream, &pattern).await;
        let names = pages.map_err(|error| self.explain(error))?.into_keys().filter_map(|subject| {
            subject.strip_prefix(&prefix)?.rsplit_once('.')?.0.parse::<LogName>().ok()
        });
        let names = BTreeSet::from_iter(names.map(|name| (Reverse(name.fence()), name)));
        let lasts = stream::iter(names.into_iter().take(most))
            .map(|(_, name)| self.last_on(self.subject(format!("{name}.*"))))
            .buffered(PAGES_AT_ONCE);
        let lasts: Vec<_> = lasts.try_collect().await?;
        Ok(lasts.into_iter().flatten().map(|page| page.log).collect())
    }

    /// The log that was written to last.
    pub async fn latest(&self, filter: &LogFilter) -> Result<Option<LogInfo>, LogError> {
        Ok(self.last_on(self.matching(filter, "*")).await?.map(|page| page.log))
    }

    /// The stream's end, from which [`Self::begun_after`] finds the logs that are yet to begin.
    pub async fn position(&self) -> Result<u64, LogError> {
        let info = self.broker.stream_info(&self.stream).await;
        Ok(info.map_err(|error| self.explain(error))?.state.last_seq)
    }

    /// The next log whose first page was written after `position`, which it moves on. A log comes
    /// again each time that this page grows.
    pub async fn begun_after(
        &self,
        filter: &LogFilter,
        position: &mut u64,
    ) -> Result<Option<LogInfo>, LogError> {
        let pattern = self.matching(filter, "0");
        let found = self.broker.message(&self.stream, Lookup::From(*position + 1, &pattern)).await;
        let Some(message) = found.map_err(|error| self.explain(error))? else { return Ok(None) };
        *position = message.seq;
        Ok(serde_json::from_slice::<Page>(&message.payload).ok().map(|page| page.log))
    }

    /// What follows the cursor. To follow a log, call it again with each `next`.
    pub async fn read_from(&self, name: &LogName, from: Cursor) -> Result<Excerpt, LogError> {
        let last = self.last_page(name).await?;
        let newest = last.content.number;
        let numbers = last.layout.kept(from.page, newest.saturating_add(1), newest);
        let numbers = Vec::from_iter(numbers.take(PAGES_AT_ONCE));
        let pages = self.pages(&last, &numbers).await?;
        let reached = numbers.last().copied().filter(|&number| number < newest);
        let next = Cursor {
            page: reached.map_or(newest, |number| number + 1),
            offset: pages.last().map_or(0, PageText::end).max(from.offset),
        };
        let parts = parts(&pages, from.offset, next.offset);
        Ok(Excerpt { log: last.log, parts, earlier: None, next, more: reached.is_some() })
    }

    /// The end of what is stored so far.
    pub async fn read_end(&self, name: &LogName) -> Result<Excerpt, LogError> {
        let last = self.last_page(name).await?;
        let end = Cursor { page: last.content.number, offset: last.content.end() };
        let excerpt = self.before(last, Cursor { page: end.page.saturating_add(1), ..end }).await?;
        Ok(Excerpt { next: end, more: false, ..excerpt })
    }

    /// What comes before an excerpt, given its `earlier`.
    pub async fn read_before(&self, name: &LogName, to: Cursor) -> Result<Excerpt, LogError> {
        self.before(self.last_page(name).await?, to).await
    }

    async fn before(&self, last: Page, to: Cursor) -> Result<Excerpt, LogError> {
        let newest = last.content.number;
        let numbers = last.layout.kept(0, to.page.min(newest.saturating_add(1)), newest);
        let mut numbers = Vec::from_iter(numbers.rev().take(PAGES_AT_ONCE));
        numbers.reverse();
        let pages = self.pages(&last, &numbers).await?;
        let offset = pages.first().map_or(to.offset, |page| page.offset);
        let earlier =
            numbers.first().filter(|&&page| page > 0).map(|&page| Cursor { page, offset });
        let parts = parts(&pages, earlier.map_or(0, |cursor| cursor.offset), to.offset);
        Ok(Excerpt { log: last.log, parts, earlier, next: to, more: true })
    }

    /// Those of the pages that are stored.
    async fn pages(&self, last: &Page, numbers: &[u64]) -> Result<Vec<PageText>, LogError> {
        let page = |number: u64| async move {
            // It may have grown since, and then would not agree with the `end` that was read.
            if number == last.content.number {
                return Ok(Some(last.content.clone()));
            }
            let subject = last.layout.subject(self.broker.subjects(), &last.log.name, number);
            let content = self.last_on(subject).await?.map(|page| page.content);
            Ok::<_, LogError>(content.filter(|content| content.number == number))
        };
        let pages = futures_util::future::try_join_all(numbers.iter().copied().map(page)).await?;
        Ok(pages.into_iter().flatten().collect())
    }

    /// Pages are stored in their order, so the one that was stored last is the log's last.
    async fn last_page(&self, name: &LogName) -> Result<Page, LogError> {
        self.last_on(self.subject(format!("{name}.*"))).await?.ok_or(LogError::Gone)
    }

    /// A message that is no page counts as missing.
    async fn last_on(&self, subject: String) -> Result<Option<Page>, LogError> {
        let message = self.broker.message(&self.stream, Lookup::LastOn(&subject)).await;
        let message = message.map_err(|error| self.explain(error))?;
        Ok(message.and_then(|message| serde_json::from_slice(&message.payload).ok()))
    }

    fn matching(&self, filter: &LogFilter, page: &str) -> String {
        self.subject(format!("{}.*.{page}", filter.tokens()))
    }

    fn subject(&self, rest: impl std::fmt::Display) -> String {
        self.broker.subjects().optional(OptionalAsset::Logs, rest)
    }

    fn explain(&self, error: BrokerError) -> LogError {
        match error.code() {
            Some(code::STREAM_NOT_FOUND) => LogError::Off(self.stream.clone()),
            _ => error.into(),
        }
    }
}
