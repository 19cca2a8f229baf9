//! A control, with who gave it and why.

use serde::{Deserialize, Serialize};

use super::command::Command;
use crate::author::Author;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub command: Command,
    pub author: Author,
    /// The same for every step of a control that takes several, which the audit shows as one.
    pub run: u64,
}
