//! Pays in advance for the work that minijinja's own count leaves out.
//!
//! The engine charges for text at the speed of copying it, for a result only once it is in memory,
//! and not at all for what is inside a list or an object. Paying first also bounds memory: no call
//! can build more than a few hundred megabytes with one event's steps.

use minijinja::{Value, value::ValueKind};

use crate::{
    body::{Digits, is_number, json_text},
    budget::{charge, charge_bytes},
};

/// Bytes for each step, where text is handled character by character.
pub(super) const BY_CHARACTER: usize = 8;
/// Bytes for each step, where text is hashed or encoded in blocks.
const BY_BLOCK: usize = 16;
/// Bytes for each step, where text is only compared or counted.
pub(super) const BY_COMPARISON: usize = 128;
/// The steps for each piece that text is split into.
const PIECE: u64 = 3;

pub(super) fn filter(name: &str, input: &Value, arguments: &[Value]) {
    match name {
        // These pay for each item as they go, or do not look inside their input.
        "default" | "d" | "bool" | "length" | "count" | "first" | "last" | "attr" | "items"
        | "list" | "chain" | "zip" | "batch" | "slice" | "select" | "reject" | "selectattr"
        | "rejectattr" | "map" | "string" | "tojson" | "fromjson" | "join" | "safe" => {}
        "reverse" if input.kind() != ValueKind::String => {}
        "sort" | "dictsort" | "groupby" | "unique" | "min" | "max" => {
            comparisons(name, input, arguments);
        }
        "sum" => sum(input, arguments),
        "split" => split(input, arguments),
        "lines" => lines(input),
        "trim" => strip(input, arguments),
        "format" => fields(input, '%', arguments),
        "sha256" | "b64encode" => charge_bytes(size(input), BY_BLOCK),
        // It prints the number, with up to a thousand digits.
        "round" => charge(16),
        _ => charge_bytes(size(input).saturating_add(total_size(arguments)), BY_CHARACTER),
    }
}

pub(super) fn method(name: &str, on: &Value, arguments: &[Value]) {
    match name {
        "get" | "keys" | "values" | "items" => {}
        "startswith" | "endswith" | "removeprefix" | "removesuffix" => {
            charge_bytes(total_size(arguments), BY_COMPARISON);
        }
        "split" | "rsplit" => split(on, arguments),
        "zfill" => charge_bytes(arguments.first().and_then(Value::as_usize).unwrap_or(0), BY_BLOCK),
        "splitlines" => lines(on),
        "strip" | "lstrip" | "rstrip" => strip(on, arguments),
        "format" => {
            fields(on, '{', arguments);
            widths(on.as_str().unwrap_or_default());
        }
        _ => charge_bytes(size(on).saturating_add(total_size(arguments)), BY_CHARACTER),
    }
}

/// A repeated list is built only as it is read, where skipping through it would be free.
pub(super) fn repetition(left: &Value, right: &Value) {
    for (list, times) in [(left, right), (right, left)] {
        if let (ValueKind::Seq | ValueKind::Iterable, Some(times)) = (list.kind(), times.as_usize())
        {
            charge(list.len().unwrap_or(0).saturating_mul(times) as u64);
        }
    }
}

/// Finding a character by its index scans the text, and a slice skips through a list.
pub(super) fn seek(whole: &Value) {
    match whole.as_str() {
        Some(text) if text.is_ascii() => charge_bytes(text.len(), BY_COMPARISON),
        Some(text) => charge_bytes(text.len(), BY_BLOCK),
        None if whole.kind() == ValueKind::Iterable => charge_bytes(whole.len().unwrap_or(0), 8),
        None => {}
    }
}

/// About how many bytes the value prints as. It pays for the walk.
pub(super) fn size(value: &Value) -> usize {
    let text = json_text(value).or(Digits::of(value)).map(str::as_bytes);
    if let Some(bytes) = text.or(value.as_bytes()) {
        return bytes.len();
    }
    let is_map = value.kind() == ValueKind::Map;
    items(value).fold(8, |sum: usize, item| {
        charge(1);
        let field = if is_map { value.get_item(&item).map_or(0, |own| size(&own)) } else { 0 };
        sum.saturating_add(size(&item)).saturating_add(field)
    })
}

fn total_size(values: &[Value]) -> usize {
    values.iter().map(size).fold(0, usize::saturating_add)
}

