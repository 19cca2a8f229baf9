//! Values to bytes and back.

use std::io::{self, Read, Write};

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::error::{CodecError, check_format};

/// These bound what a damaged length can make the decoder allocate.
const MESSAGE_LIMIT: usize = 256 << 20;
const SNAPSHOT_LIMIT: usize = usize::MAX / 4;

/// A kind of message that has only ever had format 1. A kind with several formats has methods of
/// its own, built on [`encode_as`], [`split`] and [`read`].
pub trait Stored {}

impl<T: Stored> Stored for &T {}
impl<T: Stored> Stored for [T] {}
impl<T: Stored> Stored for Vec<T> {}
/// An encoded input, in a pack in ASIDE.
impl Stored for Bytes {}

pub fn encode<T: Stored + Serialize + ?Sized>(value: &T) -> Bytes {
    encode_as(1, value, 512)
}

pub fn decode<'a, T: Stored + Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, CodecError> {
    read(split(bytes, 1)?.1)
}

/// `capacity` is a guess at the size, which saves copying a large value as it grows.
pub fn encode_as<T: Serialize + ?Sized>(format: u8, value: &T, capacity: usize) -> Bytes {
    let mut bytes = Vec::with_capacity(capacity);
    bytes.push(format);
    write_into(value, &mut bytes).expect("stored types always encode into memory");
    bytes.into()
}

/// A message's format, if it is at most `newest`, and the bytes after it.
pub fn split(bytes: &[u8], newest: u8) -> Result<(u8, &[u8]), CodecError> {
    let (&format, rest) = bytes.split_first().ok_or_else(|| CodecError::damaged("empty"))?;
    Ok((check_format(format, newest)?, rest))
}

/// Reads all of `bytes`, which have no format byte.
pub fn read<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, CodecError> {
    let config = bincode::config::standard().with_limit::<MESSAGE_LIMIT>();
    match bincode::serde::borrow_decode_from_slice(bytes, config)? {
        (value, used) if used == bytes.len() => Ok(value),
        _ => Err(CodecError::damaged("bytes left over")),
    }
}

/// Writes one value, with no format byte, of a stream too large to hold in memory.
pub fn write_into<T: Serialize + ?Sized>(value: &T, out: &mut impl Write) -> io::Result<()> {
    bincode::serde::encode_into_std_write(value, out, bincode::config::standard())
        .map(drop)
        .map_err(io::Error::other)
}

/// Reads one value that [`write_into`] wrote.
pub fn read_from<T: DeserializeOwned>(input: &mut impl Read) -> Result<T, CodecError> {
    let config = bincode::config::standard().with_limit::<SNAPSHOT_LIMIT>();
    Ok(bincode::serde::decode_from_std_read(input, config)?)
}
