//! What compiled code calls in place of the engine's operators.
//!
//! Where `UnpackList` follows a function, the function returns the values to put on the stack,
//! with the topmost first.

use std::cmp::Ordering;

use minijinja::{
    Environment, Error, State, Value,
    value::{Rest, ValueKind},
};

use super::{
    costs, destination, namespace,
    runtime::{note_steps, present, print, refuse},
    sorting,
};
use crate::{
    body::{Decimal, Digits, is_number, json_text},
    budget,
};

/// Inside larger values, arrays and objects up to this size are first compared as text. With a
/// higher limit, the same text would be compared again at each level.
const COMPARED_AS_TEXT: usize = 2 << 10;

pub(super) fn register(engine: &mut Environment) {
    engine.add_filter("_present", |state: &State, value: &Value| {
        note_steps(state);
        present(value).map(|()| value.clone())
    });
    engine.add_filter("_print", |state: &State, value: &Value| {
        note_steps(state);
        print(value)
    });
    engine.add_filter("_piece", |state: &State, value: &Value| {
        note_steps(state);
        print(value)
            .map(|text| destination::mark(text.as_str().unwrap_or_default(), text.is_safe()))
    });
    engine.add_filter("_concat", |state: &State, left: &Value, right: &Value| {
        note_steps(state);
        match [left, right].into_iter().find(|side| side.is_undefined()) {
            Some(missing) => Ok(missing.clone()),
            None => Ok::<_, Error>(Value::from(format!("{}{}", print(left)?, print(right)?))),
        }
    });
    engine.add_filter("_operands", |state: &State, operands: Rest<Value>| {
        note_steps(state);
        let checked = operands.iter().rev().map(|one| present(one).map(|()| Digits::rounded(one)));
        checked.collect::<Result<Vec<_>, _>>()
    });
    engine.add_filter("_counted", |values: Rest<Value>| {
        Vec::from_iter(values.iter().rev().map(Digits::counted))
    });
    engine.add_filter("_factors", |left: &Value, right: &Value| {
        costs::repetition(left, right);
        vec![right.clone(), left.clone()]
    });
    engine.add_filter("_index", |whole: &Value, index: &Value| {
        costs::seek(whole);
        vec![key_for(whole, index), whole.clone()]
    });
    engine.add_filter("_stored", namespace::stored);
    engine.add_filter("_slice", |whole: &Value, from: &Value, to: &Value, step: &Value| {
        costs::seek(whole);
        [whole, from, to, step].into_iter().try_for_each(present)?;
        let whole = if is_number(whole) { print(whole)? } else { whole.clone() };
        Ok::<_, Error>(vec![
            Digits::counted(step),
            Digits::counted(to),
            Digits::counted(from),
            whole,
        ])
    });
    engine.add_filter("_share", |left: &Value, right: &Value| {
        vec![right.clone(), left.clone(), right.clone()]
    });
    engine.add_filter("_compare", |state: &State, left: &Value, right: &Value, how: &str| {
        present(left)?;
        present(right)?;
        compare(state, left, right, how)
    });
    engine.add_filter("_compare_or_false", compare);

    let comparisons: [(&str, &[&str]); 7] = [
        ("Eq", &["eq", "equalto", "=="]),
        ("Ne", &["ne", "!="]),
        ("Lt", &["lt", "lessthan", "<"]),
        ("Lte", &["le", "<="]),
        ("Gt", &["gt", "greaterthan", ">"]),
        ("Gte", &["ge", ">="]),
        ("In", &["in"]),
    ];
    for (how, names) in comparisons {
        for &name in names {
            engine.add_test(name, move |state: &State, left: &Value, right: &Value| {
                compare(state, left, right, how)
            });
        }
    }
}

/// The key under which `whole` holds what `key` means. A number that keeps its digits is found by
/// its value, unless an object was built with those very digits.
pub(super) fn key_for(whole: &Value, key: &Value) -> Value {
    let is_there = || whole.get_item(key).is_ok_and(|found| !found.is_undefined());
    if Digits::of(key).is_none() || is_there() { key.clone() } else { Digits::counted(key) }
}

