//! Spots a credential that is written into text which is usually harmless, such as a script.
//!
//! It goes by the names and shapes that credentials commonly have, so it cannot find every one.

use std::sync::LazyLock;

use keylane_model::masking::is_secret_header;
use regex::{Match, Regex};

/// Short names for a credential, which count only as whole words.
pub(super) const SECRET_NAMES: [&str; 5] = ["pin", "pw", "pwd", "pass", "auth"];
/// A run of letters and digits this long was most likely generated.
const GENERATED: usize = 20;

pub(super) fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is fixed")
}

static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"(?-u)[\w-]+"));
/// What follows a name, up to the first character of its value. The group `sign` is missing after a
/// mere space or comma, and `first` is missing if a variable or a template gives the value.
static AFTER_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let separator = r#"["'\\\]]*(?:\s*(?<sign>[=!]=|=|:)\s*|[\s,]+)"#;
    let value = r#"["'\\]*(?:(?:bearer|basic|token) )?["'\\]*(?<first>[^\s"'\\${])?"#;
    regex(&format!("(?i)^{separator}{value}"))
});
/// A password that only its position gives away: in a URL, after curl's `-u`, or after mysql's `-p`.
static BY_POSITION: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"://[^/\s]*@|[\s"'](-u|--user)["'\s,=]+[^\s:]+:[^\s"'${]|mysql.*[\s"']-p[^\s"'${]"#)
});

pub(super) fn has_credentials(text: &str) -> bool {
    let is_credential = |word: Match| is_generated(word.as_str()) || names_a_secret(text, word);
    WORD.find_iter(text).any(is_credential) || BY_POSITION.is_match(text)
}

fn is_generated(word: &str) -> bool {
    let mut runs = word.split(['-', '_']);
    runs.any(|run| run.len() >= GENERATED && run.contains(|it: char| it.is_ascii_digit()))
}

/// Whether `word` is a name such as `--token` or `DB_PASS`, and its value is written out after it.
fn names_a_secret(text: &str, word: Match) -> bool {
    let name = word.as_str().to_ascii_lowercase();
    let is_secret = is_secret_header(name.trim_start_matches('-'), "")
        || name.split(['-', '_']).any(|part| SECRET_NAMES.contains(&part))
        || (name == "key" && text[..word.start()].ends_with(['?', '&']));
    is_secret
        && AFTER_NAME.captures(&text[word.end()..]).is_some_and(|after| {
            after.name("first").is_some() && (name.starts_with('-') || after.name("sign").is_some())
        })
}
