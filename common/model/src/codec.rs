//! The one place that names the binary encoding: a format byte, then bincode.
//!
//! Stored types avoid serde's `flatten`, `skip*`, `tag` and `untagged`. New variants go last; a
//! new field needs a new [`FORMAT`] and a migration.

use std::io::{Read, Write};

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// The format that this build writes, and the newest that it reads.
pub const FORMAT: u8 = 1;

/// Bounds what a damaged length can make the decoder allocate.
const MESSAGE_LIMIT: usize = 256 << 20;
const SNAPSHOT_LIMIT: usize = usize::MAX / 4;

#[derive(Debug, thiserror::Error)]
pub enum CodecError {
    #[error(
        "it is stored in format {0}, but this keylane reads up to format {FORMAT}; \
         upgrade keylane (nothing was changed)"
    )]
    Newer(u8),
    #[error("it is damaged, or was not written by keylane ({0})")]
    Damaged(String),
}

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Bytes {
    encode_sized(value, 512)
}

/// For a large value whose size is roughly known, which saves copying it as it grows.
pub fn encode_sized<T: Serialize + ?Sized>(value: &T, capacity: usize) -> Bytes {
    let mut bytes = Vec::with_capacity(capacity);
    encode_into(value, &mut bytes).expect("stored types always encode into memory");
    bytes.into()
}

pub fn encode_into<T: Serialize + ?Sized>(value: &T, out: &mut impl Write) -> std::io::Result<()> {
    out.write_all(&[FORMAT])?;
    bincode::serde::encode_into_std_write(value, out, bincode::config::standard())
        .map(drop)
        .map_err(std::io::Error::other)
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, CodecError> {
    let (&format, rest) = bytes.split_first().ok_or_else(|| damaged("empty"))?;
    check_format(format)?;
    let config = bincode::config::standard().with_limit::<MESSAGE_LIMIT>();
    match bincode::serde::borrow_decode_from_slice(rest, config).map_err(damaged)? {
        (value, used) if used == rest.len() => Ok(value),
        _ => Err(damaged("bytes left over")),
    }
}

/// Decodes a value too large to hold twice.
pub fn decode_from<T: DeserializeOwned>(input: &mut impl Read) -> Result<T, CodecError> {
    let mut format = [0];
    input.read_exact(&mut format).map_err(damaged)?;
    check_format(format[0])?;
    let config = bincode::config::standard().with_limit::<SNAPSHOT_LIMIT>();
    bincode::serde::decode_from_std_read(input, config).map_err(damaged)
}

fn check_format(format: u8) -> Result<(), CodecError> {
    match format {
        FORMAT => Ok(()),
        // From a tab on, it is somebody's text, not a format of ours.
        newer if newer > FORMAT && newer < b'\t' => Err(CodecError::Newer(newer)),
        _ => Err(damaged("no format version")),
    }
}

fn damaged(cause: impl ToString) -> CodecError {
    CodecError::Damaged(cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_format_is_told_apart_from_damage() {
        let mut bytes = encode("text").to_vec();
        assert_eq!(decode::<String>(&bytes).unwrap(), "text");
        bytes[0] = FORMAT + 1;
        assert!(matches!(decode::<String>(&bytes), Err(CodecError::Newer(2))));
        assert!(matches!(decode::<String>(b"{}"), Err(CodecError::Damaged(_))));
    }

    #[test]
    fn a_huge_length_is_refused_before_it_is_allocated() {
        let bytes = [FORMAT, 253, 255, 255, 255, 255, 255, 255, 255, 127];
        assert!(matches!(decode::<String>(&bytes), Err(CodecError::Damaged(_))));
    }
}
