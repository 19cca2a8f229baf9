//! What the operators and filters share while a template runs.

use std::cell::Cell;

use minijinja::{Error, ErrorKind, State, Value, value::ValueKind};

use super::limits::OUTPUT_BYTES;
use crate::body::write_json;

thread_local! {
    /// The steps that the current run had taken when it last called one of our functions. They
    /// are kept here because minijinja returns no count for a run that fails.
    static STEPS_SEEN: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn note_steps(state: &State) {
    STEPS_SEEN.set(state.fuel_levels().map_or(0, |(spent, _)| spent));
}

pub(super) fn take_steps() -> u64 {
    STEPS_SEEN.take()
}

pub(super) fn refuse(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, why.into())
}

/// Fails if the value is missing. It provokes minijinja's own error, because only that error
/// names the field.
pub(super) fn present(value: &Value) -> Result<(), Error> {
    if value.is_undefined() { value.get_attr("").map(drop) } else { Ok(()) }
}

/// Prints text as it is, and any other value as JSON.
pub(super) fn print(value: &Value) -> Result<Value, Error> {
    if value.kind() == ValueKind::String { Ok(value.clone()) } else { json(value).map(Value::from) }
}

pub(super) fn json(value: &Value) -> Result<String, Error> {
    let mut text = String::new();
    write_json(value, &mut text, OUTPUT_BYTES).map(|()| text)
}
