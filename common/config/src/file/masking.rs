//! Decides which parts of a line are sure to be no secret, where the reader could not say.
//!
//! That is the case under an unknown or misplaced key, and in a line that does not parse.

use std::sync::LazyLock;

use keylane_model::masking::sounds_secret;
use regex::Regex;

use super::{
    embedded_secrets::{SECRET_NAMES, has_credentials, regex},
    keys,
    node::Span,
};

/// Out of their place, people use these names for credentials too.
const AMBIGUOUS: [&str; 9] =
    ["key", "value", "id", "name", "header", "hash", "creds", "cert", "body"];

/// The start of a table's header, with its first name.
static HEADER: LazyLock<Regex> = LazyLock::new(|| regex(r"^\s*\[+\s*([\w-]+)(\.?)[^\]#=]*"));
/// A key with its `=`, after any punctuation.
static KEY: LazyLock<Regex> = LazyLock::new(|| regex(r"^[\s{},]*([\w.-]+)(\s*)=\s*"));
/// A whole value that is not a table.
static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"^("(?:[^"\\]|\\.)*"|'[^']*'|\[[^\[\]{}=#]*\]|[^,{}\[\]#"'=]+)\s*(?:[,}#]|$)"#)
});
/// A boolean, a small number, a duration, a size or a rate.
static MEASURE: LazyLock<Regex> = LazyLock::new(|| {
    let unit = "(ms|s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?|[kKMGT]i?B)";
    regex(&format!(
        r"^(true|false|-?\d{{1,3}}(\.\d)?|(\d{{1,6}} ?{unit} ?)+|\d{{1,6}}/\d{{0,4}}{unit})$"
    ))
});
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| regex(r"[^=!<>]=($|[^=])"));
static ONE_VALUE: LazyLock<Regex> = LazyLock::new(|| regex(r#"^\{\{[^{}'"]*\}{0,2}$"#));

/// The spans of `line` that may be shown. It stops at the first thing that it does not understand.
pub(super) fn harmless_parts(line: &str) -> Vec<Span> {
    if let Some(header) = HEADER.captures(line) {
        let is_header = !header[2].is_empty() || !keys::search(&header[1]).is_empty();
        return Vec::from_iter(is_header.then(|| header.get_match().range()));
    }
    let (mut parts, mut at, mut after_secret) = (Vec::new(), 0, false);
    while let Some(key) = KEY.captures(&line[at..]) {
        let (path, name) = (&key[1], key[1].rsplit('.').next().unwrap_or_default());
        // A secret that was pasted on a line of its own may hold a `=`.
        if key[2].is_empty() && keys::search(name).is_empty() {
            break;
        }
        parts.push(at..at + key.get_match().end());
        at += key.get_match().end();
        after_secret |= path.split('.').any(names_secret);
        if line[at..].starts_with('{') {
            continue;
        }
        let Some(value) = VALUE.captures(&line[at..]).and_then(|found| found.get(1)) else { break };
        let text = value.as_str().trim_end();
        let is_plain = is_plain(name) && !may_hold_more(text) && !has_credentials(text);
        if !after_secret && (is_plain || MEASURE.is_match(text.trim_matches(['"', '\'']))) {
            parts.push(at..at + text.len());
        } else if !text.starts_with(['"', '\'', '[']) {
            // Without quotes, nothing says where it ends.
            break;
        }
        at += value.end();
    }
    parts
}

/// Whether a key's name says that its value is a secret.
pub(super) fn names_secret(name: &str) -> bool {
    let known = keys::search(name);
    match known.is_empty() {
        true => sounds_secret(name) || SECRET_NAMES.contains(&&*name.to_lowercase()),
        false => known.iter().any(|(_, key)| key.kind.is_secret()),
    }
}

/// Whether it is a known key that takes no secret in any table.
fn is_plain(name: &str) -> bool {
    let known = keys::search(name);
    let is_public = known.iter().all(|(_, key)| key.kind.is_public());
    !known.is_empty() && is_public && !AMBIGUOUS.contains(&name)
}

/// Whether what looks like one value may hold further keys, and so their secrets.
pub(super) fn may_hold_more(value: &str) -> bool {
    value.contains('\n') || ASSIGNMENT.is_match(value)
}

/// Whether a template is one `{{ value }}` with no text of its own, and so holds no secret.
pub(super) fn is_one_value(template: &str) -> bool {
    template.starts_with("{{") && ONE_VALUE.is_match(template)
}