/// A missing value equals nothing, is in nothing, and is neither less nor greater.
fn compare(state: &State, left: &Value, right: &Value, how: &str) -> Result<bool, Error> {
    note_steps(state);
    if left.is_undefined() || right.is_undefined() {
        return Ok(matches!(how, "Ne" | "NotIn"));
    }
    Ok(match how {
        "Eq" => equal(state, left, right)?,
        "Ne" => !equal(state, left, right)?,
        "In" => contains(state, right, left)?,
        "NotIn" => !contains(state, right, left)?,
        "Lt" => order(state, left, right)?.is_some_and(Ordering::is_lt),
        "Lte" => order(state, left, right)?.is_some_and(Ordering::is_le),
        "Gt" => order(state, left, right)?.is_some_and(Ordering::is_gt),
        _ => order(state, left, right)?.is_some_and(Ordering::is_ge),
    })
}

/// Counts the steps for one pass over a text or number.
pub(super) fn charge(state: &State, value: &Value) -> Result<(), Error> {
    let bytes = value.as_str().or(Digits::of(value)).map_or(0, str::len);
    state.consume_fuel(1 + bytes as u64 / 64)
}

pub(super) fn equal(state: &State, left: &Value, right: &Value) -> Result<bool, Error> {
    equal_within(state, left, right, usize::MAX)
}

/// JSON of up to `as_text` bytes that is written the same way is equal, and is not taken apart.
fn equal_within(state: &State, left: &Value, right: &Value, as_text: usize) -> Result<bool, Error> {
    use ValueKind::{Iterable, Map, Seq};
    charge(state, left)?;
    note_steps(state);
    if let Some((left, right)) = json_text(left).zip(json_text(right))
        && left.len() == right.len()
        && left.len() <= as_text
    {
        budget::charge_bytes(left.len(), costs::BY_COMPARISON);
        if left == right {
            return Ok(true);
        }
    }
    let equal =
        |state, left: &Value, right: &Value| equal_within(state, left, right, COMPARED_AS_TEXT);
    match (left.kind(), right.kind()) {
        _ if left.is_integer() && right.is_integer() => Ok(left == right),
        _ if is_number(left) && is_number(right) => {
            Ok(order(state, left, right)? == Some(Ordering::Equal))
        }
        (Map, Map) if left.len() == right.len() => {
            for name in left.try_iter()? {
                if !equal(state, &left.get_item(&name)?, &right.get_item(&name)?)? {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        (Map, Map) => Ok(false),
        (Seq | Iterable, Seq | Iterable) => {
            let mut others = right.try_iter()?;
            for one in left.try_iter()? {
                if !others.next().map_or(Ok(false), |other| equal(state, &one, &other))? {
                    return Ok(false);
                }
            }
            Ok(others.next().is_none())
        }
        _ => Ok(Digits::rounded(left) == Digits::rounded(right)),
    }
}

/// Text that is compared with a number is read as a number, since forms, queries and headers
/// hold only text.
fn order(state: &State, left: &Value, right: &Value) -> Result<Option<Ordering>, Error> {
    charge(state, left)?;
    charge(state, right)?;
    if left.is_none() || right.is_none() {
        return Ok(None);
    }
    if left.kind() == right.kind() && Digits::of(left).is_none() {
        budget::charge_bytes(costs::size(left).min(costs::size(right)), costs::BY_COMPARISON);
        return Ok(Some(sorting::compare(left, right)));
    }
    match (Decimal::of(left), Decimal::of(right)) {
        (Some(left), Some(right)) => Ok(Some(left.cmp(&right))),
        _ => {
            let kind = |side| Digits::rounded(side).kind();
            Err(refuse(format!("a {} cannot be ordered with a {}", kind(left), kind(right))))
        }
    }
}

fn contains(state: &State, whole: &Value, part: &Value) -> Result<bool, Error> {
    charge(state, whole)?;
    match whole.kind() {
        ValueKind::None => Ok(false),
        ValueKind::String => {
            let part = print(part)?;
            charge(state, &part)?;
            budget::charge_bytes(costs::size(whole), 32);
            Ok(whole.as_str().zip(part.as_str()).is_some_and(|(whole, part)| whole.contains(part)))
        }
        ValueKind::Map => Ok(!whole.get_item(&key_for(whole, part))?.is_undefined()),
        _ => {
            for one in whole.try_iter()? {
                if equal(state, part, &one)? {
                    return Ok(true);
                }
            }
            Ok(false)
        }
    }
}
