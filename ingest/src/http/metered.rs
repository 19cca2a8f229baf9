//! Keeps each connection's buffer small, since there may be thousands of connections.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};

use super::connections::{Connection, Connections};

/// Hyper doubles its buffer whenever a read fills the first 8 KiB, so each read stays below that.
const READ_BYTES: usize = (8 << 10) - 1;

/// A stream that reads in small steps, and reads a large request head only when there is room.
pub(super) struct Metered<'a, S> {
    stream: Take<S>,
    connections: &'a Connections,
    connection: &'a Connection,
    waiting: Option<BoxFuture<'a, ()>>,
}

impl<'a, S: AsyncRead> Metered<'a, S> {
    pub fn new(stream: S, connections: &'a Connections, connection: &'a Connection) -> Self {
        Self { stream: stream.take(0), connections, connection, waiting: None }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<'_, S> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, connections, connection, waiting } = self.get_mut();
        let (connections, connection) = (*connections, *connection);
        if connection.may_read() == 0 {
            let room = || Box::pin(connections.make_room_for_head(connection)) as BoxFuture<()>;
            ready!(waiting.get_or_insert_with(room).as_mut().poll(context));
        }
        *waiting = None;
        let limit = READ_BYTES.min(connection.may_read());
        stream.set_limit(limit as u64);
        ready!(Pin::new(&mut *stream).poll_read(context, buffer))?;
        connection.note_read(limit - stream.limit() as usize);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Metered<'_, S> {
    fn writer(self: Pin<&mut Self>) -> Pin<&mut S> {
        Pin::new(self.get_mut().stream.get_mut())
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Metered<'_, S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.get_ref().is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer().poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer().poll_shutdown(context)
    }
}
