//! One row or more for each instruction that is rewritten. An upgrade of minijinja must pass them.

use bytes::Bytes;
use keylane_model::Event;

use super::{Mode, Program};
use crate::template::{runtime, scope::Scope};

const BODY: &str = r#"{"n": 7, "price": 10.50, "count": "12", "yes": true, "list": [1.10, 2]}"#;

/// What a template prints, or an expression's value as JSON.
fn run(mode: Mode, text: &str, body: &'static str) -> Result<String, String> {
    let scope = Scope::new(&Event::default(), &Bytes::from(body));
    let program = Program::compile(text, mode)?;
    let mut output = String::new();
    let value =
        program.run(&scope, &mut output).map_err(|error| program.explain(&error, &scope))?;
    Ok(match mode {
        Mode::Text | Mode::Pieces => output,
        Mode::Expression | Mode::Condition => runtime::json(&value).unwrap(),
    })
}

#[test]
fn rewritten_instructions_give_these_results() {
    use Mode::{Condition, Expression, Pieces, Text};
    for (mode, text, expected) in [
        // Lookup and LoadConst.
        (Expression, "null", "null"),
        (Expression, "1 if false", r#""""#),
        // Emit, which marks a value only outside a capture.
        (Text, "{{ body.yes }} {{ none }} {{ body.list }}", "true null [1.10,2]"),
        (Pieces, "a{{ body.n }}", "a\x001\0v7"),
        (Pieces, "{% set x %}{{ body.n }}!{% endset %}{{ x }}", "\x002\0v7!"),
        // StringConcat.
        (Expression, "body.price ~ body.yes", r#""10.50true""#),
        // Comparisons.
        (Expression, "[body.price == 10.5, body.price != 10.5]", "[true,false]"),
        (Expression, "[body.count < 9, body.count <= 12]", "[false,true]"),
        (Expression, "[body.count > 100, body.count >= 12]", "[false,true]"),
        (Expression, "[1.1 in body.list, 1.1 not in body.list]", "[true,false]"),
        (
            Condition,
            "[body.gone < 5, body.gone == body.gone, body.gone != 1]",
            "[false,false,true]",
        ),
        // CompareAndPreserve, with each operator.
        (Expression, "[9 < body.count < 13, 12 < body.count < 13]", "[true,false]"),
        (Expression, "[12 <= body.count < 13, 12 >= body.count > 9]", "[true,true]"),
        (Expression, "[100 > body.count > 9, 12 > body.count > 9]", "[true,false]"),
        (Expression, "[10.5 == body.price > 1, 10.5 != body.price > 1]", "[true,false]"),
        (Expression, "[1.1 in body.list != 0, 1.1 not in body.list != 0]", "[true,false]"),
        // Arithmetic, whose operands must keep their order.
        (Expression, "[body.price + 1, body.price - 1, body.price * 2]", "[11.5,9.5,21.0]"),
        (Expression, "[body.price / 2, body.n // 2, body.n % 4, body.n ** 2]", "[5.25,3,3,49]"),
        (Expression, "-body.price", "-10.5"),
        // Slice and ApplyFilter.
        (Expression, "body.price[1:5:2]", r#""05""#),
        (Expression, "body.price | replace('.', ',')", r#""10,50""#),
        (Expression, "body.gone | upper | default('x')", r#""x""#),
        // Jumps, over code that has grown.
        (Expression, "body.n + 1 if body.n < 5 else body.n - 1", "6"),
        (Expression, "body.n + 1 if body.n > 5 else body.n - 1", "8"),
        (Expression, "(body.n < 5 and body.n + 1) or body.n * 2", "14"),
        (Expression, "(body.n > 5 or body.n + 1) and body.n * 2", "14"),
        (Text, "{% for x in body.list %}{{ x }};{% endfor %}{{ body.n }}", "1.10;2;7"),
    ] {
        assert_eq!(run(mode, text, BODY).as_deref(), Ok(expected), "{text}");
    }
}

#[test]
fn rewritten_instructions_give_these_errors() {
    const MISSING: &str = "`body.gone` is missing";
    for (mode, text, body, expected) in [
        (Mode::Expression, "body.gone", BODY, MISSING),
        (Mode::Expression, "body.gone < 5", BODY, MISSING),
        (Mode::Expression, "-body.gone", BODY, MISSING),
        (Mode::Expression, "body.gone[1:]", BODY, MISSING),
        (Mode::Text, "{% for x in body.gone %}{% endfor %}", BODY, MISSING),
        (Mode::Expression, "'a' | replace(*body.list)", BODY, "cannot take *arguments"),
        (Mode::Condition, "body.a", "{oops", "not valid JSON"),
        (Mode::Condition, "body['a']", "{oops", "not valid JSON"),
        (Mode::Condition, "body.get('a')", "{oops", "not valid JSON"),
        (Mode::Condition, "body.keys()", "{oops", "not valid JSON"),
    ] {
        let error = run(mode, text, body).unwrap_err();
        assert!(error.contains(expected), "{text}: {error}");
    }
}
