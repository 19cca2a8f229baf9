//! A worker's stdout and stderr: each line goes to the executor's log and to the logs of the tasks
//! that it holds, and the end into errors.

use std::time::Duration;

use keylane_model::{Text, limits::OUTPUT_BYTES};
use tokio::time::Instant;
use tracing::{info, warn};

use crate::{
    action::secrets::Secrets,
    logs::{Cleaner, LogWriter},
};

/// Of a longer line, only the end is logged.
const LINE_BYTES: usize = 8 << 10;
/// More would crowd the executor's own lines out of its log.
const LINES_A_SECOND: u32 = 1000;
/// The most that is copied in a second to tasks beyond the first, each copy counting for at least
/// [`LEAST_COPY`]. Otherwise the work would grow with the square of `tasks`.
const COPIED_A_SECOND: usize = 4 << 20;
const LEAST_COPY: usize = 256;

pub(super) struct WorkerLog {
    route: Text,
    process: u64,
    pub secrets: Secrets,
    /// The line that has not ended yet.
    line: Vec<u8>,
    tail: Vec<u8>,
    /// When the current second began, and the lines since.
    second: (Instant, u32),
    /// In the current second.
    copied: usize,
    cleaner: Cleaner,
}

impl WorkerLog {
    pub fn new(route: Text, process: u64, secrets: Secrets) -> Self {
        let (line, tail, copied) = Default::default();
        let (cleaner, second) = (secrets.cleaner(), (Instant::now(), 0));
        Self { route, process, secrets, line, tail, second, copied, cleaner }
    }

    pub fn write<'a>(&mut self, bytes: &[u8], logs: impl Iterator<Item = &'a mut LogWriter>) {
        append(&mut self.tail, bytes, self.secrets.to_keep(OUTPUT_BYTES));
        if self.second.0.elapsed() >= Duration::from_secs(1) {
            (self.second, self.copied) = ((Instant::now(), 0), 0);
        }
        let spans = self.cleaner.feed(bytes);
        for (index, log) in logs.enumerate() {
            self.copied += if index > 0 { bytes.len().max(LEAST_COPY) } else { 0 };
            match index == 0 || self.copied <= COPIED_A_SECOND {
                true => log.write(&spans),
                false => log.skip(bytes.len() as u64),
            }
        }
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            append(&mut self.line, part, self.secrets.to_keep(LINE_BYTES));
            if part.ends_with(b"\n") {
                self.end_line();
            }
        }
    }

    /// The process has ended.
    pub fn finish<'a>(&mut self, logs: impl Iterator<Item = &'a mut LogWriter>) {
        let rest = self.cleaner.finish();
        logs.for_each(|log| log.write(&rest));
        self.end_line();
    }

    fn end_line(&mut self) {
        let (route, process, text) = (&*self.route, self.process, self.line.trim_ascii_end());
        if !text.is_empty() {
            if self.second.1 < LINES_A_SECOND {
                let line = self.secrets.mask(text, LINE_BYTES);
                info!(route, process, line, "worker says");
            } else if self.second.1 == LINES_A_SECOND {
                warn!(route, process, "a worker logs too fast; the rest of this second is dropped");
            }
            self.second.1 = self.second.1.saturating_add(1);
        }
        self.line.clear();
    }

    /// At most the last `bytes` that it wrote, with secrets masked.
    pub fn tail(&self, bytes: usize) -> String {
        self.secrets.mask(&self.tail, bytes)
    }

    /// What it wrote so far belongs to tasks that have ended.
    pub fn forget_tail(&mut self) {
        self.tail.clear();
    }
}

/// Appends, and keeps only the last `most` bytes.
fn append(kept: &mut Vec<u8>, bytes: &[u8], most: usize) {
    kept.extend_from_slice(&bytes[bytes.len().saturating_sub(most)..]);
    kept.drain(..kept.len().saturating_sub(most));
}
