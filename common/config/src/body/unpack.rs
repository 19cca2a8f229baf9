//! Undoes a `Content-Encoding`, within a bound.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use keylane_model::text::head;
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::budget::{QUICK_STEPS, catch_panic, charge, charge_bytes};

/// The most encodings that one body may have. Each may unpack to the full size limit.
const LAYERS: usize = 3;
/// Output is paid for in pieces of this size, as it is made.
const PIECE: usize = 32 << 10;
const OUTPUT_PER_STEP: usize = 32;
/// Input is paid for too, because blocks that are empty take time and make no output.
const INPUT_PER_STEP: usize = 4;
/// The steps for setting up a decoder.
const SETUP_STEPS: u64 = 500;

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
    catch_panic(|| undo(content_encoding, body, limit)).unwrap_or_else(|| {
        let encoding = head(content_encoding, 80).into();
        Err(UnpackError::Damaged { encoding, cause: "the decoder fails on it".into() })
    })
}

/// [`unpack`], for a caller that contains panics and has a budget.
pub(super) fn undo(
    content_encoding: &str,
    body: &Bytes,
    limit: usize,
) -> Result<Bytes, UnpackError> {
    let unknown = || UnpackError::Unknown(head(content_encoding, 80).into());
    let mut body = body.clone();
    for (layer, encoding) in content_encoding.rsplit(',').map(str::trim).enumerate() {
        if encoding.is_empty() || body.is_empty() {
            continue;
        }
        let encoding = encoding.to_ascii_lowercase();
        let mut out = Vec::new();
        let mut drain = |reader: &mut dyn Read| {
            charge_input(&body);
            drain(reader, &mut out, limit)
        };
        let read = match encoding.as_str() {
            _ if layer >= LAYERS => return Err(unknown()),
            // Some senders put their character set here.
            "identity" | "none" | "utf-8" | "utf8" => continue,
            "gzip" | "x-gzip" => drain(&mut MultiGzDecoder::new(&body[..])),
            "deflate" if has_zlib_header(&body) => drain(&mut ZlibDecoder::new(&body[..])),
            "deflate" => drain(&mut DeflateDecoder::new(&body[..])),
            // This is an extension that HTTP does not allow. It would fill a window of up to 1 GiB.
            "br" if body[0] == 0x11 => Err(io::Error::other("it has a large window")),
            "br" => {
                // It may decode 16 MiB before it returns any, which is never quick.
                charge(QUICK_STEPS);
                drain(&mut brotli_decompressor::Decompressor::new(&body[..], 8 << 10))
            }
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

fn charge_input(packed: &[u8]) {
    charge(SETUP_STEPS);
    charge_bytes(packed.len(), INPUT_PER_STEP);
}

/// Reads until `out` is one byte past the limit.
fn drain(reader: &mut dyn Read, out: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    loop {
        let piece = PIECE.min(limit.saturating_add(1) - out.len());
        let read = reader.take(piece as u64).read_to_end(out)?;
        charge_bytes(read, OUTPUT_PER_STEP);
        if read < PIECE {
            return Ok(());
        }
    }
}

/// HTTP's `deflate` means zlib, but some senders leave its header out.
fn has_zlib_header(body: &[u8]) -> bool {
    matches!(*body, [a, b, ..] if a & 0x0f == 8 && u16::from_be_bytes([a, b]).is_multiple_of(31))
}

fn zstd(mut frames: &[u8], out: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    // The decoder holds back a window of up to 128 MiB, so the pieces are counted as it decodes
    // them. One is as large as a block can be.
    const PIECE: usize = 128 << 10;
    charge_input(frames);
    while !frames.is_empty() {
        charge(SETUP_STEPS / 8);
        let mut frame = FrameDecoder::new();
        frame.init(&mut frames).map_err(io::Error::other)?;
        while !frame.is_finished() {
            let piece = BlockDecodingStrategy::UptoBytes(PIECE);
            if !frame.decode_blocks(&mut frames, piece).map_err(io::Error::other)? {
                charge_bytes(PIECE, OUTPUT_PER_STEP);
            }
            charge_bytes(frame.collect_to_writer(&mut *out)?, 2 * OUTPUT_PER_STEP);
            if out.len() > limit {
                return Ok(());
            }
        }
        let stated = frame.get_checksum_from_data();
        if stated.is_some() && stated != frame.get_calculated_checksum() {
            return Err(io::Error::other("wrong checksum"));
        }
    }
    Ok(())
}
