//! Writes and loads snapshots chunk by chunk, so that the encoded state is never in memory whole.

use std::io::{self, BufWriter, Read, Write};

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream};
use keylane_core::{State, journal, journal::Snapshot};
use keylane_model::{ObjectRef, ObjectStore, codec::CodecError, limits::PACK_BYTES};
use keylane_service::{blocking, broker::BrokerError};

use crate::context::Context;

/// The job that fails while no snapshot can be stored.
pub const JOB: &str = "cannot write to SNAPSHOTS";
const CHUNKS_IN_FLIGHT: usize = 4;

pub fn object(snapshot: Snapshot) -> ObjectRef {
    ObjectRef { store: ObjectStore::Snapshots, name: snapshot.object }
}

pub async fn write(
    context: &Context,
    object: ObjectRef,
    state: State,
    covers: u64,
) -> Result<Snapshot, BrokerError> {
    let (mut chunks, encoding) = blocking::produce(CHUNKS_IN_FLIGHT, move |sink| {
        let mut out = BufWriter::with_capacity(PACK_BYTES, ChunkWriter(sink));
        journal::write_snapshot(&state, &mut out).and_then(|()| out.flush())
    });
    let mut snapshot = Snapshot { object: object.name, chunks: 0, bytes: 0, covers };
    while let Some(chunk) = chunks.recv().await {
        snapshot.bytes += chunk.len() as u64;
        if let Err(error) = context.broker.put_chunk(object, snapshot.chunks as usize, chunk).await
        {
            // If the deletion fails too, the sweep for orphans deletes the object later.
            let _ = context.broker.delete_object(object).await;
            return Err(error);
        }
        snapshot.chunks += 1;
    }
    let encoded = encoding.await.map_err(io::Error::other).flatten();
    encoded.map(|()| snapshot).map_err(|error| BrokerError::Unreachable(error.to_string()))
}

pub async fn load(
    context: &Context,
    snapshot: Snapshot,
) -> Result<Result<State, CodecError>, BrokerError> {
    let (sender, decoding) = blocking::consume(CHUNKS_IN_FLIGHT, |chunks| {
        journal::read_snapshot(&mut ChunkReader { chunks, current: Bytes::new() })
    });
    let mut fetched = stream::iter(0..snapshot.chunks as usize)
        .map(|index| context.broker.chunk(object(snapshot), index))
        .buffered(CHUNKS_IN_FLIGHT);
    while let Some(chunk) = fetched.next().await {
        let Some(chunk) = chunk? else {
            return Ok(Err(CodecError::Damaged("a chunk is missing".into())));
        };
        if sender.send(chunk).await.is_err() {
            break;
        }
    }
    drop(sender);
    Ok(decoding.await.unwrap_or_else(|panic| Err(CodecError::Damaged(panic.to_string()))))
}

struct ChunkWriter(blocking::Sink<Bytes>);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(PACK_BYTES)];
        let wanted = self.0(Bytes::copy_from_slice(chunk));
        wanted.then_some(chunk.len()).ok_or(io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ChunkReader {
    chunks: blocking::Source<Bytes>,
    current: Bytes,
}

impl Read for ChunkReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() {
            self.current = self.chunks.next().unwrap_or_default();
        }
        let count = into.len().min(self.current.len());
        self.current.copy_to_slice(&mut into[..count]);
        Ok(count)
    }
}
