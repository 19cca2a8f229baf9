//! Gathers a config's mistakes and warnings, and gives each its file and line.

use std::{cell::RefCell, collections::HashSet};

use super::{
    documents::Documents,
    excerpt::{Visibility, excerpt},
    node::Span,
};
use crate::finding::{Finding, MOST_FINDINGS};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Severity {
    /// Nothing runs the config.
    Mistake,
    /// `check` fails, but a service runs the rest of the config, as release 0.1 did.
    Defect,
    Warning,
}

struct Remark {
    severity: Severity,
    span: Span,
    message: String,
    hint: String,
}

pub(super) struct Report<'a> {
    pub documents: &'a Documents,
    remarks: RefCell<Vec<Remark>>,
    visibility: RefCell<Visibility>,
    said: RefCell<HashSet<(Span, String)>>,
}

impl<'a> Report<'a> {
    pub fn new(documents: &'a Documents) -> Self {
        let (remarks, visibility, said) = Default::default();
        Self { documents, remarks, visibility, said }
    }

    /// Adds a mistake.
    pub fn add(&self, span: &Span, message: impl Into<String>, hint: impl Into<String>) {
        self.remark(Severity::Mistake, span, message.into(), hint.into());
    }

    pub fn remark(&self, severity: Severity, span: &Span, message: String, hint: String) {
        self.remarks.borrow_mut().push(Remark { severity, span: span.clone(), message, hint });
    }

    /// Whether it is asked for the first time about this message in this place.
    pub fn is_new(&self, span: &Span, message: &str) -> bool {
        self.said.borrow_mut().insert((span.clone(), message.into()))
    }

    /// Lets excerpts show this part of a file.
    pub fn reveal(&self, span: &Span) {
        self.visibility.borrow_mut().public.push(span.clone());
    }

    pub fn conceal(&self, span: &Span) {
        self.visibility.borrow_mut().secret.push(span.clone());
    }

    /// The warnings and the defects. If there are mistakes, those with the defects, since warnings
    /// about a wrong file could mislead.
    pub fn finish(self) -> Result<[Vec<Finding>; 2], Vec<Finding>> {
        let remarks = self.remarks.take();
        let is_wrong = remarks.iter().any(|remark| remark.severity == Severity::Mistake);
        let (warnings, rest) = remarks.into_iter().partition(|it| it.severity == Severity::Warning);
        if is_wrong {
            Err(self.locate(rest))
        } else {
            Ok([warnings, rest].map(|it| self.locate(it)))
        }
    }

    fn locate(&self, mut remarks: Vec<Remark>) -> Vec<Finding> {
        remarks.sort_by_key(|remark| remark.span.start);
        let finding = |(index, Remark { span, message, hint, .. })| {
            let document = self.documents.of(&span);
            let (number, line) = document.line_at(span.start);
            let excerpt = (index < MOST_FINDINGS).then(|| {
                let text = document.slice(&line).trim_end();
                excerpt(text, line.start, &span, &self.visibility.borrow())
            });
            Finding { file: document.path.clone(), line: Some(number), message, hint, excerpt }
        };
        remarks.into_iter().enumerate().map(finding).collect()
    }
}
