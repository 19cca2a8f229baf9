//! The minijinja environment, with our operators and filters registered in it.

use std::sync::LazyLock;

use minijinja::{Environment, UndefinedBehavior};

use super::{filters, limits::STEPS, methods, operators, predicates, sorting};

/// A run's fuel is a setting of its environment. So there is a copy for each power of two, in
/// rising order, and the last has [`STEPS`].
static ENGINES: LazyLock<Vec<Environment<'static>>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    // `a.b.c | default(1)` must work without `a`. Our operators refuse what is missing.
    engine.set_undefined_behavior(UndefinedBehavior::Chainable);
    // A missing value remembers its name only in debug mode, and errors need that name.
    engine.set_debug(true);
    operators::register(&mut engine);
    filters::register(&mut engine);
    sorting::register(&mut engine);
    predicates::register(&mut engine);
    engine.set_unknown_method_callback(methods::call);
    let with_fuel = |power: u32| {
        let mut engine = engine.clone();
        engine.set_fuel(Some(STEPS.min(1u64 << power)));
        engine
    };
    (0..=STEPS.ilog2() + 1).map(with_fuel).collect()
});

/// An environment whose fuel runs out soon after `steps`, and at [`STEPS`] in any case.
pub(super) fn with_fuel_for(steps: u64) -> &'static Environment<'static> {
    &ENGINES[steps.clamp(1, STEPS).ilog2() as usize + 1]
}

/// Whether users may call the filter or test `name`. `kind` is "filter" or "test".
pub(super) fn knows(kind: &str, name: &str) -> bool {
    !name.starts_with('_')
        && with_fuel_for(STEPS).empty_state().perform_test(kind, &[name.into()]).unwrap_or(false)
}
