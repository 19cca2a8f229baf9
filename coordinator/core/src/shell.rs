//! Builds and quotes the shell commands that views and reports suggest to operators.

use keylane_model::{DedupeRule, Seq};

use crate::{lanes::record::Record, rules::route::Route};

/// The command that approves the event, which is of this route. Its seq keeps the command from
/// approving a later event that has the same id.
pub fn approve(seq: Seq, record: &Record, route: &Route) -> String {
    let (id, mut flags) = (argument(&record.id), flag("route", &route.name));
    if route.rule.dedupe != DedupeRule::Route {
        flags = format!("{flags} {}", flag("key", &record.key));
    }
    flags = format!("{flags} --seq {}", seq.0);
    match id.starts_with("-- ") {
        true => format!("keylane approve {flags} {id}"),
        false => format!("keylane approve {id} {flags}"),
    }
}

/// A sender's text as the last argument of a command that an operator will paste into a shell.
pub fn argument(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@+,".contains(c);
    let quoted = if text.chars().all(plain) {
        text.to_owned()
    } else if text.chars().any(char::is_control) {
        let escaped = text.bytes().map(|byte| match plain(byte.into()) {
            true => char::from(byte).to_string(),
            false => format!("\\x{byte:02x}"),
        });
        format!("$'{}'", escaped.collect::<String>())
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    };
    if text.starts_with('-') { format!("-- {quoted}") } else { quoted }
}

/// The same, as a flag's value.
pub fn flag(name: &str, text: &str) -> String {
    let value = argument(text);
    match value.strip_prefix("-- ") {
        Some(value) => format!("--{name}={value}"),
        None => format!("--{name} {value}"),
    }
}

#[cfg(test)]
mod tests {
    use super::argument;

    #[test]
    fn a_key_in_a_remedy_stays_one_argument() {
        assert_eq!(argument("web-1"), "web-1");
        assert_eq!(argument("it's $(x)"), r"'it'\''s $(x)'");
        assert_eq!(argument("a\nb"), r"$'a\x0ab'");
        assert_eq!(argument("--all"), "-- --all");
    }
}
