//! The hints for bad syntax, unknown keys and values of the wrong type.

use toml::de::DeValue;

use super::{
    keys,
    kind::{Keys, Kind, each},
    suggestions::{nearest, suggest},
};

/// This character comes with text copied from a web page, and looks like a plain space.
pub(super) const NON_BREAKING_SPACE: &str = "this line has a non-breaking space; type a plain one";

pub(super) fn syntax_hint(message: &str, line: &str) -> &'static str {
    if line.contains(['“', '”', '‘', '’']) {
        "use straight quotes (\"), not curly ones"
    } else if line.contains('\u{a0}') {
        NON_BREAKING_SPACE
    } else if line.starts_with("```") {
        "this is Markdown's fence around the config; remove the line"
    } else if line.trim_end().contains('\r') {
        "its lines end in a bare carriage return; save it with LF or CRLF line endings"
    } else if message.contains("duplicate") {
        "a key or a table may be given only once; merge the two"
    } else if message.contains("escape") {
        "in double quotes a backslash starts an escape; use 'single quotes' to keep it"
    } else {
        r#"write each line as [table] or key = value, with text and durations in quotes: timeout = "30s""#
    }
}

/// The key that the user meant by an unknown one, which is a typo or another tool's name for it.
pub(super) fn meant(name: &str, keys: Keys) -> Option<&'static str> {
    let usual = match name {
        "command" | "cmd" | "run" | "args" => "exec",
        "script" => "shell",
        "retries" | "retry" | "max_attempts" | "max_retries" => "attempts",
        "filter" | "if" => "when",
        "cwd" | "workdir" | "working_dir" => "dir",
        "environment" => "env",
        "schedule" => "cron",
        "bucket" => "kv",
        "server" | "servers" => "url",
        "username" => "user",
        "tz" => "timezone",
        other => other,
    };
    nearest(usual, each(keys).map(|key| key.name))
}

/// `dotted` means that the key follows its table's name in a header, as `b` does in `[pools.a.b]`.
pub(super) fn unknown_hint(name: &str, keys: Keys, dotted: bool) -> String {
    match keys::search(name).first().map(|(home, _)| home.as_str()) {
        Some("") => "it is a top-level key: put it above the first [table]".into(),
        Some(home) => format!("it belongs in [{home}]"),
        None if dotted => r#"a dot nests tables: write a-b, or for a pool "a.b" in quotes"#.into(),
        None => format!("the keys here are {}", names(keys)),
    }
}

fn names(keys: Keys) -> String {
    each(keys).map(|key| key.name).collect::<Vec<_>>().join(", ")
}

pub(super) fn type_hint(name: &str, given: &DeValue, kind: &Kind) -> String {
    match (kind, given) {
        (Kind::Either(count @ Kind::Count(..), _), DeValue::String(text))
            if text.parse::<i64>().is_ok() =>
        {
            type_hint(name, given, count)
        }
        (Kind::Either(Kind::Choice(_), Kind::Map(_)), _) => {
            format!(r#"name each route: {name} = {{ deploy = "matched" }}"#)
        }
        (Kind::Either(one @ Kind::Either(Kind::Choice(_), _), _), _) => type_hint(name, given, one),
        (
            Kind::Choice(words)
            | Kind::Either(_, Kind::Choice(words))
            | Kind::Either(Kind::Choice(words), _),
            DeValue::String(word),
        ) => suggest(word, words.iter().copied(), "write one of these exactly"),
        (Kind::Bool | Kind::Count(..), DeValue::String(_)) => "write it without quotes".into(),
        (Kind::Duration(..), _) => "give a number and a unit (ms, s, m, h or d), in quotes".into(),
        (Kind::Size(..), _) => "give a number and a unit (B, KiB, MiB or GiB), in quotes".into(),
        (Kind::List(_), _) if name == "exec" => {
            r#"write exec = ["program", "argument"], or use `shell` for a command line"#.into()
        }
        (Kind::List(Kind::Table(_)), _) => format!("start each with the line [[{name}]]"),
        (Kind::List(_), _) => format!(r#"write {name} = ["a", "b"]"#),
        (Kind::Map(Kind::Table(_)), _) => format!("give each its own header: [{name}.NAME]"),
        (Kind::Map(_), _) => format!(r#"write {name} = {{ NAME = "value" }}"#),
        (Kind::Table(_), _) if is_plain_key(name) => {
            format!("`{name}` goes under a header with a name in it, such as [routes.NAME]")
        }
        (Kind::Table(keys), _) => format!("write {name} = {{ … }}, with {}", names(keys)),
        (Kind::Secret | Kind::TemplateOrSecret | Kind::Either(Kind::Secret, _), _) => {
            r#"to keep it out of this file, write { env = "NAME" }"#.into()
        }
        _ => format!("the value given is of the type {}", given.type_str()),
    }
}

/// Whether `name` is a known key that never takes a table.
fn is_plain_key(name: &str) -> bool {
    let found = keys::search(name);
    !found.is_empty() && found.iter().all(|(_, key)| !matches!(key.kind, Kind::Table(_)))
}
