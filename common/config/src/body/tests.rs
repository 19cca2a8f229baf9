use std::io::Write;

use flate2::{Compression, write::*};
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const FORM: &str = "application/x-www-form-urlencoded";

fn seen_with(content_type: &str, encoding: Option<&str>, body: &[u8]) -> Result<String, String> {
    let content_type = Some(content_type).filter(|label| !label.is_empty());
    let reading = read(content_type, encoding, &Bytes::copy_from_slice(body))?;
    let mut json = String::new();
    write_json(&reading.value, &mut json, usize::MAX).map_err(|error| error.to_string())?;
    reading.broken.map_or(Ok(json), Err)
}

/// What templates see, as JSON.
fn seen(content_type: &str, body: impl AsRef<[u8]>) -> Result<String, String> {
    seen_with(content_type, None, body.as_ref())
}

#[track_caller]
fn assert_refused(result: Result<String, String>, cause: &str) {
    let why = result.unwrap_err();
    assert!(why.contains(cause), "{why}");
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest)
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn multipart(fields: &[(String, String)]) -> String {
    let part = |(name, value): &(String, String)| {
        format!("--b0und\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
    };
    fields.iter().map(part).collect::<String>() + "--b0und--\r\n"
}

#[test]
fn json_is_json_under_any_label() {
    let labels =
        ["", FORM, "application/json", "Application/VND.api+JSON; charset=UTF-8", "text/plain"];
    for label in labels {
        assert_eq!(seen(label, " {\"a\": \"x+y&z=%41\"}\n").unwrap(), r#"{"a":"x+y&z=%41"}"#);
        assert_eq!(seen(label, "[1, 2]").unwrap(), "[1,2]");
        assert_eq!(seen(label, "null").unwrap(), "null");
        assert_eq!(seen(label, "").unwrap(), r#""""#);
    }
}

#[test]
fn json_wrapped_in_a_form_is_unwrapped() {
    let expected = r#"{"a":"x y+z"}"#;
    assert_eq!(seen(FORM, "payload=%7B%22a%22%3A%22x+y%2Bz%22%7D").unwrap(), expected);
    assert_eq!(seen(FORM, r#"payload={"a":"x y+z"}"#).unwrap(), expected);
    assert_eq!(seen(FORM, "%7B%22a%22%3A%22x%20y%2Bz%22%7D").unwrap(), expected);
    assert_eq!(seen(FORM, "payload=hello").unwrap(), r#"{"payload":"hello"}"#);
}

#[test]
fn forms_have_fields_and_other_text_stays_text() {
    assert_eq!(seen(FORM, "b=1&a=x+y&b=2&c\n").unwrap(), r#"{"b":["1","2"],"a":"x y","c":""}"#);
    assert_eq!(seen("", "ref=v2").unwrap(), r#"{"ref":"v2"}"#);
    for text in ["+2", "hello world", "YQ==", "a = b", "007", "100%"] {
        assert_eq!(seen(FORM, text).unwrap(), format!("{text:?}"));
    }
    assert_eq!(seen("text/plain", "a=1").unwrap(), r#""a=1""#);
}

#[test]
fn character_sets_are_followed_and_never_guessed() {
    let json = r#"{"a":"é"}"#;
    assert_eq!(seen("application/json; charset=\"latin1\"", b"{\"a\":\"\xe9\"}").unwrap(), json);
    assert_eq!(seen("text/plain;charset=ISO-8859-1", json).unwrap(), json);
    assert_eq!(seen(&format!("{FORM}; charset=latin1"), "a=%E9").unwrap(), json);
    assert_eq!(seen("text/plain; charset=shift_jis", b"\x93\xfa").unwrap(), r#""日""#);
    assert_refused(seen("application/json", b"{\"a\":\"\xe9\"}"), "not valid UTF-8");
    assert_refused(seen(FORM, "a=%E9"), r#"field "a" is not valid UTF-8"#);
    assert_refused(seen("text/plain; charset=klingon", json), "unknown charset");
    assert_refused(seen("", b"\x08\0\x10\xff"), "not valid UTF-8");
}

#[test]
fn broken_json_says_where() {
    assert_refused(seen(FORM, r#"{"a":"b=c""#), "line 1 column 10");
    assert_refused(seen(FORM, "'{ref:v2}'"), "not valid JSON");
    assert_refused(seen("application/json", "ref"), "not valid JSON");
}

#[test]
fn nesting_and_entries_have_limits() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(seen("", nested(DEPTH)).unwrap(), nested(DEPTH));
    assert_refused(seen("", nested(DEPTH + 1)), "nested deeper");
    assert_refused(seen("", nested(200_000)), "nested deeper");
    assert!(seen("", format!(r#"["\"{}"]"#, "[".repeat(999))).is_ok());
    assert_refused(seen("", format!("[{}0]", "0,".repeat(ENTRIES))), "entries");
    assert_refused(seen("", "1".repeat(2000)), "digits");
}

#[test]
fn multipart_has_fields_beside_a_binary_file() {
    let body =
        b"--x\r\ncontent-disposition: form-data; filename=\"a;name=b\"; name=f\r\n\r\n\xff\xd8\r\n\
                 --x\r\nContent-Disposition: form-data; name=\"ref\"\r\n\r\nv2\r\n--xy\r\n--x--";
    for label in ["multipart/form-data; boundary=\"x\"", "multipart/form-data"] {
        let fields = read(Some(label), None, &Bytes::from_static(body)).unwrap().value;
        assert_eq!(fields.get_attr("ref").unwrap().as_str(), Some("v2\r\n--xy"));
        assert_refused(seen(label, body), r#"field "f" is not valid"#);
        assert_refused(seen(label, &body[..body.len() - 5]), "cut short");
    }
}

#[test]
fn every_encoding_unpacks() {
    let json = br#"{"a":1}"#;
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    let mut raw = DeflateEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(json).and(raw.write_all(json)).unwrap();
    let stored_brotli = [b"\x0b\x03\x80", &json[..], b"\x03"].concat();
    for (encoding, body) in [
        (Some("GZIP"), gzip(json)),
        (None, gzip(json)),
        (Some("deflate"), zlib.finish().unwrap()),
        (Some("deflate"), raw.finish().unwrap()),
        (Some("br"), stored_brotli),
        (Some("zstd"), [zstd(&json[..3]), zstd(&json[3..])].concat()),
        (Some("zstd, gzip"), gzip(&zstd(json))),
        (Some("identity"), json.to_vec()),
    ] {
        assert_eq!(seen_with("", encoding, &body).unwrap().as_bytes(), json, "{encoding:?}");
    }
    assert_refused(seen_with("", Some("snappy"), json), "is unknown");
}

#[test]
fn top_level_fields_are_read_without_the_rest() {
    let body = br#"{"data":{"id":"inner"},"\u0069d":"a\nb","n":12345678901234567890123,"x":[1]}"#;
    let [id, n, x, absent] = json_fields(body, ["id", "n", "x", "absent"]);
    assert_eq!((id.as_deref(), n.as_deref()), (Some("a\nb"), Some("12345678901234567890123")));
    assert_eq!((x, absent), (None, None));
    assert_eq!(json_fields(br#"{"id":"a""#, ["id"]), [None]);
}

fn any_json() -> impl Strategy<Value = serde_json::Value> {
    let leaf = prop_oneof![
        Just(serde_json::Value::Null),
        any::<bool>().prop_map(Into::into),
        any::<i64>().prop_map(Into::into),
        r#"[a-c "\\\[{,:é\n]{0,6}"#.prop_map(Into::into),
    ];
    leaf.prop_recursive(3, 40, 24, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Into::into),
            prop::collection::btree_map(r#"[a-z"é ]{0,3}"#, inner, 0..24)
                .prop_map(serde_json::Value::from_iter),
        ]
    })
}

/// Rebuilds a value through the same look-ups that a template makes.
fn walk(value: &Value) -> serde_json::Value {
    use minijinja::value::ValueKind;
    match value.kind() {
        ValueKind::Seq => value.try_iter().unwrap().map(|item| walk(&item)).collect(),
        ValueKind::Map => (value.try_iter().unwrap())
            .map(|name| (name.to_string(), walk(&value.get_item(&name).unwrap())))
            .collect(),
        ValueKind::String => value.to_string().into(),
        ValueKind::Number => value.as_i64().into(),
        ValueKind::Bool => value.is_true().into(),
        _ => serde_json::Value::Null,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn json_reads_as_serde_reads_it(json in any_json()) {
        let pretty = format!("{json:#}");
        prop_assert_eq!(&walk(&parse_json(&pretty).unwrap()), &json);
        prop_assert_eq!(seen("", pretty).unwrap(), json.to_string());
    }

    #[test]
    fn a_number_keeps_its_digits(number in r"-?(0|[1-9][0-9]{0,45})(\.[0-9]{1,22})?([eE][+-]?[0-9]{1,3})?") {
        prop_assert_eq!(seen("", &number).unwrap(), number);
    }

    #[test]
    fn decimals_order_and_scale_as_integers_do(a: i32, b: i32, places in 0..9i64) {
        let decimal = |n: i32| Decimal::parse(&format!("{n}e-{places}")).unwrap();
        prop_assert_eq!(decimal(a).cmp(&decimal(b)), a.cmp(&b));
        prop_assert_eq!(decimal(a).scaled(places), Some(a.into()));
        prop_assert_eq!(decimal(a).is_whole(), a % 10i32.pow(places as u32) == 0);
    }

    #[test]
    fn both_kinds_of_form_return_their_fields(
        fields in prop::collection::btree_map("[a-o ;=é]{1,5}", "[a-c%+&=é\r\n -]{0,9}", 1..20),
    ) {
        let expected = serde_json::to_string(&fields).unwrap();
        let fields = Vec::from_iter(fields);
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(&fields).finish();
        prop_assert_eq!(&seen(FORM, form).unwrap(), &expected);
        prop_assert_eq!(seen("multipart/form-data; boundary=b0und", multipart(&fields)).unwrap(), expected);
    }

    #[test]
    fn text_survives_every_way_of_saving_it(text in "[a-z#\\[]{2}\\PC{0,20}\r\n") {
        let marked = format!("\u{feff}{text}");
        for saved in [&text, &marked] {
            let utf32 = saved.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
            let (little, big) = (utf16(saved, u16::to_le_bytes), utf16(saved, u16::to_be_bytes));
            for bytes in [saved.as_bytes().to_vec(), little, big, utf32] {
                prop_assert_eq!(super::text::decode(&bytes, None).unwrap(), &*text);
            }
        }
    }

    #[test]
    fn too_large_is_told_from_damaged(bytes in prop::collection::vec(0..4u8, 2..2000), cut in 1..8usize) {
        for (encoding, packed) in [("gzip", gzip(&bytes)), ("zstd", zstd(&bytes))] {
            let (packed, size) = (Bytes::from(packed), bytes.len());
            prop_assert_eq!(unpack(encoding, &packed, size).unwrap(), &bytes);
            prop_assert_eq!(unpack(encoding, &packed, size - 1), Err(UnpackError::TooLarge(size - 1)));
            let short = unpack(encoding, &packed.slice(..packed.len() - cut), size);
            prop_assert!(matches!(short, Err(UnpackError::Damaged { .. })), "{:?}", short);
        }
    }

    #[test]
    fn any_bytes_are_read_or_refused_with_a_cause(
        label in prop::sample::select(vec!["", FORM, "multipart/form-data", "text/json; charset=utf-16"]),
        encoding in prop::sample::select(vec![None, None, None, Some("br"), Some("deflate"), Some("zstd")]),
        body in prop::string::bytes_regex(r#"(?s-u)(--x|\r\n|payload=|\\u|[\[\]{}":,=&%0e]|.){0,30}"#).unwrap(),
    ) {
        match seen_with(label, encoding, &body) {
            Ok(json) => prop_assert!(serde_json::from_str::<serde::de::IgnoredAny>(&json).is_ok()),
            Err(why) => prop_assert!(why.contains("body") || why.contains("form"), "{}", why),
        }
    }
}
