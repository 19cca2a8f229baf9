//! The socket between an executor and a guard.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use keylane_model::codec;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

/// Carries frames. Each holds the lengths of a message and of a payload, and then both.
pub(super) struct GuardSocket {
    stream: UnixStream,
    unread: BytesMut,
    /// Frames that were queued.
    unsent: BytesMut,
}

impl From<UnixStream> for GuardSocket {
    fn from(stream: UnixStream) -> Self {
        Self { stream, unread: BytesMut::new(), unsent: BytesMut::new() }
    }
}

impl GuardSocket {
    pub fn new(stream: std::os::unix::net::UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(UnixStream::from_std(stream)?.into())
    }

    /// Sends what is queued, and then this frame.
    pub async fn send(&mut self, message: &impl Serialize, payload: &[u8]) -> io::Result<()> {
        self.queue_head(message, payload.len())?;
        let mut frames = Buf::chain(std::mem::take(&mut self.unsent), payload);
        self.stream.write_all_buf(&mut frames).await
    }

    /// Never waits. The frame goes out during the next [`Self::receive`] or [`Self::send`].
    pub fn queue(&mut self, message: &impl Serialize, payload: &[u8]) {
        if self.queue_head(message, payload.len()).is_ok() {
            self.unsent.extend_from_slice(payload);
        }
    }

    pub fn has_queued(&self) -> bool {
        !self.unsent.is_empty()
    }

    fn queue_head(&mut self, message: &impl Serialize, payload_bytes: usize) -> io::Result<()> {
        // Both ends are the same program, or agree on the version in a handover's address, so a
        // message needs no format.
        let mut encoded = Vec::new();
        codec::write_into(message, &mut encoded)?;
        let lengths = [encoded.len(), payload_bytes].map(|length| (length as u64).to_be_bytes());
        self.unsent.reserve(16 + encoded.len());
        self.unsent.extend_from_slice(lengths.as_flattened());
        self.unsent.extend_from_slice(&encoded);
        Ok(())
    }

    /// `None` once the other side is gone. Cancelling it loses nothing.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<(T, Bytes)> {
        loop {
            let mut missing = 0;
            if let Some(mut lengths) = self.unread.get(..16) {
                let (message, payload) = (lengths.get_u64() as usize, lengths.get_u64() as usize);
                missing = (16 + message + payload).saturating_sub(self.unread.len());
                if missing == 0 {
                    let frame = self.unread.split_to(16 + message + payload).freeze();
                    // A copy, so that the buffer of a large payload is freed with it.
                    self.unread = BytesMut::from(&self.unread[..]);
                    let decoded = codec::read(&frame[16..16 + message]).ok()?;
                    return Some((decoded, frame.slice(16 + message..)));
                }
            }
            self.unread.reserve(missing.max(4096));
            let (mut reader, mut writer) = self.stream.split();
            tokio::select! {
                biased;
                read = reader.read_buf(&mut self.unread) => {
                    read.ok().filter(|read| *read > 0)?;
                }
                written = writer.write_buf(&mut self.unsent), if !self.unsent.is_empty() => {
                    if written.is_err() {
                        self.unsent.clear();
                    }
                }
            }
        }
    }
}