/// A list's items or an object's names. Any other value has none.
fn items(value: &Value) -> impl Iterator<Item = Value> {
    value.as_object().and_then(|object| object.try_iter()).into_iter().flatten()
}

fn keyword(arguments: &[Value], name: &str) -> Option<Value> {
    let keywords = arguments.last().filter(|last| last.is_kwargs())?;
    keywords.get_attr(name).ok().filter(|value| !value.is_undefined())
}

/// The engine counts the comparisons, but each may also copy the longer of its two keys.
fn comparisons(filter: &str, input: &Value, arguments: &[Value]) {
    let attribute = keyword(arguments, "attribute").or(arguments.first().cloned());
    let paths = attribute.as_ref().and_then(Value::as_str);
    let by_value = keyword(arguments, "by").is_some_and(|by| by.as_str() == Some("value"));
    let (mut count, mut total, mut largest) = (0usize, 0usize, 0);
    for item in items(input) {
        charge(1);
        let bytes = match paths {
            Some(paths) => paths.split(',').map(|path| size(&follow(&item, path))).sum(),
            None if by_value => input.get_item(&item).map_or(0, |value| size(&value)),
            None => size(&item),
        };
        (count, total, largest) = (count + 1, total.saturating_add(bytes), largest.max(bytes));
    }
    let rounds = if matches!(filter, "min" | "max") { 1 } else { count.max(2).ilog2() as usize };
    charge_bytes(count.saturating_mul(largest.saturating_mul(rounds).min(total)), BY_COMPARISON);
}

/// The value at a path such as `user.emails.0`.
pub(super) fn follow(item: &Value, path: &str) -> Value {
    path.trim().split('.').fold(item.clone(), |value, part| {
        charge(1);
        let key = part.parse::<usize>().map_or_else(|_| Value::from(part), Value::from);
        value.get_item(&key).unwrap_or_default()
    })
}

/// A sum that starts with text or a list copies what it has so far for each item.
fn sum(input: &Value, arguments: &[Value]) {
    let start = keyword(arguments, "start").or(arguments.get(1).cloned());
    if let Some(start) = start.filter(|start| !is_number(start)) {
        let bytes = size(input).saturating_add(size(&start));
        charge_bytes(bytes.saturating_mul(input.len().unwrap_or(1)), BY_COMPARISON);
    }
}

fn split(input: &Value, arguments: &[Value]) {
    let text = input.as_str().unwrap_or_default();
    charge_bytes(text.len(), BY_BLOCK);
    let most = arguments.get(1).and_then(Value::as_usize).unwrap_or(usize::MAX);
    match arguments.first().and_then(Value::as_str) {
        Some(separator) => text.split(separator).take(most).for_each(|_| charge(PIECE)),
        None => text.split_whitespace().take(most).for_each(|_| charge(PIECE)),
    }
}

fn lines(input: &Value) {
    input.as_str().unwrap_or_default().lines().for_each(|_| charge(PIECE));
}

/// Each character of the text may be looked for among all those to strip.
fn strip(input: &Value, arguments: &[Value]) {
    let bytes = size(input).saturating_mul(total_size(arguments).max(8));
    charge_bytes(bytes, BY_COMPARISON);
}

/// Each field of a format may print the largest argument.
fn fields(format: &Value, opening: char, arguments: &[Value]) {
    let format = format.as_str().unwrap_or_default();
    charge_bytes(format.len(), BY_CHARACTER);
    let largest = arguments.iter().map(size).max().unwrap_or(0);
    let count = format.matches(opening).count();
    charge_bytes(count.saturating_mul(largest.max(32)), BY_BLOCK);
}

/// Pays for the widths and precisions in a format such as `{:>12.2f}`.
fn widths(format: &str) {
    for (colon, _) in format.match_indices(':') {
        let mut spec = format[colon + 1..].chars();
        if spec.clone().nth(1).is_some_and(|align| "<>^=".contains(align)) {
            spec.next();
        }
        let spec = spec.as_str();
        let rest =
            spec.trim_start_matches(|c: char| c.is_ascii_digit() || "<>^=+- #,_.".contains(c));
        if rest.chars().take(2).any(|c| c == '}') {
            let numbers = spec[..spec.len() - rest.len()].split(|c: char| !c.is_ascii_digit());
            for digits in numbers.filter(|digits| !digits.is_empty()) {
                charge_bytes(digits.parse().unwrap_or(usize::MAX), 4);
            }
        }
    }
}
