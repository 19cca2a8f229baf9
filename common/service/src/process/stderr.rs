//! Stderr behind a queue, so that a reader that stalls holds up nothing but one thread.
//!
//! A full queue drops its oldest lines, since the last ones before an exit matter most.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

const QUEUE_BYTES: usize = 4 << 20;
/// How long an exit waits for stderr to take the queued lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const DROPPED: &str = "keylane_log_lines_dropped_total";

static QUEUE: Mutex<Queue> = Mutex::new(Queue::new());
static QUEUED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    /// Lines that were dropped since the log last said so.
    unreported: u64,
    writer: Writer,
}

#[derive(Clone, Copy, PartialEq)]
enum Writer {
    /// The process is no service, so it writes to stderr itself.
    Absent,
    Idle,
    Busy,
}

impl Queue {
    const fn new() -> Self {
        Self { lines: VecDeque::new(), bytes: 0, unreported: 0, writer: Writer::Absent }
    }

    /// Returns how many older lines had to go.
    fn push(&mut self, line: Vec<u8>) -> u64 {
        let mut dropped = 0;
        while self.bytes + line.len() > QUEUE_BYTES && self.pop().is_some() {
            dropped += 1;
        }
        self.bytes += line.len();
        self.lines.push_back(line);
        self.unreported += dropped;
        dropped
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        self.lines.pop_front().inspect(|line| self.bytes -= line.len())
    }
}

fn queue() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the thread that writes. Call it once.
pub(super) fn start() {
    let mut queue = queue();
    if std::thread::Builder::new().name("logs".into()).spawn(write_for_ever).is_ok() {
        queue.writer = Writer::Busy;
    }
}

pub(super) fn describe_metrics() {
    metrics::describe_counter!(DROPPED, "Log lines that stderr did not take in time, or refused.");
    metrics::counter!(DROPPED).increment(0);
}

/// Writes whole lines to stderr. In a service it never waits.
pub fn write_stderr(lines: Vec<u8>) {
    let mut queue = queue();
    if queue.writer == Writer::Absent {
        drop(queue);
        return drop(io::stderr().write_all(&lines));
    }
    let dropped = queue.push(lines);
    let was = std::mem::replace(&mut queue.writer, Writer::Busy);
    drop(queue);
    if was == Writer::Idle {
        QUEUED.notify_one();
    }
    if dropped > 0 {
        metrics::counter!(DROPPED).increment(dropped);
    }
}

/// When it is dropped, it waits for the queued lines to be written. Hold it until the process ends.
#[must_use = "it flushes when it is dropped"]
pub struct FlushOnDrop;

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        let is_busy = |queue: &mut Queue| queue.writer == Writer::Busy;
        drop(WRITTEN.wait_timeout_while(queue(), FLUSH_TIMEOUT, is_busy));
    }
}

fn write_for_ever() {
    loop {
        let mut queue = queue();
        if let Some(line) = queue.pop() {
            drop(queue);
            // This loss is only counted, because a line about it would be refused too.
            if io::stderr().write_all(&line).is_err() {
                metrics::counter!(DROPPED).increment(1);
            }
        } else if queue.unreported > 0 {
            let lines = std::mem::take(&mut queue.unreported);
            drop(queue);
            tracing::warn!(lines, "log lines were dropped, because stderr was not read in time");
        } else {
            queue.writer = Writer::Idle;
            WRITTEN.notify_all();
            drop(QUEUED.wait_while(queue, |queue| queue.writer == Writer::Idle));
        }
    }
}
