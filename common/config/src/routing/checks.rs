//! Compiles and checks a route's templates, with errors that name the config key.

use keylane_model::{limits::KEY_BYTES, text::is_key};

/// Puts the config key before an error.
pub(super) fn within<T>(key: &str, result: Result<T, String>) -> Result<T, String> {
    result.map_err(|why| format!("`{key}`: {why}"))
}

pub(super) fn compile<T>(
    key: &str,
    text: Option<&String>,
    compile: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    within(key, text.map(|text| compile(text)).transpose())
}

/// Refuses text that is empty or too long for a key, an id, a writer or a version.
pub(super) fn check_name(text: &str) -> Result<(), String> {
    if is_key(text) {
        return Ok(());
    }
    match text.len() {
        0 => Err("it is empty; send a value, or add `| default('...', true)`".into()),
        bytes => Err(format!("it has {bytes} bytes, over the limit of {KEY_BYTES}; shorten it")),
    }
}
