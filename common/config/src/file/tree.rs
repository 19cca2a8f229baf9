//! Reads TOML against the list of keys, judging each value by itself.

use std::time::Duration;

use bytesize::ByteSize;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    keys,
    kind::{Key, Keys, Kind, each},
    mistake::{Report, Span, nearest, suggest},
};
use crate::secret::{Secret, is_variable};

/// A value of the kind that its key asks for.
pub(super) struct Node {
    pub name: String,
    pub name_span: Span,
    pub span: Span,
    pub value: Parsed,
}

pub(super) enum Parsed {
    /// Already reported. The key still counts as given, so that one mistake does not cause more.
    Wrong,
    Bool(bool),
    Number(u64),
    Duration(Duration),
    Text(String),
    /// A file's path is as written.
    Secret(Secret),
    List(Vec<Node>),
    Table(Vec<Node>),
}

impl Node {
    /// The entries of a table or a list.
    pub fn children(&self) -> &[Node] {
        match &self.value {
            Parsed::List(nodes) | Parsed::Table(nodes) => nodes,
            _ => &[],
        }
    }

    pub fn get(&self, name: &str) -> Option<&Node> {
        self.children().iter().find(|node| node.name == name)
    }

    /// The entries of the table or list under `name`.
    pub fn entries(&self, name: &str) -> &[Node] {
        self.get(name).map_or(&[], Node::children)
    }

    pub fn is_table(&self) -> bool {
        matches!(self.value, Parsed::Table(_))
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Parsed::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_text()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        if let Parsed::Bool(flag) = self.get(name)?.value { Some(flag) } else { None }
    }

    pub fn size(&self, name: &str) -> Option<u64> {
        if let Parsed::Number(number) = self.get(name)?.value { Some(number) } else { None }
    }

    pub fn count(&self, name: &str) -> Option<u32> {
        self.size(name)?.try_into().ok()
    }

    pub fn duration(&self, name: &str) -> Option<Duration> {
        if let Parsed::Duration(duration) = self.get(name)?.value { Some(duration) } else { None }
    }
}

/// `None` if the text is not TOML: what the parser recovers of it would only mislead.
pub(super) fn read(text: &str, report: &Report) -> Option<Node> {
    let (table, errors) = DeTable::parse_recoverable(text);
    let reader = Reader { report, sound: errors.is_empty() };
    let value = reader.table(table.get_ref(), keys::TOP, &(0..0));
    if errors.is_empty() {
        return Some(Node { name: String::new(), name_span: 0..0, span: 0..0, value });
    }
    report.forget_mistakes();
    let mut errors: Vec<_> =
        errors.iter().map(|error| (error.span().unwrap_or(0..0), error.message())).collect();
    errors.sort_by_key(|(span, _)| span.start);
    let mut line_end = None;
    for (span, message) in errors {
        if line_end.is_some_and(|end| span.start <= end) {
            continue;
        }
        let (before, after) = text.split_at(text.floor_char_boundary(span.start));
        let end = before.len() + after.find('\n').unwrap_or(after.len());
        let line = &text[before.rfind('\n').map_or(0, |at| at + 1)..end];
        line_end = Some(end);
        report.add(&span, format!("not valid TOML: {message}"), syntax_hint(message, line));
    }
    None
}

/// It comes with text that was copied from a web page, and looks like any space.
pub(super) const NON_BREAKING_SPACE: &str = "this line has a non-breaking space; type a plain one";

fn syntax_hint(message: &str, line: &str) -> &'static str {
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

struct Reader<'a> {
    report: &'a Report,
    /// Whether the text parsed. If not, what looks like a key may be a piece of a secret.
    sound: bool,
}

