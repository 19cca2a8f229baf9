//! Compiles a template or expression to minijinja's instructions, and runs them.
//!
//! The engine's own operators round long numbers, print `True` and `None`, and call a missing
//! value less than 5. So each instruction that would do so is replaced by a call to ours.
//!
//! Those instructions are an unstable API of minijinja, and only this module touches them. Its
//! tests hold a table of expressions and results that any upgrade of minijinja must pass.

mod faults;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use keylane_model::text::head;
use minijinja::{
    AutoEscape, Error, ErrorKind, Value,
    machinery::{self, CodeGenerator, Instruction, Instructions},
    syntax::SyntaxConfig,
};

pub(crate) use self::faults::Fault;
use super::{
    destination, engine, filters,
    hints::nearest,
    limits::{OUTPUT_BYTES, STEPS},
    pattern::Pattern,
    runtime,
    scope::{BODY_OR_BYTES, BROKEN_BODY, EVENT_NAMES, MEMBER_NAMES, OUTCOME, SLOT, Scope},
};
use crate::budget;

/// Names that the engine itself provides.
const BUILT_IN: [&str; 4] = ["range", "dict", "namespace", "loop"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    Text,
    /// Text in which each value is marked, for [`destination`].
    Pieces,
    Expression,
    Condition,
}

self_cell::self_cell!(
    struct Code {
        owner: Box<str>,
        #[covariant]
        dependent: Instructions,
    }
);

pub(super) struct Program {
    code: Code,
    mode: Mode,
    names: BTreeSet<String>,
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.code.borrow_owner().fmt(f)
    }
}

impl Program {
    pub fn compile(text: &str, mode: Mode) -> Result<Self, String> {
        if text.contains(destination::MARK) {
            return Err("it holds a NUL character; remove that".into());
        }
        let mut names = BTreeSet::new();
        let code = Code::try_new(text.into(), |text| {
            let plain = generate(text, mode)?;
            names = check_names(&plain)?;
            rewrite(&plain, mode)
        })?;
        Ok(Self { code, mode, names })
    }

    pub fn uses(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// What would fail on any event that reached it. `absent` is a name that no event will have.
    pub fn fault(&self, absent: Option<&str>) -> Option<Fault> {
        faults::find(&generate(self.code.borrow_owner(), self.mode).ok()?, absent)
    }

    /// Prints into `output`, and returns an expression's value. Call it within `budget::contain`.
    pub fn run(&self, scope: &Scope, output: &mut String) -> Result<Value, Error> {
        let blocks = BTreeMap::new();
        runtime::begin_run();
        let engine = engine::with_fuel_for(budget::steps_left());
        let result = machinery::eval(
            engine,
            self.code.borrow_dependent(),
            scope.root(),
            &blocks,
            &mut machinery::make_string_output(output),
            AutoEscape::None,
        )
        .map(|(value, state)| {
            runtime::note_steps(&state);
            value.unwrap_or_default()
        });
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::OutOfFuel) {
            runtime::note_fuel(engine.fuel().unwrap_or(STEPS));
        }
        if output.len() > OUTPUT_BYTES {
            return Err(runtime::refuse(format!("it prints more than {OUTPUT_BYTES} bytes")));
        }
        result
    }

    pub fn explain(&self, error: &Error, scope: &Scope) -> String {
        let detail = error.detail().map(|detail| head(detail, 400));
        match error.kind() {
            ErrorKind::UndefinedError => {
                let name = detail.and_then(|detail| detail.split('`').nth(1));
                // The engine can name only a value whose every key is a constant or a name.
                let what = match name.filter(|name| !name.contains("(...)")) {
                    Some(name) => format!("`{name}`"),
                    None => format!("a value in `{}`", head(self.code.borrow_owner(), 200)),
                };
                let in_body = name.is_some_and(|name| name.starts_with("body"));
                let shape = in_body.then(|| scope.body_shape()).flatten();
                let shape =
                    shape.map(|shape| format!(" (the body is {shape})")).unwrap_or_default();
                format!("{what} is missing{shape}; send it, or add `| default(...)`")
            }
            ErrorKind::OutOfFuel => format!("it takes more than {STEPS} steps; simplify it"),
            kind => detail.map_or_else(|| kind.to_string(), String::from),
        }
    }
}

fn generate(text: &str, mode: Mode) -> Result<Instructions<'_>, String> {
    let explain = |error: Error| {
        let detail = error.detail().map_or_else(|| error.kind().to_string(), String::from);
        match mode {
            Mode::Expression | Mode::Condition if text.trim_start().starts_with("{{") => {
                "this is an expression, not a template; leave out the {{ and }}".into()
            }
            _ => format!("syntax error: {detail}"),
        }
    };
    let mut generator = CodeGenerator::new("", text);
    match mode {
        Mode::Text | Mode::Pieces => {
            let syntax = SyntaxConfig::builder().keep_trailing_newline(true).build();
            let parsed = syntax.and_then(|syntax| machinery::parse(text, "", syntax));
            generator.compile_stmt(&parsed.map_err(explain)?);
        }
        Mode::Expression | Mode::Condition => {
            generator.compile_expr(&machinery::parse_expr(text).map_err(explain)?);
        }
    }
    Ok(generator.finish().0)
}

