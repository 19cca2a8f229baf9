//! Prints a log: its text on stdout, and whose it is and how it ended on stderr.

use anyhow::Result;
use keylane_service::logs::{Excerpt, LogEnd, LogInfo, Part};

use crate::{
    args::Format,
    output::{self, Tone, describe},
};

pub(super) struct Printer {
    format: Format,
    is_inside_line: bool,
}

impl Printer {
    pub fn begin(log: &LogInfo, format: Format) -> Self {
        let LogInfo { id, key, route, attempt, started, .. } = log;
        let at = describe::moment(*started);
        output::note(format!("Attempt {attempt} of {id} on route {route}, key {key}, at {at}."));
        if log.shared {
            output::note("Its worker takes several tasks at once, so lines may be about others.");
        }
        Self { format, is_inside_line: false }
    }

    pub fn print(&mut self, excerpt: &Excerpt) -> Result<()> {
        if self.format.json {
            let is_last = !excerpt.more && excerpt.log.end.is_some();
            let has_news = is_last || !excerpt.parts.is_empty();
            return if has_news { output::json_line(excerpt) } else { Ok(()) };
        }
        let mut spans = Vec::new();
        for part in &excerpt.parts {
            match part {
                Part::Text(span) => {
                    self.is_inside_line = !span.text.ends_with('\n');
                    spans.push(span);
                }
                Part::Dropped { dropped } => {
                    output::raw(&output::styled(spans.drain(..)));
                    self.end_line();
                    let mark = format!("[keylane: {} dropped]", describe::count(*dropped, "byte"));
                    output::toned(&[(Tone::Caution, &mark)]);
                }
            }
        }
        output::raw(&output::styled(spans));
        Ok(())
    }

    /// `otherwise` is said of a log that has no end.
    pub fn end(mut self, log: &LogInfo, otherwise: &str) {
        self.end_line();
        let Some(LogEnd { at, error }) = &log.end else { return output::note(otherwise) };
        let took = describe::span(at.since(log.started));
        match error {
            None => output::note(format!("Done after {took}.")),
            Some(error) => output::note(format!("Ended after {took}: {error}.")),
        }
    }

    fn end_line(&mut self) {
        if std::mem::take(&mut self.is_inside_line) {
            output::raw("\n");
        }
    }
}
