//! Filters and methods. It adds a few, and wraps minijinja's so that they keep exact numbers and
//! pass missing values on.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose::STANDARD},
};
use minijinja::{
    Environment, Error, State, Value, filters,
    value::{Rest, ValueKind, ValueOrKwargs},
};
use sha2::{Digest, Sha256};

use super::{
    costs,
    limits::OUTPUT_BYTES,
    operators::{charge, is_number},
    runtime::{json, note_steps, present, print, refuse},
};
use crate::{
    body::{Decimal, Digits, parse_json},
    budget,
};

/// The filters that an error suggests in place of a misspelt one.
pub(super) const COMMON: [&str; 12] = [
    "b64decode",
    "b64encode",
    "default",
    "fromjson",
    "length",
    "lower",
    "replace",
    "sha256",
    "string",
    "tojson",
    "upper",
    "urlencode",
];

pub(super) fn register(engine: &mut Environment) {
    engine.add_filter("_filter", apply);
    engine.add_filter("_mapped", apply_to_item);
    engine.add_filter("string", print);
    engine.add_filter("tojson", json);
    engine.add_filter("fromjson", |text: &str| {
        parse_json(text).map_err(|why| refuse(format!("the text given to `fromjson` {why}")))
    });
    engine.add_filter("join", join);
    engine.add_filter("b64decode", b64decode);
    engine.add_filter("b64encode", |value: &Value| STANDARD.encode(bytes(value)));
    engine.add_filter("sha256", |value: &Value| hex::encode(Sha256::digest(bytes(value))));
    // The result is marked as safe, so that a URL does not escape it a second time.
    engine.add_filter("urlencode", |value: &Value| {
        filters::urlencode(value).map(Value::from_safe_string)
    });
    engine.set_unknown_method_callback(method);
}

/// Every filter is called through this, with the filter's name as the last argument. If an
/// argument is missing, so is the result.
fn apply(state: &mut State, arguments: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    note_steps(state);
    let mut arguments = arguments.into_values();
    let name = arguments.pop().unwrap_or_default();
    let name = name.as_str().unwrap_or_default();
    if !matches!(name, "default" | "d" | "bool")
        && let Some(missing) = arguments.iter().find(|argument| argument.is_undefined())
    {
        return Ok(missing.clone());
    }
    if let Some(input) = arguments.first_mut() {
        *input = prepare(state, name, input)?;
    }
    pay_and_apply(state, name, arguments)
}

/// `map` calls its filter through this, with the filter's name after the item.
fn apply_to_item(state: &mut State, arguments: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let mut arguments = arguments.into_values();
    let name = if arguments.len() > 1 { arguments.remove(1) } else { Value::UNDEFINED };
    pay_and_apply(state, name.as_str().unwrap_or_default(), arguments)
}

fn pay_and_apply(state: &mut State, name: &str, mut arguments: Vec<Value>) -> Result<Value, Error> {
    if let [input, rest @ ..] = &arguments[..] {
        costs::filter(name, input, rest);
    }
    if name == "map" && arguments.get(1).is_some_and(|filter| filter.as_str().is_some()) {
        arguments.insert(1, "_mapped".into());
    }
    let result = state.apply_filter(name, &arguments);
    note_steps(state);
    result
}

/// Converts a filter's input to the type that the filter works on.
fn prepare(state: &State, filter: &str, input: &Value) -> Result<Value, Error> {
    match filter {
        "b64encode" | "sha256" if input.kind() == ValueKind::Bytes => Ok(input.clone()),
        "lower" | "upper" | "title" | "capitalize" | "replace" | "trim" | "split" | "lines"
        | "indent" | "safe" | "escape" | "e" | "b64encode" | "sha256" => print(input),
        "urlencode" if input.kind() != ValueKind::Map => print(input),
        "int" if Digits::of(input).is_some() => {
            let whole = Decimal::of(input).and_then(|number| number.scaled(0));
            whole.map(Value::from).ok_or_else(|| refuse("a number is too large for `int`"))
        }
        "float" | "round" | "abs" => Ok(Digits::rounded(input)),
        "sum" | "min" | "max" | "sort" => {
            let rounded = |item| {
                note_steps(state);
                state.consume_fuel(1).map(|()| Digits::rounded(&item))
            };
            input.try_iter()?.map(rounded).collect::<Result<Vec<_>, _>>().map(Value::from)
        }
        _ => Ok(input.clone()),
    }
}

/// The bytes of a value that [`prepare`] has made text, or left binary.
fn bytes(value: &Value) -> &[u8] {
    value.as_bytes().unwrap_or_default()
}

fn method(state: &mut State, on: &Value, name: &str, arguments: &[Value]) -> Result<Value, Error> {
    note_steps(state);
    if on.is_undefined() {
        return Ok(on.clone());
    }
    charge(state, on)?;
    arguments.iter().try_for_each(present)?;
    costs::method(name, on, arguments);
    match (name, on.as_str(), arguments.first().and_then(Value::as_str)) {
        ("removeprefix", Some(text), Some(start)) => {
            Ok(text.strip_prefix(start).unwrap_or(text).into())
        }
        ("removesuffix", Some(text), Some(end)) => {
            Ok(text.strip_suffix(end).unwrap_or(text).into())
        }
        ("startswith" | "endswith", None, _) if on.is_none() => Ok(false.into()),
        _ => {
            let on = if is_number(on) { print(on)? } else { on.clone() };
            minijinja_contrib::pycompat::unknown_method_callback(state, &on, name, arguments)
        }
    }
}

fn join(state: &State, items: &Value, separator: Option<&str>) -> Result<String, Error> {
    let mut joined = String::new();
    for (index, item) in items.try_iter()?.enumerate() {
        state.consume_fuel(1)?;
        let before = joined.len();
        if index > 0 {
            joined.push_str(separator.unwrap_or_default());
        }
        joined.push_str(print(&item)?.as_str().unwrap_or_default());
        budget::charge(1 + (joined.len() - before) as u64 / 64);
        if joined.len() > OUTPUT_BYTES {
            return Err(refuse(format!("`join` makes more than {OUTPUT_BYTES} bytes")));
        }
    }
    Ok(joined)
}

/// Decodes standard or URL-safe base64, padded or not. `null` gives empty text, because Consul
/// sends that for an empty value.
fn b64decode(value: &Value) -> Result<String, Error> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    if value.is_none() {
        return Ok(String::new());
    }
    let text = print(value)?.to_string();
    let standard = text.replace(char::is_whitespace, "").replace('-', "+").replace('_', "/");
    let bytes = (LENIENT.decode(standard))
        .map_err(|error| refuse(format!("`b64decode` was not given base64 ({error})")))?;
    String::from_utf8(bytes).map_err(|_| refuse("what `b64decode` decoded is not UTF-8 text"))
}