fn each<'a, 's>(code: &'a Instructions<'s>) -> impl Iterator<Item = &'a Instruction<'s>> {
    (0..).map_while(|at| code.get(at))
}

/// Returns the names that the code reads. It refuses unknown names, filters and tests now, since
/// they would fail on every run.
fn check_names(code: &Instructions) -> Result<BTreeSet<String>, String> {
    use Instruction::*;
    let is_local = |name: &str| each(code).any(|own| matches!(own, StoreLocal(n) if *n == name));
    let names = || EVENT_NAMES.into_iter().chain(MEMBER_NAMES).chain([SLOT]);
    let mut reads = BTreeSet::new();
    for instruction in each(code) {
        match *instruction {
            // Release 0.1 left these two names to a template's own variables.
            Lookup(name @ (OUTCOME | SLOT)) if is_local(name) => {}
            Lookup(name) if names().any(|known| known == name) => {
                reads.insert(name.into());
            }
            Lookup(name) | CallFunction(name, _)
                if name != "null" && !BUILT_IN.contains(&name) && !is_local(name) =>
            {
                let hint = nearest(name, names())
                    .unwrap_or_else(|| format!("a field of the body is `body.{name}`"));
                return Err(format!("`{name}` is unknown; {hint}"));
            }
            ApplyFilter(name, ..) if !engine::knows("filter", name) => {
                let hint = nearest(name, filters::COMMON.into_iter());
                let hint = hint.unwrap_or_else(|| "see docs/templates.md for the list".into());
                return Err(format!("the filter `{name}` is unknown; {hint}"));
            }
            PerformTest(name, ..) if !engine::knows("test", name) => {
                return Err(format!("the test `{name}` is unknown; see docs/templates.md"));
            }
            BuildMacro(..) | CallBlock(_) | LoadBlocks | Include(_) | PushAutoEscape => {
                return Err("macros, blocks, includes and autoescape are not available".into());
            }
            _ => {}
        }
    }
    Ok(reads)
}

/// Whether the code from `at` on takes a field of the value before it.
fn looks_inside(code: &Instructions, at: u32) -> bool {
    use Instruction::*;
    matches!(
        (code.get(at), code.get(at + 1)),
        (Some(GetAttr(_) | CallMethod("items" | "keys" | "values", _)), _)
            | (Some(LoadConst(_) | Lookup(_)), Some(GetItem | CallMethod("get", _)))
    )
}

/// Whether the `GetItem` at `at` has a constant key, and one that is found without a long scan.
fn has_cheap_key(code: &Instructions, at: u32) -> bool {
    let is_cheap =
        |key: &Value| key.as_str().is_some() || key.as_usize().is_some_and(|at| at < 256);
    matches!(code.get(at - 1), Some(Instruction::LoadConst(key)) if is_cheap(key))
}

/// Whether the `GetItem` at `at` may have a number from the event as its key.
fn may_have_sent_key(code: &Instructions, at: u32) -> bool {
    use Instruction::*;
    !matches!(code.get(at - 1), Some(LoadConst(_) | Lookup("key" | "id" | "source" | "tenant")))
}

/// Whether the result of the comparison at `at` goes to `if`, `and`, `or` or `not`.
fn is_tested(code: &Instructions, at: u32) -> bool {
    use Instruction::*;
    let mut next = match (code.get(at), code.get(at + 1)) {
        // A link of `a < b < c` jumps to two instructions that drop its right side.
        (Some(CompareAndPreserve(_)), Some(JumpIfFalseOrPop(to))) => to + 2,
        _ => at + 1,
    };
    loop {
        match code.get(next) {
            Some(&Jump(to)) if to > next => next = to,
            Some(Not | JumpIfFalse(_) | JumpIfFalseOrPop(_) | JumpIfTrueOrPop(_)) => return true,
            _ => return false,
        }
    }
}

/// Whether the constant at `at` is the pattern in `is matches(..)` or `select('matches', ..)`.
fn is_pattern(code: &Instructions, at: u32) -> bool {
    use Instruction::*;
    match (at.checked_sub(1).and_then(|before| code.get(before)), code.get(at + 1)) {
        (_, Some(PerformTest("matches", Some(2), _))) => true,
        (Some(LoadConst(test)), Some(ApplyFilter("select" | "reject", Some(3), _)))
        | (Some(LoadConst(test)), Some(ApplyFilter("selectattr" | "rejectattr", Some(4), _))) => {
            test.as_str() == Some("matches")
        }
        _ => false,
    }
}

