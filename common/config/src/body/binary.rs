//! Tells binary data from text by its content type, since short binary data is often valid text too.

use minijinja::{Value, value::ValueKind};

use super::media::Media;

/// Kinds whose every subtype is binary, unless it ends in `+xml` or `+json`.
const KINDS: [&str; 4] = ["image", "audio", "video", "font"];
/// Formats, as they appear among the words of a subtype such as `vnd.google.protobuf`.
const FORMATS: [&str; 16] = [
    "avro",
    "binary",
    "bson",
    "capnp",
    "cbor",
    "flatbuffers",
    "grpc",
    "messagepack",
    "msgpack",
    "parquet",
    "pdf",
    "proto",
    "protobuf",
    "thrift",
    "wasm",
    "zip",
];

/// Whether the content type names a binary format.
pub(super) fn is_labelled(media: &Media) -> bool {
    let Some((kind, subtype)) = media.kind_and_subtype() else { return false };
    let has_word = |words: &[&str]| {
        let mut own = subtype.split(['.', '-', '+']);
        own.any(|own| words.iter().any(|word| own.eq_ignore_ascii_case(word)))
    };
    let is_kind = |wanted: &str| kind.eq_ignore_ascii_case(wanted);
    !is_kind("text")
        && !has_word(&["json", "xml"])
        && (KINDS.into_iter().any(is_kind) || has_word(&FORMATS))
}

/// Whether a body that is labelled only as bytes may be taken as `value`. Many clients give that
/// label to anything, so fields count, and so does whatever prints as the very same bytes.
pub(super) fn is_faithful(value: &Value, bytes: &[u8]) -> bool {
    match (value.kind(), value.as_str()) {
        (ValueKind::Map | ValueKind::Seq, _) => true,
        (_, Some(text)) => text.as_bytes() == bytes,
        (_, None) => !bytes.is_empty() && bytes.iter().all(u8::is_ascii_graphic),
    }
}

/// The error for a template that reads a binary body.
pub(super) fn refusal(content_type: &str) -> String {
    format!(
        "the body is binary ({:?}); use `body | b64encode` or `body | sha256`, or have the sender \
         label it as text",
        keylane_model::text::head(content_type, 80)
    )
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use crate::body::read;

    fn is_binary(label: &str, body: &'static [u8]) -> bool {
        read(Some(label), None, &Bytes::from_static(body)).is_err_and(|why| why.contains("binary"))
    }

    #[test]
    fn a_binary_format_is_never_decoded() {
        for label in [
            "application/x-protobuf",
            "Application/Vnd.Google.Protobuf; proto=a.B",
            "application/cloudevents+protobuf",
            "application/grpc-web+proto",
            "application/msgpack",
            "avro/binary",
            "image/png",
        ] {
            for body in [&b" 1"[..], b"{}", b"a", b" ", b"a\0b\0"] {
                assert!(is_binary(label, body), "{label} {body:?}");
            }
            assert!(!is_binary(label, b""), "{label}");
        }
        for label in ["", "image/svg+xml", "application/protobuf+json", "text/x-protobuf"] {
            assert!(!is_binary(label, b" 1"), "{label}");
        }
    }

    #[test]
    fn plain_bytes_are_decoded_only_if_that_loses_nothing() {
        for body in [&b" 1"[..], b"1\n", b" ", b"a\0b\0", b"1\x000\0", b"\"a\"", b"\xef\xbb\xbfa"] {
            assert!(is_binary("application/octet-stream", body), "{body:?}");
        }
        for body in [&b"1"[..], b" {\"a\": 1}\n", b"[1]", b"a=1", b"some text\n", b""] {
            assert!(!is_binary("application/octet-stream", body), "{body:?}");
        }
    }
}
