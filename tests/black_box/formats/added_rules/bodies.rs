//! What is sent before the crash and expected after it.

use serde_json::{Value, json};

use crate::formats::wave::{Wave, large};

pub const BUNDLE_TYPE: &str = "application/x-keylane-events";

/// Two events for the key `bundle`, and a bad line between them.
pub fn bundle(wave: Wave, way: &str) -> String {
    let (key, id) = (wave.own("bundle"), wave.own(&format!("bundle.{way}")));
    let first = json!({ "key": key, "id": format!("{id}-json"), "body": { "way": way } });
    let second = json!({ "key": key, "id": format!("{id}-bytes"), "body_base64": "AP8=" });
    format!("{first}\nno event\n{second}\n")
}

/// For the route `pieces`. Above 64 KiB its element needs room in ASIDE.
pub fn one_piece(bytes: usize) -> Value {
    json!([large(bytes)])
}

/// The piece whose follow-up finds no room in ASIDE.
pub const BULKY_BYTES: usize = 220_000;

/// The receiver's response and a command's last line, by which a result is known.
pub fn answer_to(id: &str) -> String {
    format!("answer to {id}")
}
