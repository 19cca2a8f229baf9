//! Cuts one log into pages, and holds those that are not stored yet. There is no I/O here.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use keylane_service::logs::{Layout, LogEnd, LogInfo, PAGE_BYTES, Page, PageText, Span, Style};
use tokio::time::Instant;

/// While an executor's logs hold more than this in memory, each drops pages from its middle.
pub(super) const CROWDED_BYTES: usize = 64 << 20;
/// About what a log or a page takes beside its text.
const OVERHEAD: usize = 512;
/// When a page that is not full is first stored, and how often after that.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_millis(250);
/// The most full pages that a log gives before the other logs have their turn.
const PAGES_A_TURN: usize = 8;

pub(super) struct Pager {
    log: LogInfo,
    layout: Layout,
    /// Pages that will not change, oldest first.
    full: VecDeque<PageText>,
    open: PageText,
    style: Style,
    /// Whether the open page or the log's end has changed since it was last taken.
    has_changed: bool,
    due: Instant,
    /// The bytes in memory of all logs.
    memory: Arc<AtomicUsize>,
    /// Whether the shipper has it in its queue.
    pub is_queued: bool,
}

impl Pager {
    pub fn new(log: LogInfo, bytes: u64, memory: Arc<AtomicUsize>) -> Self {
        memory.fetch_add(OVERHEAD, Relaxed);
        let (layout, due) = (Layout::within(bytes), Instant::now() + FIRST_PAUSE);
        let (full, open, style, has_changed, is_queued) = Default::default();
        Self { log, layout, full, open, style, has_changed, due, memory, is_queued }
    }

    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    pub fn write(&mut self, span: &Span) {
        if span.style != self.style {
            let escape = span.style.escape();
            if self.open.text.len() + escape.len() > PAGE_BYTES {
                self.turn_page();
            }
            self.append(&escape);
            self.style = span.style;
        }
        let mut text = span.text.as_str();
        loop {
            let (fits, rest) =
                text.split_at(text.floor_char_boundary(PAGE_BYTES - self.open.text.len()));
            self.append(fits);
            if rest.is_empty() {
                return;
            }
            self.turn_page();
            text = rest;
        }
    }

    /// Leaves a gap, which readers see between two pages.
    pub fn skip(&mut self, bytes: u64) {
        if !self.open.text.is_empty() {
            self.turn_page();
        }
        self.open.offset += bytes;
        self.has_changed = true;
    }

    pub fn end(&mut self, end: LogEnd) {
        (self.log.end, self.has_changed) = (Some(end), true);
    }

    /// Adds the pages that are due to `pages`. They must be stored in this order.
    pub fn take_due(&mut self, now: Instant, pages: &mut Vec<Page>) {
        let is_due = self.log.end.is_some() || now >= self.due;
        // A log that is past its cap only replaces pages, so it is stored less often.
        let is_past_cap = self.layout.end_from(self.open.number) > self.layout.start.into();
        if !self.has_changed || (is_past_cap && !is_due) {
            return;
        }
        let layout = self.layout;
        for _ in 0..PAGES_A_TURN {
            let Some(content) = self.remove(0) else { break };
            pages.push(Page { log: LogInfo { end: None, ..self.log.clone() }, layout, content });
        }
        if is_due {
            self.due = now + PAUSE;
            if self.full.is_empty() {
                pages.push(Page { log: self.log.clone(), layout, content: self.open.clone() });
                self.has_changed = false;
            }
        }
    }

    fn append(&mut self, text: &str) {
        self.open.text.push_str(text);
        self.memory.fetch_add(text.len(), Relaxed);
        self.has_changed = true;
    }

    fn turn_page(&mut self) {
        let (number, offset) = (self.open.number + 1, self.open.end());
        let next = PageText { number, offset, style: self.style.escape(), text: String::new() };
        self.full.push_back(std::mem::replace(&mut self.open, next));
        let is_crowded = self.memory.fetch_add(OVERHEAD, Relaxed) > CROWDED_BYTES;
        let past_start = self.full.partition_point(|page| page.number < self.layout.start.into());
        if self.full.get(past_start).is_some_and(|it| it.number < self.layout.end_from(number)) {
            self.remove(past_start);
        } else if is_crowded && self.full.len() > 2 {
            self.remove(past_start.clamp(1, self.full.len() - 2));
        }
    }

    fn remove(&mut self, index: usize) -> Option<PageText> {
        let page = self.full.remove(index)?;
        self.memory.fetch_sub(page.text.len() + OVERHEAD, Relaxed);
        Some(page)
    }
}

impl Drop for Pager {
    fn drop(&mut self) {
        while self.remove(0).is_some() {}
        self.memory.fetch_sub(self.open.text.len() + OVERHEAD, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use keylane_model::Time;

    use super::*;

    /// The numbers of the pages that are stored of 20, if none could be until the log ended.
    fn stored(log_pages: usize, other_logs: usize) -> Vec<u64> {
        let memory = Arc::new(AtomicUsize::new(other_logs));
        let mut pager =
            Pager::new(LogInfo::default(), (log_pages * PAGE_BYTES) as u64, memory.clone());
        pager.write(&Span { text: "é".repeat(10 * PAGE_BYTES), style: Style::default() });
        pager.end(LogEnd { at: Time(1), error: None });
        let mut pages = Vec::new();
        while pager.has_changed() {
            pager.take_due(Instant::now(), &mut pages);
        }
        drop(pager);
        assert_eq!(memory.load(Relaxed), other_logs);
        assert_eq!(pages.iter().position(|page| page.log.end.is_some()), Some(pages.len() - 1));
        pages.iter().map(|page| page.content.number).collect()
    }

    #[test]
    fn what_waits_for_the_broker_is_bounded_and_has_the_start_and_the_end() {
        assert_eq!(stored(20, 0), Vec::from_iter(0..20));
        assert_eq!(stored(6, 0), [0, 1, 2, 17, 18, 19]);
        assert_eq!(stored(20, CROWDED_BYTES), [0, 18, 19]);
    }
}
