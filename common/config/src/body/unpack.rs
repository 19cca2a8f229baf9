//! Undoes a `Content-Encoding`, within a bound.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use keylane_model::text::head;
use ruzstd::decoding::StreamingDecoder;

/// The most encodings that one body may have. Each may unpack to the full size limit.
const LAYERS: usize = 3;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum UnpackError {
    #[error("the body is larger than {0} bytes once unpacked; send less")]
    TooLarge(usize),
    #[error("the body is not the {encoding} that it claims to be ({cause}); check the sender")]
    Damaged { encoding: String, cause: String },
    #[error("the Content-Encoding {0:?} is unknown; use gzip, deflate, br, zstd or none")]
    Unknown(String),
}

/// The body without the encodings that the header `content_encoding` lists, in at most `limit`
/// bytes. An empty header or `identity` changes nothing.
pub fn unpack(content_encoding: &str, body: &Bytes, limit: usize) -> Result<Bytes, UnpackError> {
    let unknown = || UnpackError::Unknown(head(content_encoding, 80).into());
    let mut body = body.clone();
    for (layer, encoding) in content_encoding.rsplit(',').map(str::trim).enumerate() {
        if encoding.is_empty() || body.is_empty() {
            continue;
        }
        let encoding = encoding.to_ascii_lowercase();
        let mut out = Vec::new();
        let mut drain = |reader: &mut dyn Read| drain(reader, &mut out, limit);
        let read = match encoding.as_str() {
            _ if layer >= LAYERS => return Err(unknown()),
            // Some senders put their character set here.
            "identity" | "none" | "utf-8" | "utf8" => continue,
            "gzip" | "x-gzip" => drain(&mut MultiGzDecoder::new(&body[..])),
            "deflate" if has_zlib_header(&body) => drain(&mut ZlibDecoder::new(&body[..])),
            "deflate" => drain(&mut DeflateDecoder::new(&body[..])),
            "br" => drain(&mut brotli_decompressor::Decompressor::new(&body[..], 8 << 10)),
            "zstd" => zstd(&body, &mut out, limit),
            _ => return Err(unknown()),
        };
        if out.len() > limit {
            return Err(UnpackError::TooLarge(limit));
        }
        read.map_err(|error| UnpackError::Damaged { encoding, cause: error.to_string() })?;
        body = out.into();
    }
    Ok(body)
}

/// Recognises gzip and zstd by their first bytes, for a body without the header. No valid text
/// starts with those bytes.
pub(super) fn sniff(body: &[u8]) -> Option<&'static str> {
    match body {
        [0x1f, 0x8b, 8, ..] => Some("gzip"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some("zstd"),
        _ => None,
    }
}

/// Reads until `out` is one byte past the limit.
fn drain(reader: &mut dyn Read, out: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    reader.take((limit.saturating_add(1) - out.len()) as u64).read_to_end(out).map(drop)
}

/// HTTP's `deflate` means zlib, but some senders leave its header out.
fn has_zlib_header(body: &[u8]) -> bool {
    matches!(*body, [a, b, ..] if a & 0x0f == 8 && u16::from_be_bytes([a, b]).is_multiple_of(31))
}

fn zstd(mut frames: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    while !frames.is_empty() && out.len() <= limit {
        let mut frame = StreamingDecoder::new(&mut frames).map_err(io::Error::other)?;
        drain(&mut frame, out, limit)?;
        let stated = frame.decoder.get_checksum_from_data();
        if stated.is_some() && stated != frame.decoder.get_calculated_checksum() {
            return Err(io::Error::other("wrong checksum"));
        }
    }
    Ok(())
}
