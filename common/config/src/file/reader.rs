//! Parses the TOML, and checks each value by itself against the kind of its key.

use std::time::Duration;

use bytesize::ByteSize;
use keylane_model::masking::is_secret_header;
use toml::{
    Spanned,
    de::{DeString, DeTable, DeValue},
};

use super::{
    documents::Document,
    embedded_secrets::has_credentials,
    hints::{meant, syntax_hint, type_hint, unknown_hint},
    keys::TopKeys,
    kind::{Key, Keys, Kind, each},
    masking::{is_one_value, may_hold_more, names_secret},
    mistake::Report,
    node::{Node, Parsed, Span},
    table::KeySet,
};
use crate::secret::{Secret, is_variable};

/// The file's top-level keys, or `None` if it is not valid TOML. Then only the syntax errors are
/// reported, because mistakes in what the parser recovers would mislead.
pub(super) fn read(document: &Document, report: &Report) -> Option<Vec<Node>> {
    let (table, errors) = DeTable::parse_recoverable(&document.text);
    let reader = Reader { document, report, valid_toml: errors.is_empty() };
    // This runs even after a syntax error, to mark the parts that excerpts may show.
    let nodes = reader.table(table.get_ref(), &[TopKeys::KEYS], &reader.moved(0..0));
    if errors.is_empty() {
        return Some(nodes);
    }
    let located = errors.iter().map(|it| (reader.moved(it.span().unwrap_or(0..0)), it.message()));
    let mut errors = Vec::from_iter(located);
    errors.sort_by_key(|(span, _)| span.start);
    errors.dedup_by_key(|(span, _)| document.line_at(span.start).0);
    for (span, message) in errors {
        let line = document.slice(&document.line_at(span.start).1);
        report.add(&span, format!("not valid TOML: {message}"), syntax_hint(message, line));
    }
    None
}

/// What is wrong with a value of the right type, and a hint.
type Refusal = (String, String);

struct Reader<'a> {
    document: &'a Document,
    report: &'a Report<'a>,
    /// Whether the text parsed. If not, what looks like a key may be a piece of a secret.
    valid_toml: bool,
}

