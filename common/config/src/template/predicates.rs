//! The tests after `is`, other than comparisons. They replace minijinja's where those would not know
//! a number that keeps its digits, or would work for free.

use minijinja::{Environment, Error, Value, tests};

use super::{costs, pattern, runtime::refuse};
use crate::{
    body::{Digits, is_number},
    budget,
};

pub(super) fn register(engine: &mut Environment) {
    engine.add_test("number", is_number);
    engine.add_test("integer", is_integer);
    engine.add_test("int", is_integer);
    engine.add_test("float", |value: &Value| is_number(value) && !is_integer(value));
    engine.add_test("odd", |value: &Value| tests::is_odd(Digits::counted(value)));
    engine.add_test("even", |value: &Value| tests::is_even(Digits::counted(value)));
    engine.add_test("divisibleby", is_divisible);
    engine.add_test("sameas", |left: &Value, right: &Value| {
        if is_number(left) && is_number(right) {
            is_integer(left) == is_integer(right) && Digits::compare(left, right).is_eq()
        } else {
            tests::is_sameas(left, right)
        }
    });
    for (name, test) in
        [("lower", tests::is_lower as fn(&Value) -> bool), ("upper", tests::is_upper)]
    {
        engine.add_test(name, move |text: &Value| {
            budget::charge_bytes(text.as_str().map_or(0, str::len), costs::BY_CHARACTER);
            test(text)
        });
    }
    engine.add_test("startingwith", |text: &Value, start: &str| {
        budget::charge_bytes(start.len(), costs::BY_COMPARISON);
        text.as_str().is_some_and(|text| text.starts_with(start))
    });
    engine.add_test("endingwith", |text: &Value, end: &str| {
        budget::charge_bytes(end.len(), costs::BY_COMPARISON);
        text.as_str().is_some_and(|text| text.ends_with(end))
    });
    engine.add_test("matches", pattern::matches);
}

/// Whether it is written without a point or an exponent.
fn is_integer(value: &Value) -> bool {
    Digits::of(value).map_or(value.is_integer(), |digits| !digits.contains(['.', 'e', 'E']))
}

fn is_divisible(value: &Value, divisor: &Value) -> Result<bool, Error> {
    if is_number(value) && is_number(divisor) && !divisor.is_true() {
        return Err(refuse("`divisibleby` cannot divide by zero"));
    }
    Ok(tests::is_divisibleby(&Digits::counted(value), &Digits::counted(divisor)))
}