impl Reader<'_> {
    fn node(&self, name: &str, name_span: Span, value: &Spanned<DeValue>, kind: &Kind) -> Node {
        let mut node =
            Node { name: name.into(), name_span, span: value.span(), value: Parsed::Wrong };
        self.report.publish(&node.name_span);
        let given = value.get_ref();
        if !holds_secrets(kind) && !given.is_table() && !given.is_array() {
            self.report.publish(&node.span);
        }
        match self.value(&node, given, kind) {
            Some(Ok(parsed)) => node.value = parsed,
            Some(Err((problem, hint))) => {
                self.report.add(&node.span, format!("`{name}` {problem}"), hint);
            }
            None => {
                let message = format!("`{name}` must be {}", kind.describe());
                self.report.add(&node.span, message, type_hint(name, given, kind));
            }
        }
        node
    }

    /// `None` if the value is of another type. An error is what is wrong with it, and a hint.
    fn value(
        &self,
        node: &Node,
        given: &DeValue,
        kind: &Kind,
    ) -> Option<Result<Parsed, (String, String)>> {
        let within = |fits: bool, parsed: Parsed, min: String, max: String| match fits {
            true => Ok(parsed),
            false => Err(("is out of range".into(), format!("give from {min} to {max}"))),
        };
        Some(match (kind, given) {
            (Kind::Bool, DeValue::Boolean(flag)) => Ok(Parsed::Bool(*flag)),
            (&Kind::Count(min, max), DeValue::Integer(_)) => {
                let number = integer(given).and_then(|number| u32::try_from(number).ok());
                let number = number.unwrap_or(u32::MAX);
                let fits = (min..=max).contains(&number);
                within(fits, Parsed::Number(number.into()), min.to_string(), max.to_string())
            }
            (&Kind::Duration(min, max), DeValue::String(text)) => {
                let duration = humantime::parse_duration(text).ok()?;
                let fits = (min..=max).contains(&duration);
                within(fits, Parsed::Duration(duration), spell(min), spell(max))
            }
            (&Kind::Size(min, max), DeValue::String(_) | DeValue::Integer(_)) => {
                let size = match given.as_str() {
                    Some(text) => text.trim().parse::<ByteSize>().ok()?.as_u64(),
                    None => integer(given)?.try_into().unwrap_or(0),
                };
                let (least, most) = (ByteSize(min).to_string(), ByteSize(max).to_string());
                within((min..=max).contains(&size), Parsed::Number(size), least, most)
            }
            (Kind::Text | Kind::Secret, DeValue::String(text)) if text.trim().is_empty() => {
                Err(("is empty".into(), "give it a value, or leave the key out".into()))
            }
            (Kind::Secret, DeValue::String(text)) => {
                Ok(Parsed::Secret(Secret::Literal(text.as_ref().into())))
            }
            (Kind::Text | Kind::Template | Kind::Value, DeValue::String(text)) => {
                Ok(Parsed::Text(text.to_string()))
            }
            (Kind::Template | Kind::Value, DeValue::Integer(_)) => {
                Ok(Parsed::Text(integer(given)?.to_string()))
            }
            (Kind::Template | Kind::Value, DeValue::Boolean(flag)) => {
                Ok(Parsed::Text(flag.to_string()))
            }
            (Kind::Choice(words), DeValue::String(word)) if words.contains(&word.as_ref()) => {
                Ok(Parsed::Text(word.to_string()))
            }
            (Kind::Secret | Kind::Value, DeValue::Table(table)) => self.reference(table)?,
            (Kind::List(_), DeValue::Array(values)) if values.is_empty() => {
                Err(("is empty".into(), "list at least one, or leave the key out".into()))
            }
            (Kind::List(inner), DeValue::Array(values)) => {
                let read = |value| self.node(&node.name, node.name_span.clone(), value, inner);
                Ok(Parsed::List(values.iter().map(read).collect()))
            }
            (Kind::Map(inner), DeValue::Table(table)) => {
                let nodes = table
                    .iter()
                    .map(|(name, value)| self.node(name.get_ref(), name.span(), value, inner));
                Ok(Parsed::Table(nodes.collect()))
            }
            (Kind::Table(keys), DeValue::Table(table)) => {
                Ok(self.table(table, keys, &node.name_span))
            }
            (Kind::Either(one, other), _) => {
                self.value(node, given, one).or_else(|| self.value(node, given, other))?
            }
            _ => return None,
        })
    }

    /// `{ env = "NAME" }` or `{ file = "PATH" }`.
    fn reference(&self, table: &DeTable) -> Option<Result<Parsed, (String, String)>> {
        let (name, value) = table.iter().next().filter(|_| table.len() == 1)?;
        let place = value.get_ref().as_str().filter(|place| !place.is_empty())?;
        let secret = match name.get_ref().as_ref() {
            "env" if is_variable(place) => Secret::Env(place.into()),
            "env" => {
                let hint = r#"give the name alone, with no $: { env = "TOKEN" }"#;
                return Some(Err(("names no variable".into(), hint.into())));
            }
            "file" => Secret::File(place.into()),
            _ => return None,
        };
        self.report.publish(&name.span());
        self.report.publish(&value.span());
        Some(Ok(Parsed::Secret(secret)))
    }

    fn table(&self, table: &DeTable, keys: Keys, owner: &Span) -> Parsed {
        let mut nodes = Vec::new();
        for (name, value) in table.iter() {
            let (span, name) = (name.span(), name.get_ref().as_ref());
            if let Some(key) = each(keys).find(|key| key.name == name) {
                nodes.push(self.node(name, span, value, &key.kind));
                continue;
            }
            if self.sound {
                self.report.publish(&span);
            }
            let meant = meant(name, keys);
            let dotted = value.span().start < span.start && owner.end + 1 == span.start;
            let hint = meant.map_or_else(
                || unknown_hint(name, keys, dotted),
                |meant| format!("did you mean `{meant}`?"),
            );
            self.report.add(&span, format!("unknown key `{name}`"), hint);
            if let Some(meant) = meant.filter(|meant| !table.contains_key(*meant)) {
                let (name, name_span) = (meant.into(), span.clone());
                nodes.push(Node { name, name_span, span, value: Parsed::Wrong });
            }
        }
        let missing = |key: &&Key| key.required && nodes.iter().all(|node| node.name != key.name);
        for key in each(keys).filter(missing) {
            let hint = format!("add `{}`: {}", key.name, key.doc);
            self.report.add(owner, format!("`{}` is missing here", key.name), hint);
        }
        nodes.sort_by_key(|node| node.name_span.start);
        Parsed::Table(nodes)
    }
}

