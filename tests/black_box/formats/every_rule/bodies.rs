//! What is sent before the crash and expected after it.

use serde_json::{Value, json};

use crate::formats::wave::large;

pub const TRACE: &str = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01";

/// What the route `parts` splits. The last element is too large to travel in a task.
pub fn parts() -> Value {
    json!([
        { "n": 1, "wanted": true },
        { "n": 2, "wanted": false },
        { "n": 3, "wanted": true, "text": large(100_000) },
    ])
}
