//! Templates and expressions over an event, in minijinja's language.
//!
//! - Each is compiled once, and each run has bounded work and output.
//! - A missing value is false in a condition. Anywhere else, using it fails and names it.
//! - A value prints as the sender wrote it, and cannot leave its place in a URL or subject.

pub mod action;
mod engine;
mod filters;
mod operators;
mod place;
mod program;
mod scope;

use std::sync::Arc;

use minijinja::{ErrorKind, Value};

use self::program::{Mode, Program};
pub use self::scope::Scope;

/// What one template may print.
pub const OUTPUT_BYTES: usize = 64 << 20;
/// The work of one run. A step is one operation, or 64 bytes of text handled.
pub const STEPS: u64 = 4_000_000;

/// The names that an event gives its templates.
pub const EVENT_NAMES: [&str; 8] =
    ["body", "headers", "query", "subject", "source", "key", "id", "item"];
/// The names that a group's member gives its templates.
pub const MEMBER_NAMES: [&str; 4] = ["group", "index", "version", "host"];

/// Text with `{{ values }}` in it.
#[derive(Clone, Debug)]
pub struct Template {
    form: Form,
    place: Place,
}

#[derive(Clone, Debug)]
enum Form {
    Literal(Arc<str>),
    Program(Arc<Program>),
}

#[derive(Clone, Copy, Debug)]
enum Place {
    Text,
    Url,
    Subject,
    Header,
}

impl Template {
    pub fn compile(source: &str) -> Result<Self, String> {
        Self::new(source, Place::Text)
    }

    /// Values are escaped for the part of the URL that they land in.
    pub fn compile_url(source: &str) -> Result<Self, String> {
        Self::new(source, Place::Url)
    }

    /// Renders only subjects that can be published to.
    pub fn compile_subject(source: &str) -> Result<Self, String> {
        Self::new(source, Place::Subject)
    }

    /// Renders only text that fits on a header's line.
    pub fn compile_header(source: &str) -> Result<Self, String> {
        Self::new(source, Place::Header)
    }

    fn new(source: &str, place: Place) -> Result<Self, String> {
        if !["{{", "{%", "{#"].iter().any(|opening| source.contains(opening)) {
            place::check_literal(place, source)?;
            return Ok(Self { form: Form::Literal(source.into()), place });
        }
        let mode = match place {
            Place::Text | Place::Header => Mode::Text,
            Place::Url | Place::Subject => Mode::Pieces,
        };
        Ok(Self { form: Form::Program(Program::compile(source, mode)?.into()), place })
    }

    /// The text, if there is nothing to render.
    pub fn literal(&self) -> Option<&str> {
        match &self.form {
            Form::Literal(text) => Some(text),
            Form::Program(_) => None,
        }
    }

    /// Whether it reads one of [`EVENT_NAMES`] or [`MEMBER_NAMES`].
    pub fn uses(&self, name: &str) -> bool {
        matches!(&self.form, Form::Program(program) if program.uses(name))
    }

    pub fn uses_body(&self) -> bool {
        self.uses("body")
    }

    pub fn render(&self, scope: &Scope) -> Result<String, String> {
        match &self.form {
            Form::Literal(text) => Ok(text.to_string()),
            Form::Program(program) => {
                let mut output = String::new();
                program.run(scope, &mut output).map_err(|error| program.explain(&error, scope))?;
                place::fit(self.place, output)
            }
        }
    }
}

/// What stands between `{{` and `}}`, on its own.
#[derive(Clone, Debug)]
pub struct Expression(Arc<Program>);

impl Expression {
    pub fn compile(source: &str) -> Result<Self, String> {
        // The language has no unary plus, but `scale_by = "+2"` is how people write it.
        let source = source.trim_start().strip_prefix('+').unwrap_or(source);
        Ok(Self(Program::compile(source, Mode::Expression)?.into()))
    }

    /// Whether it reads one of [`EVENT_NAMES`] or [`MEMBER_NAMES`].
    pub fn uses(&self, name: &str) -> bool {
        self.0.uses(name)
    }

    pub fn uses_body(&self) -> bool {
        self.uses("body")
    }

    pub(crate) fn value(&self, scope: &Scope) -> Result<Value, String> {
        self.0.run(scope, &mut String::new()).map_err(|error| self.0.explain(&error, scope))
    }
}

/// An expression in which a missing value is false: a route's `when`.
#[derive(Debug)]
pub(crate) struct Condition(Program);

impl Condition {
    pub fn compile(source: &str) -> Result<Self, String> {
        Program::compile(source, Mode::Condition).map(Self)
    }

    pub fn uses(&self, name: &str) -> bool {
        self.0.uses(name)
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, String> {
        match self.0.run(scope, &mut String::new()) {
            Ok(value) => Ok(value.is_true()),
            Err(error) if error.kind() == ErrorKind::UndefinedError => Ok(false),
            Err(error) => Err(self.0.explain(&error, scope)),
        }
    }
}

#[cfg(test)]
mod tests;
