//! Hashes that stand in for ids, keys and values.

use serde::{Deserialize, Serialize};

/// A hash that is long enough to treat as the thing itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(pub u128);

impl Digest {
    pub fn of(parts: &[&[u8]]) -> Self {
        // Setting up an incremental hasher would take longer than hashing these few bytes.
        let mut framed = Vec::with_capacity(parts.iter().map(|part| 4 + part.len()).sum());
        for part in parts {
            framed.extend((part.len() as u32).to_le_bytes());
            framed.extend_from_slice(part);
        }
        let mut bytes = [0; 16];
        bytes.copy_from_slice(&blake3::hash(&framed).as_bytes()[..16]);
        Self(u128::from_le_bytes(bytes))
    }
}
