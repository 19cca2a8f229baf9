//! Runs seeded cases, and shrinks the first that fails.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestError, TestRunner},
};

use crate::story::Told;

fn setting(name: &str) -> Option<u32> {
    std::env::var(name).ok().map(|text| text.parse().expect("a whole number"))
}

/// `KEYLANE_MODEL_SEED` picks other cases, and `KEYLANE_MODEL_TIMES` multiplies their number.
pub fn check<S: Strategy>(cases: u32, strategy: S, play: impl Fn(S::Value) -> Told) {
    let seed = setting("KEYLANE_MODEL_SEED").unwrap_or(1);
    let mut runner = TestRunner::new(Config {
        cases: cases * setting("KEYLANE_MODEL_TIMES").unwrap_or(1),
        rng_seed: RngSeed::Fixed(seed.into()),
        max_shrink_iters: 600,
        failure_persistence: None,
        ..Config::default()
    });
    match runner.run(&strategy, |case| play(case).map_err(TestCaseError::fail)) {
        Ok(()) => {}
        Err(TestError::Fail(story, _) | TestError::Abort(story)) => panic!("seed {seed}:\n{story}"),
    }
}
