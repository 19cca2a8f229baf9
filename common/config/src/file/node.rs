//! The file's values once each has been checked against its kind.

use std::{ops::Range, time::Duration};

use crate::secret::Secret;

/// A range of the file's bytes.
pub(super) type Span = Range<usize>;

pub(super) struct Node {
    pub name: String,
    pub name_span: Span,
    pub span: Span,
    pub value: Parsed,
}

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
