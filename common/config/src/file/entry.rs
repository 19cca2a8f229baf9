//! A key's typed value, together with where it stands in the file.

use std::ops::Deref;

use super::node::{Node, Span};

/// A key, a list's element or a named table, whose value has the type `T`.
///
/// It is in one of three states: left out, given with a mistake that was already reported, or
/// given with a value. It dereferences to its [`Location`], so that checks can take keys of
/// different types.
pub(super) struct Entry<T> {
    location: Location,
    value: Option<T>,
}

#[derive(PartialEq)]
pub(super) struct Location {
    pub name: String,
    /// This is `None` if the file leaves the key out.
    pub spans: Option<Spans>,
    /// Whether a route has it from `[defaults]`.
    pub is_inherited: bool,
}

#[derive(PartialEq)]
pub(super) struct Spans {
    pub name: Span,
    pub value: Span,
}

impl Location {
    pub fn of(node: &Node) -> Self {
        let spans = Spans { name: node.name_span.clone(), value: node.span.clone() };
        Self { name: node.name.clone(), spans: Some(spans), is_inherited: node.is_inherited }
    }

    /// Whether this is the same key as `other`.
    pub fn is(&self, other: &Self) -> bool {
        self == other
    }

    /// Whether the file has this key, even if its value is wrong.
    pub fn is_given(&self) -> bool {
        self.spans.is_some()
    }
}

impl<T> Entry<T> {
    pub fn given(node: &Node, value: Option<T>) -> Self {
        Self { location: Location::of(node), value }
    }

    pub fn left_out(name: &str) -> Self {
        let location = Location { name: name.into(), spans: None, is_inherited: false };
        Self { location, value: None }
    }

    /// The value, unless it is left out or wrong.
    pub fn value(&self) -> Option<&T> {
        self.value.as_ref()
    }

    pub fn get(&self) -> Option<T>
    where
        T: Copy,
    {
        self.value
    }
}

impl Entry<String> {
    pub fn text(&self) -> Option<&str> {
        self.value.as_deref()
    }
}

impl<T> Entry<Vec<Entry<T>>> {
    /// The elements of a list, or the entries of a table of names.
    pub fn items(&self) -> &[Entry<T>] {
        self.value.as_deref().unwrap_or_default()
    }
}

impl<T> Deref for Entry<T> {
    type Target = Location;

    fn deref(&self) -> &Location {
        &self.location
    }
}