/// Replaces instructions with calls to our operators, and corrects the targets of jumps.
fn rewrite<'s>(plain: &Instructions<'s>, mode: Mode) -> Result<Instructions<'s>, String> {
    use Instruction::*;
    let call = |name, arguments| ApplyFilter(name, Some(arguments), !0);
    let sets_body = each(plain).any(|own| matches!(own, StoreLocal("body")));
    let takes_bytes = |at| matches!(plain.get(at), Some(ApplyFilter("b64encode" | "sha256", ..)));
    let mut code = Instructions::new("", plain.source());
    let has_loop = each(plain).any(|own| matches!(own, PushLoop(_)));
    let mut new_offsets = Vec::new();
    let mut length = 0;
    let mut captures = 0;
    for (at, instruction) in (0..).zip(each(plain)) {
        let own = instruction.clone();
        let compare = |operator: &str| {
            let may_be_missing = mode == Mode::Condition || is_tested(plain, at);
            let name = if may_be_missing { "_compare_or_false" } else { "_compare" };
            vec![LoadConst(operator.into()), call(name, 3)]
        };
        captures +=
            i32::from(matches!(own, BeginCapture(_))) - i32::from(matches!(own, EndCapture));
        let replacement = match own {
            Lookup("null") => vec![LoadConst(().into())],
            Lookup("body") if looks_inside(plain, at + 1) => {
                vec![Lookup(BROKEN_BODY), DiscardTop, own]
            }
            Lookup("body") if takes_bytes(at + 1) && !sets_body => vec![Lookup(BODY_OR_BYTES)],
            // `a if b` without an `else` gives empty text, not a missing value.
            LoadConst(value) if value.is_undefined() => vec![LoadConst("".into())],
            LoadConst(value) if value.as_str().is_some() && is_pattern(plain, at) => {
                let pattern = Pattern::compile(value.as_str().unwrap_or_default())?;
                vec![LoadConst(Value::from_object(pattern))]
            }
            Emit if mode == Mode::Pieces && captures == 0 => vec![call("_piece", 1), Emit],
            Emit => vec![call("_print", 1), Emit],
            StringConcat => vec![call("_concat", 2)],
            Eq => compare("Eq"),
            Ne => compare("Ne"),
            Lt => compare("Lt"),
            Lte => compare("Lte"),
            Gt => compare("Gt"),
            Gte => compare("Gte"),
            In => compare("In"),
            // Leaves the right side under the result, for the next link of `a < b < c`.
            CompareAndPreserve(operator) => {
                [vec![call("_share", 2), UnpackList(3)], compare(&format!("{operator:?}"))].concat()
            }
            Mul => {
                vec![call("_operands", 2), UnpackList(2), call("_factors", 2), UnpackList(2), own]
            }
            // Only in a loop can a scan add up. A needless call would cost errors the value's name.
            GetItem if may_have_sent_key(plain, at) || (has_loop && !has_cheap_key(plain, at)) => {
                vec![call("_index", 2), UnpackList(2), own]
            }
            CallFunction("range", Some(count)) => {
                vec![call("_counted", count), UnpackList(count.into()), own]
            }
            CallMethod("changed", Some(count @ 1..)) => {
                vec![call("_counted", count - 1), UnpackList(usize::from(count) - 1), own]
            }
            SetAttr(_) => vec![Swap, call("_stored", 1), Swap, own],
            Add | Sub | Div | IntDiv | Rem | Pow => {
                vec![call("_operands", 2), UnpackList(2), own]
            }
            Neg | PushLoop(_) => vec![call("_operands", 1), UnpackList(1), own],
            Slice => vec![call("_slice", 4), UnpackList(4), own],
            ApplyFilter(name, Some(arguments), _) => {
                vec![LoadConst(name.into()), call("_filter", arguments + 1)]
            }
            ApplyFilter(name, None, _) => {
                return Err(format!("the filter `{name}` cannot take *arguments; list them"));
            }
            _ => vec![own],
        };
        new_offsets.push(length);
        for instruction in replacement {
            length = code.add(instruction) + 1;
        }
    }
    new_offsets.push(length);
    if mode == Mode::Expression {
        code.add(call("_present", 1));
    }
    for at in 0..length {
        if let Some(
            Jump(to) | JumpIfFalse(to) | JumpIfFalseOrPop(to) | JumpIfTrueOrPop(to) | Iterate(to),
        ) = code.get_mut(at)
        {
            *to = new_offsets[*to as usize];
        }
    }
    Ok(code)
}

#[cfg(test)]
mod tests;
