//! Keeps the inputs of new events in memory until they finish or are offloaded.

use std::collections::BTreeMap;

use bytes::Bytes;
use keylane_core::InputRef;
use keylane_model::Seq;

/// Above this size, inputs are offloaded however new they are.
const CROWDED_BYTES: usize = 12 << 20;
/// Above this size, intake waits for a running offload.
const FULL_BYTES: usize = 24 << 20;
/// The bytes that the allocator and the map add to each input.
pub const OVERHEAD: usize = 96;

#[derive(Default)]
pub struct InputCache {
    inputs: BTreeMap<Seq, Bytes>,
    bytes: usize,
}

impl InputCache {
    pub fn keep(&mut self, seq: Seq, input: Bytes) {
        // The hard limit is higher than `FULL_BYTES`, to leave room for events that were admitted
        // before intake saw that the cache was full.
        if self.bytes < 2 * FULL_BYTES {
            self.bytes += input.len() + OVERHEAD;
            self.inputs.insert(seq, input);
        }
    }

    pub fn take(&mut self, seq: Seq) -> Option<Bytes> {
        self.inputs.remove(&seq).inspect(|input| self.bytes -= input.len() + OVERHEAD)
    }

    pub fn fill(&self, input_ref: &mut InputRef) {
        input_ref.input =
            input_ref.input.take().or_else(|| self.inputs.get(&input_ref.seq).cloned());
    }

    pub fn newest(&self) -> impl Iterator<Item = Seq> {
        self.inputs.keys().rev().copied()
    }

    pub fn count(&self) -> usize {
        self.inputs.len()
    }

    pub fn is_crowded(&self) -> bool {
        self.bytes > CROWDED_BYTES
    }

    pub fn is_full(&self) -> bool {
        self.bytes > FULL_BYTES
    }
}
