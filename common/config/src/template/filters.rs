//! Filters. It adds a few, and wraps minijinja's so that they keep exact numbers and
//! pass missing values on.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig, general_purpose::STANDARD},
};
use minijinja::{
    Environment, Error, State, Value, filters,
    value::{Kwargs, Rest, ValueKind, ValueOrKwargs},
};
use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};

use super::{
    costs, formats,
    limits::OUTPUT_BYTES,
    operators::key_for,
    runtime::{json, note_steps, print, refuse},
};
use crate::{
    body::{Decimal, Digits, parse_json},
    budget,
};

/// The filters that an error suggests in place of a misspelt one.
pub(super) const COMMON: [&str; 13] = [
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
    "urldecode",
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
    engine.add_filter("urldecode", urldecode);
    engine.add_filter("sum", sum);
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
    pay_and_apply(state, name, arguments)
}

/// `map` calls its filter through this, with the filter's name after the item.
fn apply_to_item(state: &mut State, arguments: Rest<ValueOrKwargs>) -> Result<Value, Error> {
    let mut arguments = arguments.into_values();
    let name = if arguments.len() > 1 { arguments.remove(1) } else { Value::UNDEFINED };
    pay_and_apply(state, name.as_str().unwrap_or_default(), arguments)
}

fn pay_and_apply(state: &mut State, name: &str, mut arguments: Vec<Value>) -> Result<Value, Error> {
    if let [input, rest @ ..] = &mut arguments[..] {
        if !input.is_undefined() {
            *input = prepare(name, input)?;
        }
        prepare_arguments(name, input, rest);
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
fn prepare(filter: &str, input: &Value) -> Result<Value, Error> {
    match filter {
        "b64encode" | "sha256" if input.kind() == ValueKind::Bytes => Ok(input.clone()),
        "lower" | "upper" | "title" | "capitalize" | "replace" | "trim" | "split" | "lines"
        | "indent" | "safe" | "escape" | "e" | "b64encode" | "sha256" | "urldecode" => print(input),
        "urlencode" if input.kind() != ValueKind::Map => print(input),
        "int" if Digits::of(input).is_some() => {
            let whole = Decimal::of(input).and_then(|number| number.scaled(0));
            whole.map(Value::from).ok_or_else(|| refuse("a number is too large for `int`"))
        }
        "float" | "round" | "abs" => Ok(Digits::rounded(input)),
        _ => Ok(input.clone()),
    }
}

/// The bytes of a value that [`prepare`] has made text, or left binary.
fn bytes(value: &Value) -> &[u8] {
    value.as_bytes().unwrap_or_default()
}

/// Converts the numbers that a filter counts or computes with. Those that it prints or hands on
/// keep their digits.
fn prepare_arguments(filter: &str, input: &Value, arguments: &mut [Value]) {
    let (position, keyword) = match filter {
        "format" => return formats::for_printf(input, arguments),
        "attr" => return arguments.iter_mut().for_each(|key| *key = key_for(input, key)),
        "batch" | "slice" => (0, ""),
        "round" => (0, "precision"),
        "indent" => (0, "width"),
        "split" => (1, ""),
        "int" => (1, "base"),
        "replace" => (2, "count"),
        _ => return,
    };
    for (at, argument) in arguments.iter_mut().enumerate() {
        if argument.is_kwargs() {
            *argument = formats::replaced(argument, &[keyword], Digits::counted);
        } else if at == position {
            *argument = Digits::counted(argument);
        }
    }
}

/// Each item, or the value at its `attribute`.
fn picked(items: &Value, attribute: Option<&str>) -> Result<impl Iterator<Item = Value>, Error> {
    Ok(items.try_iter()?.map(move |item| match attribute {
        Some(path) => costs::follow(&item, path),
        None => item,
    }))
}

fn sum(
    state: &State,
    items: &Value,
    attribute: Option<&str>,
    start: Option<Value>,
    keywords: Kwargs,
) -> Result<Value, Error> {
    let attribute = attribute.or(keywords.get("attribute")?);
    let start = start.or(keywords.get("start")?).as_ref().map(Digits::rounded);
    let rounded = |item| {
        note_steps(state);
        state.consume_fuel(1).map(|()| Digits::rounded(&item))
    };
    let numbers = picked(items, attribute)?.map(rounded).collect::<Result<Vec<_>, _>>()?;
    keywords.assert_all_used()?;
    filters::sum(state, numbers.into(), None, start, Kwargs::from_iter::<[(&str, Value); 0]>([]))
}

fn join(
    state: &State,
    items: &Value,
    separator: Option<&str>,
    attribute: Option<&str>,
    keywords: Kwargs,
) -> Result<String, Error> {
    let separator = separator.or(keywords.get("d")?);
    let attribute = attribute.or(keywords.get("attribute")?);
    keywords.assert_all_used()?;
    let mut joined = String::new();
    for (index, item) in picked(items, attribute)?.enumerate() {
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

/// Reads `+` as a space, as forms and queries do. `urlencode` never leaves one as it is.
fn urldecode(text: &str) -> Result<String, Error> {
    let spaced = text.replace('+', " ");
    let decoded = percent_decode_str(&spaced).decode_utf8();
    decoded.map(String::from).map_err(|_| refuse("what `urldecode` decoded is not UTF-8 text"))
}
