//! What the operators and filters share while a template runs.

use std::cell::Cell;

use minijinja::{Error, ErrorKind, State, Value, value::ValueKind};

use super::limits::OUTPUT_BYTES;
use crate::{body::write_json, budget};

thread_local! {
    /// The fuel of the current run that the event's budget has been charged for. That happens in
    /// each call of one of our functions, because minijinja returns no count for a run that fails.
    static FUEL_CHARGED: Cell<u64> = const { Cell::new(0) };
}

/// The steps for setting up a run, and for a call of one of our functions.
const RUN_STEPS: u64 = 8;
const CALL_STEPS: u64 = 1;

pub(super) fn begin_run() {
    FUEL_CHARGED.set(0);
    budget::charge(RUN_STEPS);
}

pub(super) fn note_steps(state: &State) {
    note_fuel(state.fuel_levels().map_or(0, |(spent, _)| spent));
}

pub(super) fn note_fuel(spent: u64) {
    budget::charge(CALL_STEPS + spent.saturating_sub(FUEL_CHARGED.replace(spent)));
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
