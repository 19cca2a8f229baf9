//! Regular expressions, for the test `matches`.
//!
//! A search takes at worst the length of the text times the size of the pattern, and pays for that.

use std::sync::Arc;

use keylane_model::text::head;
use minijinja::{
    Error, Value,
    value::{Object, ObjectRepr},
};
use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Class, Hir, HirKind};

use super::runtime::{print, refuse};
use crate::{
    body::is_number,
    budget::{charge, charge_bytes},
};

const PATTERN_BYTES: usize = 4 << 10;
const COMPILED_BYTES: usize = 8 << 20;
/// The steps for compiling a pattern while a template runs: a fixed part, and a part for each byte
/// of its text and each range of characters that it stands for.
const COMPILE_STEPS: u64 = 2000;
const STEPS_PER_BYTE: u64 = 200;
const STEPS_PER_RANGE: u64 = 10;

#[derive(Debug)]
pub(super) struct Pattern {
    regex: Regex,
    /// The characters that it names, with every counted repetition written out.
    positions: usize,
}

impl Pattern {
    /// Outside a template's run this costs no steps.
    pub fn compile(text: &str) -> Result<Self, String> {
        let wrong = |why: &dyn std::fmt::Display| {
            format!("the pattern {:?} {why}; see docs/templates.md", head(text, 80))
        };
        if text.len() > PATTERN_BYTES {
            return Err(wrong(&format_args!("is over {PATTERN_BYTES} bytes")));
        }
        charge(COMPILE_STEPS + STEPS_PER_BYTE * text.len() as u64);
        let parsed = regex_syntax::parse(text).map_err(|error| {
            // The lines before the last repeat the pattern.
            let error = error.to_string();
            let why = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            wrong(&format_args!("is not a regular expression ({why})"))
        })?;
        charge(STEPS_PER_RANGE.saturating_mul(size(&parsed, ranges) as u64));
        let regex = RegexBuilder::new(text).size_limit(COMPILED_BYTES).build();
        let regex = regex.map_err(|_| wrong(&"is too large once its repetitions are counted"))?;
        Ok(Self { regex, positions: size(&parsed, |_| 1) })
    }

    fn is_found_in(&self, text: &str) -> bool {
        charge(2);
        charge_bytes(text.len().saturating_mul(self.positions.max(1)), 16);
        self.regex.is_match(text)
    }
}

impl Object for Pattern {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }
}

fn ranges(class: &Class) -> usize {
    match class {
        Class::Unicode(class) => class.ranges().len(),
        Class::Bytes(class) => class.ranges().len(),
    }
}

fn size(pattern: &Hir, of_class: fn(&Class) -> usize) -> usize {
    match pattern.kind() {
        HirKind::Empty | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Class(class) => of_class(class),
        HirKind::Repetition(repeated) => {
            let times = repeated.max.unwrap_or(repeated.min).max(1);
            size(&repeated.sub, of_class).saturating_mul(times as usize)
        }
        HirKind::Capture(group) => size(&group.sub, of_class),
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(|part| size(part, of_class)).fold(0, usize::saturating_add)
        }
    }
}

/// Whether the pattern is found anywhere in a text, or in a number's digits. `pattern` is compiled
/// already if it was written in place.
pub(super) fn matches(value: &Value, pattern: &Value) -> Result<bool, Error> {
    let printed = if is_number(value) { print(value)? } else { value.clone() };
    let Some(text) = printed.as_str().filter(|_| !pattern.is_undefined()) else { return Ok(false) };
    match (pattern.downcast_object_ref::<Pattern>(), pattern.as_str()) {
        (Some(compiled), _) => Ok(compiled.is_found_in(text)),
        (None, Some(source)) => Ok(Pattern::compile(source).map_err(refuse)?.is_found_in(text)),
        (None, None) => Err(refuse("`matches` takes its pattern as text")),
    }
}
