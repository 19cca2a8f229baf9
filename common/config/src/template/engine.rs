//! The one minijinja environment, with our operators and filters registered in it.

use std::sync::LazyLock;

use minijinja::{Environment, UndefinedBehavior};

use super::{filters, limits::STEPS, operators};

pub(super) static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    // `a.b.c | default(1)` must work without `a`. Our operators refuse what is missing.
    engine.set_undefined_behavior(UndefinedBehavior::Chainable);
    // A missing value remembers its name only in debug mode, and errors need that name.
    engine.set_debug(true);
    engine.set_fuel(Some(STEPS));
    operators::register(&mut engine);
    filters::register(&mut engine);
    engine
});

/// Whether users may call the filter or test `name`. `kind` is "filter" or "test".
pub(super) fn knows(kind: &str, name: &str) -> bool {
    !name.starts_with('_')
        && ENGINE.empty_state().perform_test(kind, &[name.into()]).unwrap_or(false)
}