impl Reader<'_> {
    /// A span of the parser's, which counts from the start of this file, as one of the config's.
    fn moved(&self, span: Span) -> Span {
        let moved = |at: usize| self.document.start + at.min(self.document.text.len());
        moved(span.start)..moved(span.end)
    }

    fn refuse(&self, span: &Span, message: String, hint: String) {
        if self.valid_toml {
            self.report.add(span, message, hint);
        }
    }

    fn node(&self, name: &str, name_span: Span, value: &Spanned<DeValue>, kind: &Kind) -> Node {
        let (span, given) = (self.moved(value.span()), value.get_ref());
        let mut node =
            Node { name: name.into(), name_span, span, value: Parsed::Wrong, is_inherited: false };
        self.mark_visibility(&node.name_span, value, kind);
        match self.value(&node, given, kind) {
            Some(Ok(parsed)) => node.value = parsed,
            Some(Err((problem, hint))) => {
                self.refuse(&node.span, format!("`{name}` {problem}"), hint);
            }
            None => {
                let message = format!("`{name}` must be {}", kind.describe());
                self.refuse(&node.span, message, type_hint(name, given, kind));
            }
        }
        node
    }

    /// Tells excerpts whether they may show a value that is no table or list.
    fn mark_visibility(&self, key: &Span, value: &Spanned<DeValue>, kind: &Kind) {
        let (span, given) = (self.moved(value.span()), value.get_ref());
        if given.is_table() || given.is_array() {
            return;
        }
        let is_public = match kind {
            Kind::TemplateOrSecret => given.as_str().is_some_and(is_one_value),
            _ => kind.is_public() && !has_credentials(self.document.slice(&span)),
        };
        if is_public && self.is_value_of(key, &span) {
            self.report.reveal(&span);
        } else if kind.is_secret() {
            self.report.conceal(&span);
        }
    }

    /// In `["--password", "x"]`, only the item before it shows that `x` is a secret.
    fn conceal_flag_values(&self, items: &[Spanned<DeValue>]) {
        for pair in items.windows(2) {
            if let (Some(flag), Some(value)) =
                (pair[0].get_ref().as_str(), pair[1].get_ref().as_str())
                && flag.starts_with('-')
                && has_credentials(&format!(" {flag} {value}"))
            {
                self.report.conceal(&self.moved(pair[1].span()));
            }
        }
    }

    /// After a missing quote or bracket, the parser may give a key the values of later keys.
    fn is_value_of(&self, key: &Span, value: &Span) -> bool {
        let from_key = self.document.slice(&(key.end..value.end.max(key.end)));
        self.valid_toml || !may_hold_more(from_key.trim_start_matches([' ', '\t', '=']))
    }

    /// An entry of a table whose names the user picks.
    fn named(&self, name: &Spanned<DeString>, value: &Spanned<DeValue>, kind: &Kind) -> Node {
        let node = self.node(name.get_ref(), self.moved(name.span()), value, kind);
        if self.valid_toml {
            self.report.reveal(&node.name_span);
        }
        // A test's headers and query may have been copied from a real request.
        let is_sent = matches!(kind, Kind::Scalar | Kind::Either(Kind::Scalar, _));
        let text = value.get_ref().as_str().filter(|_| is_sent);
        if text.is_some_and(|text| is_secret_header(&node.name, text)) {
            self.report.conceal(&node.span);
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
                let read = |value: &Spanned<DeValue>| {
                    // Each of several `[[tests]]` is named by its own header.
                    let name_span = match value.get_ref().is_table() {
                        true => self.moved(value.span()),
                        false => node.name_span.clone(),
                    };
                    self.node(&node.name, name_span, value, inner)
                };
                self.conceal_flag_values(values);
                Ok(Parsed::List(values.iter().map(read).collect()))
            }
            (Kind::Map(inner), DeValue::Table(table)) => {
                let nodes = table.iter().map(|(name, value)| self.named(name, value, inner));
                Ok(Parsed::Table(nodes.collect()))
            }
            (Kind::Table(keys), DeValue::Table(table)) => {
                Ok(Parsed::Table(self.table(table, keys, &node.name_span)))
            }
            (Kind::Either(Kind::Scalar, Kind::Table(_)), DeValue::Table(table))
                if !table.contains_key("file") =>
            {
                let hint = r#"JSON goes in quotes, as in body = '{"ref": "main"}'"#;
                Err((r#"must be text, or { file = "PATH" }"#.into(), hint.into()))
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
        self.report.reveal(&self.moved(name.span()));
        self.mark_visibility(&self.moved(name.span()), value, &Kind::Text);
        Some(Ok(Parsed::Secret(secret)))
    }

    fn table(&self, table: &DeTable, keys: Keys, owner: &Span) -> Vec<Node> {
        let mut nodes = Vec::new();
        for (name, value) in table.iter() {
            let (span, name) = (self.moved(name.span()), name.get_ref().as_ref());
            if let Some(key) = each(keys).find(|key| key.name == name) {
                self.report.reveal(&span);
                nodes.push(self.node(name, span, value, &key.kind));
                continue;
            }
            if self.valid_toml {
                self.report.reveal(&span);
            }
            let meant = meant(name, keys);
            if let Some(key) = each(keys).find(|key| Some(key.name) == meant) {
                let is_near = |own: &Key| strsim::osa_distance(own.name, name) <= 2;
                let is_secret = names_secret(name)
                    || each(keys).any(|own| own.kind.is_secret() && is_near(own));
                self.mark_misspelled(
                    &span,
                    value,
                    if is_secret { &Kind::Secret } else { &key.kind },
                );
            }
            let dotted = self.moved(value.span()).start < span.start && owner.end + 1 == span.start;
            let hint = meant.map_or_else(
                || unknown_hint(name, keys, dotted),
                |meant| format!("did you mean `{meant}`?"),
            );
            self.refuse(&span, format!("unknown key `{name}`"), hint);
            if let Some(meant) = meant.filter(|meant| !table.contains_key(*meant)) {
                let (name, name_span) = (meant.into(), span.clone());
                nodes.push(Node {
                    name,
                    name_span,
                    span,
                    value: Parsed::Wrong,
                    is_inherited: false,
                });
            }
        }
        let missing = |key: &&Key| key.required && nodes.iter().all(|node| node.name != key.name);
        for key in each(keys).filter(missing) {
            let hint = format!("add `{}`: {}", key.name, key.doc);
            self.refuse(owner, format!("`{}` is missing here", key.name), hint);
        }
        nodes.sort_by_key(|node| node.name_span.start);
        nodes
    }

    /// The value of a misspelled key is treated as that of the key that was meant.
    fn mark_misspelled(&self, key: &Span, value: &Spanned<DeValue>, kind: &Kind) {
        match value.get_ref() {
            DeValue::Array(values) => {
                values.iter().for_each(|it| self.mark_misspelled(key, it, kind))
            }
            DeValue::Table(table) if kind.is_secret() => drop(self.reference(table)),
            _ => self.mark_visibility(key, value, kind),
        }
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
