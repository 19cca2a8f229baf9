//! Python's methods: minijinja's, and a few that it lacks.

use minijinja::{
    Error, State, Value,
    value::{Kwargs, Tuple, ValueKind, from_args},
};
use minijinja_contrib::pycompat;

use super::{
    costs, formats,
    operators::{charge, equal, key_for},
    runtime::{note_steps, present, print, refuse},
};
use crate::body::{Digits, is_number};

/// The methods that an error suggests in place of a misspelt one.
pub(super) const COMMON: [&str; 16] = [
    "endswith",
    "format",
    "get",
    "items",
    "keys",
    "lower",
    "partition",
    "removeprefix",
    "removesuffix",
    "replace",
    "rsplit",
    "split",
    "startswith",
    "strip",
    "upper",
    "values",
];

pub(super) fn call(
    state: &mut State,
    on: &Value,
    name: &str,
    arguments: &[Value],
) -> Result<Value, Error> {
    note_steps(state);
    if on.is_undefined() {
        return Ok(on.clone());
    }
    charge(state, on)?;
    arguments.iter().try_for_each(present)?;
    let on = if is_number(on) { print(on)? } else { on.clone() };
    let arguments = &prepared(&on, name, arguments)[..];
    costs::method(name, &on, arguments);
    match (name, on.as_str()) {
        ("removeprefix", Some(text)) => {
            let (start,): (&str,) = from_args(arguments)?;
            Ok(text.strip_prefix(start).unwrap_or(text).into())
        }
        ("removesuffix", Some(text)) => {
            let (end,): (&str,) = from_args(arguments)?;
            Ok(text.strip_suffix(end).unwrap_or(text).into())
        }
        ("split" | "rsplit", Some(text)) => {
            let (separator, most, keywords): (Option<&str>, Option<i64>, Kwargs) =
                from_args(arguments)?;
            let separator = separator.or(keywords.get("sep")?);
            let most = most.or(keywords.get("maxsplit")?);
            keywords.assert_all_used()?;
            match most.and_then(|most| usize::try_from(most).ok()).filter(|_| name == "rsplit") {
                Some(most) => Ok(rsplit(text, separator, most)),
                None => minijinja::filters::split(&on, separator.map(Into::into), most),
            }
        }
        ("partition" | "rpartition", Some(text)) => {
            let (separator,): (&str,) = from_args(arguments)?;
            partition(text, separator, name == "rpartition")
        }
        ("zfill", Some(text)) => {
            let (width,): (usize,) = from_args(arguments)?;
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
            let zeros = "0".repeat(width.saturating_sub(text.chars().count()));
            Ok([sign, &zeros, digits].concat().into())
        }
        ("count", None) if on.kind() == ValueKind::Seq => {
            let (sought,): (&Value,) = from_args(arguments)?;
            let found = |item: Result<_, _>| equal(state, &item?, sought).map(usize::from);
            on.try_iter()?.checked().map(found).sum::<Result<usize, _>>().map(Value::from)
        }
        ("startswith" | "endswith", None) if on.is_none() => Ok(false.into()),
        _ => pycompat::unknown_method_callback(state, &on, name, arguments),
    }
}

/// Converts the numbers that a method counts or computes with.
fn prepared(on: &Value, name: &str, arguments: &[Value]) -> Vec<Value> {
    let mut arguments = arguments.to_vec();
    match (name, &mut arguments[..]) {
        ("format", all) => formats::for_braces(on, all),
        ("get", [key, ..]) => *key = key_for(on, key),
        ("split" | "rsplit", [.., last]) if last.is_kwargs() => {
            *last = formats::replaced(last, &["maxsplit"], Digits::counted);
        }
        ("split" | "rsplit", [_, count]) | ("replace", [_, _, count]) | ("zfill", [count]) => {
            *count = Digits::counted(count);
        }
        _ => {}
    }
    arguments
}

/// Splits at most `most` times, from the end.
fn rsplit(text: &str, separator: Option<&str>, most: usize) -> Value {
    let mut pieces = Vec::new();
    if let Some(separator) = separator {
        pieces.extend(text.rsplitn(most.saturating_add(1), separator));
    } else {
        let mut rest = text.trim_end();
        while !rest.is_empty() {
            let cut = rest.rsplit_once(char::is_whitespace).filter(|_| pieces.len() < most);
            let (before, piece) = cut.unwrap_or(("", rest));
            pieces.push(piece);
            rest = before.trim_end();
        }
    }
    pieces.into_iter().rev().map(Value::from).collect()
}

fn partition(text: &str, separator: &str, from_end: bool) -> Result<Value, Error> {
    if separator.is_empty() {
        return Err(refuse("`partition` needs a separator that is not empty"));
    }
    let found = if from_end { text.rsplit_once(separator) } else { text.split_once(separator) };
    let parts = match found {
        Some((before, after)) => [before, separator, after],
        None if from_end => ["", "", text],
        None => [text, "", ""],
    };
    Ok(Tuple::from(parts.map(Value::from)).into())
}
