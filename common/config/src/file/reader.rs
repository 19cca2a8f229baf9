//! Parses the TOML, and checks each value by itself against the kind of its key.

use std::time::Duration;

use bytesize::ByteSize;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    hints::{meant, syntax_hint, type_hint, unknown_hint},
    keys::TopKeys,
    kind::{Key, Keys, Kind, each},
    mistake::Report,
    node::{Node, Parsed, Span},
    table::KeySet,
};
use crate::secret::{Secret, is_variable};

/// Returns `None` if the text is not valid TOML. Then only the syntax errors are reported, because
/// mistakes in what the parser recovers would mislead.
pub(super) fn read(text: &str, report: &Report) -> Option<TopKeys> {
    let (table, errors) = DeTable::parse_recoverable(text);
    let reader = Reader { report, valid_toml: errors.is_empty() };
    // This runs even after a syntax error, to mark the parts that excerpts may show.
    let nodes = reader.table(table.get_ref(), &[TopKeys::KEYS], &(0..0));
    if errors.is_empty() {
        return Some(TopKeys::from_nodes(&nodes));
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

/// What is wrong with a value of the right type, and a hint.
type Refusal = (String, String);

struct Reader<'a> {
    report: &'a Report,
    /// Whether the text parsed. If not, what looks like a key may be a piece of a secret.
    valid_toml: bool,
}

impl Reader<'_> {
    fn node(&self, name: &str, name_span: Span, value: &Spanned<DeValue>, kind: &Kind) -> Node {
        let mut node =
            Node { name: name.into(), name_span, span: value.span(), value: Parsed::Wrong };
        self.report.reveal(&node.name_span);
        let given = value.get_ref();
        if !holds_secrets(kind) && !given.is_table() && !given.is_array() {
            self.report.reveal(&node.span);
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

    /// Returns `None` if the value is of another type than `kind`.
    fn value(&self, node: &Node, given: &DeValue, kind: &Kind) -> Option<Result<Parsed, Refusal>> {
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
            (Kind::Text | Kind::Scalar | Kind::TemplateOrSecret, DeValue::String(text)) => {
                Ok(Parsed::Text(text.to_string()))
            }
            (Kind::Scalar | Kind::TemplateOrSecret, DeValue::Integer(_)) => {
                Ok(Parsed::Text(integer(given)?.to_string()))
            }
            (Kind::Scalar | Kind::TemplateOrSecret, DeValue::Boolean(flag)) => {
                Ok(Parsed::Text(flag.to_string()))
            }
            (Kind::Choice(words), DeValue::String(word)) if words.contains(&word.as_ref()) => {
                Ok(Parsed::Text(word.to_string()))
            }
            (Kind::Secret | Kind::TemplateOrSecret, DeValue::Table(table)) => {
                self.reference(table)?
            }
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
                Ok(Parsed::Table(self.table(table, keys, &node.name_span)))
            }
            (Kind::Either(one, other), _) => {
                self.value(node, given, one).or_else(|| self.value(node, given, other))?
            }
            _ => return None,
        })
    }

    /// `{ env = "NAME" }` or `{ file = "PATH" }`.
    fn reference(&self, table: &DeTable) -> Option<Result<Parsed, Refusal>> {
        let (name, value) = table.iter().next().filter(|_| table.len() == 1)?;
        let origin = value.get_ref().as_str().filter(|origin| !origin.is_empty())?;
        let secret = match name.get_ref().as_ref() {
            "env" if is_variable(origin) => Secret::Env(origin.into()),
            "env" => {
                let hint = r#"give the name alone, with no $: { env = "TOKEN" }"#;
                return Some(Err(("names no variable".into(), hint.into())));
            }
            "file" => Secret::File(origin.into()),
            _ => return None,
        };
        self.report.reveal(&name.span());
        self.report.reveal(&value.span());
        Some(Ok(Parsed::Secret(secret)))
    }

    fn table(&self, table: &DeTable, keys: Keys, owner: &Span) -> Vec<Node> {
        let mut nodes = Vec::new();
        for (name, value) in table.iter() {
            let (span, name) = (name.span(), name.get_ref().as_ref());
            if let Some(key) = each(keys).find(|key| key.name == name) {
                nodes.push(self.node(name, span, value, &key.kind));
                continue;
            }
            if self.valid_toml {
                self.report.reveal(&span);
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
        nodes
    }
}

fn holds_secrets(kind: &Kind) -> bool {
    match kind {
        Kind::Secret | Kind::TemplateOrSecret | Kind::Map(_) | Kind::Table(_) => true,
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
