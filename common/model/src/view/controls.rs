//! Pauses and approvals, each with the command that lets its events go on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Seq, Text, Time,
    wire::{Author, Selection},
};

/// An event that awaits approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalView {
    pub id: Text,
    pub key: Text,
    pub route: Text,
    pub seq: Seq,
    pub since: Time,
    /// When it expires.
    pub until: Time,
    /// The command that approves it, quoted for a shell.
    pub remedy: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PauseView {
    pub selection: Selection,
    /// This and `since` are missing for a pause that release 0.1 made.
    pub author: Option<Author>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// The command that ends it, quoted for a shell.
    pub remedy: String,
}
