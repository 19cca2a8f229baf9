//! The one minijinja environment, and what all of its functions share.

use std::{cell::Cell, sync::LazyLock};

use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, Value, value::ValueKind};

use super::{OUTPUT_BYTES, STEPS, filters, operators};
use crate::body::write_json;

pub(super) static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    // `a.b.c | default(1)` must work without `a`. Our operators refuse what is missing.
    engine.set_undefined_behavior(UndefinedBehavior::Chainable);
    // Only then does a missing value remember its name.
    engine.set_debug(true);
    engine.set_fuel(Some(STEPS));
    operators::register(&mut engine);
    filters::register(&mut engine);
    engine
});

thread_local! {
    /// The steps of the current run, as last seen: a run that fails takes its own count with it.
    static STEPS_SEEN: Cell<u64> = const { Cell::new(0) };
}

pub(super) fn note_steps(state: &State) {
    STEPS_SEEN.set(state.fuel_levels().map_or(0, |(spent, _)| spent));
}

pub(super) fn take_steps() -> u64 {
    STEPS_SEEN.take()
}

/// Whether there is a `filter` or `test` of this name for users.
pub(super) fn knows(kind: &str, name: &str) -> bool {
    !name.starts_with('_')
        && ENGINE.empty_state().perform_test(kind, &[name.into()]).unwrap_or(false)
}

pub(super) fn refuse(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, why.into())
}

/// Fails if the value is missing, with the engine's own error: only that names the field.
pub(super) fn present(value: &Value) -> Result<(), Error> {
    if value.is_undefined() { value.get_attr("").map(drop) } else { Ok(()) }
}

/// Text as itself, and anything else as JSON.
pub(super) fn print(value: &Value) -> Result<Value, Error> {
    if value.kind() == ValueKind::String { Ok(value.clone()) } else { json(value).map(Value::from) }
}

pub(super) fn json(value: &Value) -> Result<String, Error> {
    let mut text = String::new();
    write_json(value, &mut text, OUTPUT_BYTES).map(|()| text)
}
