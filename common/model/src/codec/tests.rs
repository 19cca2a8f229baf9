//! Each way to grow, as two versions of one type: the newer reads the older, and the older knows
//! that the newer is not damage.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{CodecError, encode_as, is_default, json::Json, read, split};

fn pass<T: DeserializeOwned>(value: &impl Serialize) -> Result<T, CodecError> {
    read(&encode_as(1, value, 0)[1..])
}

fn is_newer<T>(result: Result<T, CodecError>) -> bool {
    matches!(result, Err(CodecError::Newer(_)))
}

#[test]
fn older_formats_are_read_and_a_newer_one_is_told_apart_from_damage() {
    assert_eq!(split(&[1, 7], 2).unwrap(), (1, &[7][..]));
    assert!(is_newer(split(&[3, 7], 2)));
    for damaged in [&b"{}"[..], b"", b"\0"] {
        assert!(matches!(split(damaged, 2), Err(CodecError::Damaged(_))));
    }
}

#[test]
fn an_enum_gains_a_variant() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Old {
        Run(u8),
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum New {
        Run(u8),
        Stop,
    }
    assert_eq!(pass::<New>(&Old::Run(7)).unwrap(), New::Run(7));
    assert!(is_newer(pass::<Vec<Old>>(&vec![New::Run(7), New::Stop])));
}

#[test]
fn a_record_gains_an_optional_field() {
    #[derive(Debug, PartialEq)]
    struct Old {
        key: String,
        shared: bool,
    }
    #[derive(Debug, PartialEq)]
    struct New {
        key: String,
        shared: bool,
        tenant: Option<String>,
        count: u32,
    }
    crate::stored_record!(Old { key } optional { 1: shared });
    crate::stored_record!(New { key } optional { 1: shared, 2: tenant } derived { count });
    let old = Old { key: "web".into(), shared: true };
    let new = |tenant, count| New { key: "web".into(), shared: true, tenant, count };

    assert_eq!(pass::<New>(&old).unwrap(), new(None, 0));
    assert_eq!(pass::<Old>(&new(None, 5)).unwrap(), old);
    assert_eq!(pass::<New>(&new(Some("a".into()), 5)).unwrap(), new(Some("a".into()), 0));
    assert!(is_newer(pass::<Old>(&new(Some("a".into()), 0))));
}

#[test]
fn json_gains_a_field_at_any_depth() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Old {
        size: u8,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct New {
        #[serde(default, skip_serializing_if = "is_default")]
        burst: u8,
        size: u8,
    }
    let new = |burst| Json(vec![New { burst, size: 3 }]);

    assert_eq!(pass::<Json<Vec<New>>>(&Json(vec![Old { size: 3 }])).unwrap(), new(0));
    assert_eq!(pass::<Json<Vec<Old>>>(&new(0)).unwrap().0, [Old { size: 3 }]);
    assert!(is_newer(pass::<Json<Vec<Old>>>(&new(20))));
    assert!(matches!(pass::<Json<Vec<Old>>>(&"[{"), Err(CodecError::Damaged(_))));
}

#[test]
fn a_huge_length_is_refused_before_it_is_allocated() {
    let bytes = [253, 255, 255, 255, 255, 255, 255, 255, 127];
    assert!(matches!(read::<String>(&bytes), Err(CodecError::Damaged(_))));
}
