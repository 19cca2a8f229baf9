//! The file's values once each has been checked against its kind.

use std::{ops::Range, time::Duration};

use crate::secret::Secret;

/// A range of bytes in the config's [`Documents`](super::documents::Documents).
pub(super) type Span = Range<usize>;

#[derive(Clone)]
pub(super) struct Node {
    pub name: String,
    pub name_span: Span,
    pub span: Span,
    pub value: Parsed,
    /// Whether it is a route's copy of a key in `[defaults]`, or a part of one.
    pub is_inherited: bool,
}

impl Node {
    /// A table's keys. Any other value has none.
    pub fn entries(&self) -> &[Self] {
        if let Parsed::Table(nodes) = &self.value { nodes } else { &[] }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.entries().iter().find(|node| node.name == name)
    }

    /// Its text, or those in its list.
    pub fn texts(&self) -> Vec<&str> {
        match &self.value {
            Parsed::Text(text) => vec![text],
            Parsed::List(nodes) => nodes.iter().flat_map(Self::texts).collect(),
            _ => Vec::new(),
        }
    }

    pub fn mark_inherited(&mut self) {
        self.is_inherited = true;
        if let Parsed::List(nodes) | Parsed::Table(nodes) = &mut self.value {
            nodes.iter_mut().for_each(Self::mark_inherited);
        }
    }
}

#[derive(Clone)]
pub(super) enum Parsed {
    /// A mistake that was already reported. The key still counts as given, so that one mistake
    /// does not cause more.
    Wrong,
    Bool(bool),
    Number(u64),
    Duration(Duration),
    Text(String),
    /// The path of a secret's file is still as it was written.
    Secret(Secret),
    List(Vec<Node>),
    Table(Vec<Node>),
}
