//! Gathers inputs into packs for ASIDE. Each pack becomes an object with a single chunk.

use bytes::Bytes;
use keylane_core::InputLocation;
use keylane_model::codec;
use keylane_service::random::nonce;

use super::aside::{NewObject, stored_size};

/// At least what a pack's encoding adds to each input, and to all of them together.
const FRAMING: u64 = 8;

/// A pack is read whole to get one input, so it is small. The rest of it serves as read-ahead. It
/// must also fit the reserve of a small stream, or it could not be repacked.
pub fn pack_bytes(aside_cap: u64) -> u64 {
    (aside_cap / 32).min(64 << 10)
}

#[derive(Default)]
pub struct Packer {
    packs: Vec<(u64, Vec<Bytes>)>,
    last_bytes: u64,
    bytes: u64,
}

impl Packer {
    /// At least the room that pushing this input would add.
    pub fn room_for(input: &[u8]) -> u64 {
        stored_size(input.len() as u64 + 2 * FRAMING)
    }

    pub fn push(&mut self, input: Bytes, aside_cap: u64) -> InputLocation {
        let bytes = input.len() as u64 + FRAMING;
        if self.packs.is_empty() || self.last_bytes + bytes > pack_bytes(aside_cap) {
            self.packs.push((nonce(), Vec::new()));
            self.last_bytes = 0;
            self.bytes += stored_size(FRAMING);
        }
        self.last_bytes += bytes;
        self.bytes += bytes;
        let (object, inputs) = self.packs.last_mut().expect("just made");
        inputs.push(input);
        InputLocation::Aside { object: *object, item: inputs.len() as u32 - 1 }
    }

    /// At least the room that the packs take in the stream.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn objects(&self) -> Vec<NewObject> {
        self.packs.iter().map(|(name, inputs)| (*name, codec::encode(inputs))).collect()
    }

    pub fn take(&mut self) -> Vec<(u64, Vec<Bytes>)> {
        std::mem::take(self).packs
    }
}