fn holds_secrets(kind: &Kind) -> bool {
    match kind {
        Kind::Secret | Kind::Value | Kind::Map(_) | Kind::Table(_) => true,
        Kind::List(inner) | Kind::Either(inner, _) => holds_secrets(inner),
        _ => false,
    }
}

fn integer(value: &DeValue) -> Option<i128> {
    let integer = value.as_integer()?;
    i128::from_str_radix(integer.as_str(), integer.radix()).ok()
}

fn spell(duration: Duration) -> String {
    match duration.as_secs() / (24 * 3600) {
        0 => humantime::format_duration(duration).to_string(),
        days => format!("{days}d"),
    }
}

/// The key of this table that an unknown one stands for: a slip, or what other tools call it.
fn meant(name: &str, keys: Keys) -> Option<&'static str> {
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

/// `dotted`: it stands in a header, right behind its table's name.
fn unknown_hint(name: &str, keys: Keys, dotted: bool) -> String {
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

fn type_hint(name: &str, given: &DeValue, kind: &Kind) -> String {
    match (kind, given) {
        (Kind::Either(count @ Kind::Count(..), _), DeValue::String(text))
            if text.parse::<i64>().is_ok() =>
        {
            type_hint(name, given, count)
        }
        (Kind::Choice(words) | Kind::Either(_, Kind::Choice(words)), DeValue::String(word)) => {
            suggest(word, words.iter().copied(), "write one of these exactly")
        }
        (Kind::Bool | Kind::Count(..), DeValue::String(_)) => "write it without quotes".into(),
        (Kind::Duration(..), _) => "give a number and a unit (ms, s, m, h or d), in quotes".into(),
        (Kind::Size(..), _) => "give a number and a unit (B, KiB, MiB or GiB), in quotes".into(),
        (Kind::List(_), _) if name == "exec" => {
            r#"write exec = ["program", "argument"], or use `shell` for a command line"#.into()
        }
        (Kind::List(_), _) => format!(r#"write {name} = ["a", "b"]"#),
        (Kind::Map(Kind::Table(_)), _) => format!("give each its own header: [{name}.NAME]"),
        (Kind::Map(_), _) => format!(r#"write {name} = {{ NAME = "value" }}"#),
        (Kind::Table(_), _) if is_plain_key(name) => {
            format!("`{name}` goes under a header with a name in it, such as [routes.NAME]")
        }
        (Kind::Table(keys), _) => format!("write {name} = {{ … }}, with {}", names(keys)),
        (Kind::Secret | Kind::Value | Kind::Either(Kind::Secret, _), _) => {
            r#"to keep it out of this file, write { env = "NAME" }"#.into()
        }
        _ => format!("the value given is of the type {}", given.type_str()),
    }
}

/// Whether this is one of our keys, and none that takes a table.
fn is_plain_key(name: &str) -> bool {
    let found = keys::search(name);
    !found.is_empty() && found.iter().all(|(_, key)| !matches!(key.kind, Kind::Table(_)))
}
