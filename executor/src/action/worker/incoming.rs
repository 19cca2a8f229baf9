//! Reads one of the pipes that a worker writes to.

use std::future::pending;

use tokio::{io::AsyncReadExt, net::unix::pipe};

pub(super) const READ_BYTES: usize = 16 << 10;

pub(super) struct Incoming {
    /// `None` after its end.
    pipe: Option<pipe::Receiver>,
    buffer: Vec<u8>,
}

impl Incoming {
    pub fn new(pipe: pipe::Receiver) -> Self {
        Self { pipe: Some(pipe), buffer: vec![0; READ_BYTES] }
    }

    /// Gives no bytes at the end of file, and never completes after that.
    pub async fn read(&mut self) -> &[u8] {
        let Some(pipe) = &mut self.pipe else { return pending().await };
        let count = pipe.read(&mut self.buffer).await.unwrap_or(0);
        if count == 0 {
            self.pipe = None;
        }
        &self.buffer[..count]
    }

    /// Reads what the pipe holds now, of which the runtime may not have heard yet.
    pub fn read_rest(&mut self, reads: usize, mut each: impl FnMut(&[u8])) {
        let Some(pipe) = &self.pipe else { return };
        for _ in 0..reads {
            let Ok(count @ 1..) = rustix::io::read(pipe, &mut self.buffer[..]) else { return };
            each(&self.buffer[..count]);
        }
    }
}
