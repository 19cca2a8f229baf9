//! A command's output on its way from the guard to the executor.
//!
//! The guard reads as fast as the command writes, and passes the output on slowly enough to leave
//! the executor time for its other work. If too much gathers, it keeps the start and the end.

use std::{collections::VecDeque, io::Read, time::Duration};

use tokio::time::Instant;

const PIECE_BYTES: usize = 64 << 10;
/// The most that waits of the start, and of the end, however large the log may be.
const MOST_BYTES: u64 = 32 << 20;
/// How long output gathers. That of a quick command then travels with its exit.
const GATHER: Duration = Duration::from_millis(20);
/// The pause between two pieces.
pub(super) const PAUSE: Duration = Duration::from_millis(4);
/// The same once the log is full, when a piece only takes the place of an earlier one.
const PAUSE_WHEN_FULL: Duration = Duration::from_millis(50);

pub(super) struct OutputBuffer {
    start: VecDeque<u8>,
    /// How much more belongs to the start.
    start_room: usize,
    /// The bytes that were dropped between the two.
    dropped: u64,
    end: VecDeque<u8>,
    end_size: usize,
    /// How much more the log takes before it is full.
    log_room: u64,
    /// When the next piece is to be passed on. `None` while nothing waits.
    pub due: Option<Instant>,
}

impl OutputBuffer {
    pub fn new(log_bytes: u64) -> Self {
        let half = MOST_BYTES.min(log_bytes / 2) as usize;
        let (start, dropped, end, due) = Default::default();
        Self { start, start_room: half, dropped, end, end_size: half, log_room: log_bytes, due }
    }

    pub fn is_empty(&self) -> bool {
        self.start.is_empty() && self.end.is_empty()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (start, end) = bytes.split_at(bytes.len().min(self.start_room));
        self.start_room -= start.len();
        self.start.extend(start);
        self.end.extend(end);
        let excess = self.end.len().saturating_sub(self.end_size);
        self.end.drain(..excess);
        self.dropped += excess as u64;
        if self.due.is_none() && !self.is_empty() {
            self.due = Some(Instant::now() + GATHER);
        }
    }

    /// The next piece, and how many bytes were dropped before it.
    pub fn take(&mut self) -> Option<(u64, Vec<u8>)> {
        let (dropped, from) = match (self.start.is_empty(), self.end.is_empty()) {
            (false, _) => (0, &mut self.start),
            (true, false) => (std::mem::take(&mut self.dropped), &mut self.end),
            (true, true) => return None,
        };
        let mut piece = vec![0; from.len().min(PIECE_BYTES)];
        from.read_exact(&mut piece).ok()?;
        self.log_room = self.log_room.saturating_sub(piece.len() as u64);
        Some((dropped, piece))
    }

    /// Sets when the next piece is due.
    pub fn pause(&mut self) {
        let pause = if self.log_room > 0 { PAUSE } else { PAUSE_WHEN_FULL };
        self.due = (!self.is_empty()).then(|| Instant::now() + pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_too_much_the_start_and_the_end_wait_and_the_rest_is_counted() {
        let mut output_buffer = OutputBuffer::new(8);
        output_buffer.push(b"ab");
        assert_eq!(output_buffer.take(), Some((0, b"ab".into())));
        b"cdefghijklm".chunks(3).for_each(|bytes| output_buffer.push(bytes));
        let rest = Vec::from_iter(std::iter::from_fn(|| output_buffer.take()));
        assert_eq!(rest, [(0, b"cd".into()), (5, b"jklm".into())]);
    }
}
