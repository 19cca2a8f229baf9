//! Objects: immutable bytes in chunks, each chunk on a subject of its own.
//!
//! Unlike the broker's own object store, this leaves no marker behind a delete, lists what a
//! failed put left, and writes chunks side by side. Writing a chunk again replaces it.

use std::{collections::BTreeSet, fmt::Display};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream, stream::FuturesUnordered};
use keylane_model::{Body, ObjectRef, ObjectStore, limits::PACK_BYTES, subjects::Asset};

use super::{
    api::{Expect, Lookup},
    error::BrokerError,
    handle::Broker,
};

const CHUNKS_IN_FLIGHT: usize = 8;

impl Broker {
    fn store_stream(&self, store: ObjectStore) -> String {
        self.subjects().stream(Asset::Objects(store))
    }

    /// `chunk` holds at most [`PACK_BYTES`].
    pub async fn put_chunk(
        &self,
        object: ObjectRef,
        index: impl Display,
        chunk: Bytes,
    ) -> Result<(), BrokerError> {
        self.store(&self.subjects().chunk(object, index), chunk, Expect::Anything).await.map(drop)
    }

    pub async fn chunk(
        &self,
        object: ObjectRef,
        index: impl Display,
    ) -> Result<Option<Bytes>, BrokerError> {
        let subject = self.subjects().chunk(object, index);
        let message =
            self.stored_message(&self.store_stream(object.store), Lookup::LastOn(&subject)).await;
        Ok(message?.map(|message| message.payload))
    }

    /// An inline body, or the first chunk of a large one. It is empty if that is gone.
    pub async fn start_of(&self, body: &Body) -> Result<Bytes, BrokerError> {
        match body {
            Body::Inline(bytes) => Ok(bytes.clone()),
            Body::Object { object, .. } => Ok(self.chunk(*object, 0).await?.unwrap_or_default()),
        }
    }

    /// Stores `bytes` under a name from [`new_object`](crate::random::new_object).
    /// A failed put may leave chunks.
    pub async fn put_object(&self, object: ObjectRef, bytes: Bytes) -> Result<Body, BrokerError> {
        let mut chunks = 0..bytes.len().div_ceil(PACK_BYTES);
        let (mut in_flight, mut result) = (FuturesUnordered::new(), Ok(()));
        // After a failure the chunks in flight are still awaited, so that none is stored after the
        // caller has deleted the object.
        loop {
            while result.is_ok()
                && in_flight.len() < CHUNKS_IN_FLIGHT
                && let Some(index) = chunks.next()
            {
                let start = index * PACK_BYTES;
                let chunk = bytes.slice(start..bytes.len().min(start + PACK_BYTES));
                in_flight.push(self.put_chunk(object, index, chunk));
            }
            let Some(put) = in_flight.next().await else { break };
            result = result.and(put);
        }
        result?;
        Ok(Body::Object { object, len: bytes.len() as u64 })
    }

    /// A body's bytes, or `None` if its object is gone.
    pub async fn body(&self, body: &Body) -> Result<Option<Bytes>, BrokerError> {
        let (object, len) = match body {
            Body::Inline(bytes) => return Ok(Some(bytes.clone())),
            Body::Object { object, len } => (*object, *len as usize),
        };
        let mut chunks = stream::iter(0..len.div_ceil(PACK_BYTES))
            .map(|index| self.chunk(object, index))
            .buffered(CHUNKS_IN_FLIGHT);
        let mut bytes = Vec::with_capacity(len);
        while let Some(Some(chunk)) = chunks.try_next().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes.len() == len).then(|| bytes.into()))
    }

    pub async fn delete_object(&self, object: ObjectRef) -> Result<(), BrokerError> {
        let chunks = self.subjects().chunk(object, ">");
        self.purge_subject(&self.store_stream(object.store), &chunks).await
    }

    /// Every object that has a numbered chunk on the store. A chunk whose name has a dot is not
    /// listed, so an object can have very many of those.
    pub async fn objects(&self, store: ObjectStore) -> Result<BTreeSet<ObjectRef>, BrokerError> {
        let chunks = format!("{}.*.*", self.subjects().store(store));
        let chunks = self.stored_subjects(&self.store_stream(store), &chunks).await?;
        let name = |chunk: &String| u64::from_str_radix(chunk.rsplit('.').nth(1)?, 16).ok();
        Ok(chunks.keys().filter_map(name).map(|name| ObjectRef { store, name }).collect())
    }
}
