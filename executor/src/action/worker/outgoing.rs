//! The lines on their way to one process, and how much of them it has read.

use std::{
    collections::VecDeque,
    future::pending,
    io::{IoSlice, PipeReader, Read},
};

use bytes::{Buf, Bytes};
use tokio::{io::AsyncWriteExt, net::unix::pipe};

use crate::action::budget::Reservation;

/// The most lines in one write.
const LINES_A_WRITE: usize = 64;

pub(super) struct Outgoing {
    /// `None` once the worker's input is closed.
    pipe: Option<pipe::Sender>,
    /// A copy of the worker's end, for taking back what it has not read.
    their_end: PipeReader,
    /// Bounded by the tasks that the process holds, and by the budget for large bodies.
    lines: VecDeque<(Bytes, Option<Reservation>)>,
    queued: u64,
    written: u64,
}

impl Outgoing {
    pub fn new(pipe: pipe::Sender, their_end: PipeReader) -> Self {
        Self { pipe: Some(pipe), their_end, lines: VecDeque::new(), queued: 0, written: 0 }
    }

    /// Returns how many bytes come before this line.
    pub fn push(&mut self, line: Bytes, reservation: Option<Reservation>) -> u64 {
        let start = self.queued;
        self.queued += line.len() as u64;
        if self.pipe.is_some() {
            self.lines.push_back((line, reservation));
        }
        start
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// Writes some of what is queued, and never completes if nothing is. Cancelling it loses nothing.
    pub async fn write(&mut self) {
        let Some(pipe) = self.pipe.as_mut().filter(|_| !self.lines.is_empty()) else {
            return pending().await;
        };
        let lines = self.lines.iter().take(LINES_A_WRITE);
        let slices = Vec::from_iter(lines.map(|(line, _)| IoSlice::new(line)));
        let Ok(mut count) = pipe.write_vectored(&slices).await else { return self.close() };
        self.written += count as u64;
        while let Some((line, _)) = self.lines.front_mut() {
            if count < line.len() {
                return line.advance(count);
            }
            count -= line.len();
            self.lines.pop_front();
        }
    }

    /// The worker reads the end of file after what is already in the pipe.
    pub fn close(&mut self) {
        self.pipe = None;
        self.lines.clear();
    }

    /// Returns how many bytes were read. The rest is taken out of the pipe, so that nothing which the
    /// worker left running can still read it.
    pub fn take_back(mut self) -> u64 {
        self.close();
        let mut unread = Vec::new();
        // This could not be set sooner, because it also applies to the worker's end of the pipe.
        if rustix::io::ioctl_fionbio(&self.their_end, true).is_ok() {
            let _ = self.their_end.take(self.written).read_to_end(&mut unread);
        }
        self.written - unread.len() as u64
    }
}
