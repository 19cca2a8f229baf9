//! Templates, expressions and conditions, compiled and ready to run.

use std::sync::Arc;

use minijinja::{ErrorKind, Value};

use super::{
    destination::{self, Destination},
    program::{Fault, Mode, Program},
    scope::{IN_BODY, Scope},
};
use crate::budget::contain;

/// Text with `{{ values }}` in it.
#[derive(Clone, Debug)]
pub struct Template {
    content: Content,
    destination: Destination,
}

#[derive(Clone, Debug)]
enum Content {
    Literal(Arc<str>),
    Program(Arc<Program>),
}

impl Template {
    pub fn compile(text: &str) -> Result<Self, String> {
        Self::new(text, Destination::Text)
    }

    /// Values are escaped for the part of the URL that they land in.
    pub fn compile_url(text: &str) -> Result<Self, String> {
        Self::new(text, Destination::Url)
    }

    /// Rendering fails unless the text is a subject that can be published to.
    pub fn compile_subject(text: &str) -> Result<Self, String> {
        Self::new(text, Destination::Subject)
    }

    /// Rendering fails if the text holds a line break or another control character.
    pub fn compile_header(text: &str) -> Result<Self, String> {
        Self::new(text, Destination::Header)
    }

    fn new(text: &str, destination: Destination) -> Result<Self, String> {
        if !["{{", "{%", "{#"].iter().any(|opening| text.contains(opening)) {
            destination::check_literal(destination, text)?;
            return Ok(Self { content: Content::Literal(text.into()), destination });
        }
        let mode = match destination {
            Destination::Text | Destination::Header => Mode::Text,
            Destination::Url | Destination::Subject => Mode::Pieces,
        };
        Ok(Self { content: Content::Program(Program::compile(text, mode)?.into()), destination })
    }

    /// The text, if there is nothing to render.
    pub fn literal(&self) -> Option<&str> {
        match &self.content {
            Content::Literal(text) => Some(text),
            Content::Program(_) => None,
        }
    }

    /// Whether it reads `name`, which is one of those that a scope has.
    pub fn uses(&self, name: &str) -> bool {
        matches!(&self.content, Content::Program(program) if program.uses(name))
    }

    pub fn uses_body(&self) -> bool {
        IN_BODY.iter().any(|name| self.uses(name))
    }

    /// What would fail on any event that reached it. `absent` is a name that no event will have.
    pub(crate) fn fault(&self, absent: Option<&str>) -> Option<Fault> {
        match &self.content {
            Content::Literal(_) => None,
            Content::Program(program) => program.fault(absent),
        }
    }

    pub fn render(&self, scope: &Scope) -> Result<String, String> {
        match &self.content {
            Content::Literal(text) => Ok(text.to_string()),
            Content::Program(program) => contain(|| {
                let mut output = String::new();
                program.run(scope, &mut output).map_err(|error| program.explain(&error, scope))?;
                destination::finish(self.destination, output)
            }),
        }
    }
}

/// An expression, written without the `{{` and `}}` around it.
#[derive(Clone, Debug)]
pub struct Expression(Arc<Program>);

impl Expression {
    pub fn compile(text: &str) -> Result<Self, String> {
        // The language has no unary plus, but `scale_by = "+2"` is how people write it.
        let text = text.trim_start().strip_prefix('+').unwrap_or(text);
        Ok(Self(Program::compile(text, Mode::Expression)?.into()))
    }

    /// Whether it reads `name`, which is one of those that a scope has.
    pub fn uses(&self, name: &str) -> bool {
        self.0.uses(name)
    }

    pub fn uses_body(&self) -> bool {
        IN_BODY.iter().any(|name| self.uses(name))
    }

    /// What would fail on any event that reached it.
    pub(crate) fn fault(&self) -> Option<Fault> {
        self.0.fault(None)
    }

    pub(crate) fn value(&self, scope: &Scope) -> Result<Value, String> {
        contain(|| {
            self.0.run(scope, &mut String::new()).map_err(|error| self.0.explain(&error, scope))
        })
    }
}

/// An expression in which a missing value is false: a route's `when`.
#[derive(Debug)]
pub(crate) struct Condition(Program);

impl Condition {
    pub fn compile(text: &str) -> Result<Self, String> {
        Program::compile(text, Mode::Condition).map(Self)
    }

    pub fn uses_body(&self) -> bool {
        IN_BODY.iter().any(|name| self.0.uses(name))
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, String> {
        contain(|| match self.0.run(scope, &mut String::new()) {
            Ok(value) => Ok(value.is_true()),
            Err(error) if error.kind() == ErrorKind::UndefinedError => Ok(false),
            Err(error) => Err(self.0.explain(&error, scope)),
        })
    }
}
