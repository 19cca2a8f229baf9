//! Tables, and long lists that are printed page by page.

use std::io::IsTerminal;

use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};
use keylane_model::{
    text::{printable, printable_json},
    view::PAGE_ROWS,
};
use serde::Serialize;

use super::terminal::{Tone, line, note, paint, raw};
use crate::args::Format;

/// Fits a terminal's width; piped, a row is one line. With no rows it prints nothing.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    if std::io::stdout().is_terminal() && table.width().is_some_and(|width| width >= 40) {
        table.set_content_arrangement(ContentArrangement::Dynamic);
    }
    for row in rows {
        table.add_row(row.map(|cell| printable(&cell).into_owned()));
    }
    if table.is_empty() {
        return;
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    // Never wrap this column: it holds the id or key, which people copy.
    table.set_constraints([ColumnConstraint::ContentWidth]);
    let lines = table.lines().enumerate().map(|(index, line)| {
        let tone = if index == 0 { Tone::Strong } else { Tone::Plain };
        paint(line.trim_end(), tone, &std::io::stdout()) + "\n"
    });
    raw(&lines.collect::<String>());
}

/// Prints a table for each page, or one JSON array over all pages, so that only one page is in
/// memory.
pub struct PagedList {
    format: Format,
    limit: usize,
    printed: usize,
}

impl PagedList {
    pub fn new(format: Format, limit: usize) -> Self {
        Self { format, limit, printed: 0 }
    }

    /// The size of the next page; 0 at the limit.
    pub fn wanted(&self) -> usize {
        self.limit.saturating_sub(self.printed).min(PAGE_ROWS)
    }

    pub fn page<T: Serialize, const N: usize>(
        &mut self,
        rows: &[T],
        header: [&str; N],
        cells: impl Fn(&T) -> [String; N],
    ) -> anyhow::Result<()> {
        if self.format.json {
            let mut text = String::new();
            for (index, row) in rows.iter().enumerate() {
                text += if self.printed + index == 0 { "[\n" } else { ",\n" };
                text += &printable_json(&serde_json::to_string(row)?);
            }
            raw(&text);
        } else {
            table(header, rows.iter().map(cells));
        }
        self.printed += rows.len();
        Ok(())
    }

    /// Ends the list. `empty` is the message to print if there were no rows.
    pub fn finish(self, more: bool, empty: &str) {
        match (self.format.json, self.printed) {
            (true, 0) => raw("[]\n"),
            (true, _) => raw("\n]\n"),
            (false, 0) => line(empty),
            (false, _) => {}
        }
        if more {
            note(format!("More follow these {}; see --limit and --all.", self.printed));
        }
    }
}
