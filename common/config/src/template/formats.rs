//! Gives each field of a format its number in the form that the field needs.
//!
//! A field that only prints gets the sender's digits. One such as `%.2f` or `{:d}` needs a float or
//! an integer, and would otherwise refuse those digits or cut them as text.

use minijinja::{
    Value,
    value::{Kwargs, ValueKind},
};

use crate::{body::Digits, budget::charge};

type Convert = fn(&Value) -> Value;

/// For the filter `format`, whose fields are such as `%5d` and `%(price).2f`.
pub(super) fn for_printf(format: &Value, arguments: &mut [Value]) {
    let (mut rest, mut position) = (format.as_str().unwrap_or_default(), 0);
    while let Some((_, field)) = rest.split_once('%') {
        charge(1);
        let named = field.strip_prefix('(').and_then(|named| named.split_once(')'));
        let (name, spec) = named.map_or((None, field), |(name, spec)| (Some(name), spec));
        let spec = spec.trim_start_matches(|c: char| c.is_ascii_digit() || "#-+ .hlL".contains(c));
        let Some(kind) = spec.chars().next() else { return };
        rest = &spec[kind.len_utf8()..];
        let at = if name.is_some() { 0 } else { position };
        position += usize::from(kind != '%');
        if let Some((argument, convert)) = arguments.get_mut(at).zip(conversion(kind)) {
            *argument = replaced(argument, name.as_slice(), convert);
        }
    }
}

/// For the method `format`, whose fields are such as `{:5d}` and `{0[price]:.2f}`.
pub(super) fn for_braces(format: &Value, arguments: &mut [Value]) {
    let (mut rest, mut position) = (format.as_str().unwrap_or_default(), 0);
    while let Some((_, field)) = rest.split_once('{') {
        charge(1);
        if let Some(after) = field.strip_prefix('{') {
            rest = after;
            continue;
        }
        let Some((field, after)) = field.split_once('}') else { return };
        rest = after;
        let (name, spec) = field.split_once(':').unwrap_or((field, ""));
        let path = Vec::from_iter(name.split(['.', '[', ']']).filter(|part| !part.is_empty()));
        let (at, path) = match path.first().map(|first| first.parse()) {
            _ if name.is_empty() || name.starts_with(['.', '[']) => {
                position += 1;
                (position - 1, &path[..])
            }
            Some(Ok(at)) => (at, &path[1..]),
            // Keywords are the last argument.
            _ => (arguments.len().saturating_sub(1), &path[..]),
        };
        let only_aligns =
            spec.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with(['<', '>', '^']);
        let convert = spec.chars().last().filter(|_| !only_aligns).and_then(conversion);
        if let Some((argument, convert)) = arguments.get_mut(at).zip(convert) {
            *argument = replaced(argument, path, convert);
        }
    }
}

/// What a field that ends in `kind` needs. `None` is text.
fn conversion(kind: char) -> Option<Convert> {
    match kind {
        's' | 'r' | 'a' => None,
        'b' | 'c' | 'd' | 'i' | 'o' | 'u' | 'x' | 'X' => Some(Digits::counted),
        _ => Some(Digits::rounded),
    }
}

/// A copy of `value` in which what lies at `path` is converted.
pub(super) fn replaced(value: &Value, path: &[&str], convert: Convert) -> Value {
    let Some((first, rest)) = path.split_first() else { return convert(value) };
    let Some(pairs) = value.as_object().and_then(|object| object.try_iter_pairs()) else {
        return value.clone();
    };
    let pairs = pairs.map(|(name, own)| {
        charge(3);
        let is_meant = name.as_str().map_or_else(|| name.to_string() == *first, |it| it == *first);
        (name, if is_meant { replaced(&own, rest, convert) } else { own })
    });
    match value.kind() {
        _ if value.is_kwargs() => {
            Kwargs::from_iter(pairs.map(|(name, own)| (name.to_string(), own))).into()
        }
        ValueKind::Map => Value::from_pairs(pairs),
        _ => pairs.map(|(_, own)| own).collect(),
    }
}
