//! An operator's controls. They are stored as JSON, and `/api/command` takes the same.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::selection::{OutcomeFilter, Selection};
use crate::{Seq, Text, Time, codec::is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Pause(Target),
    Resume(Target),
    Cancel {
        id: Text,
    },
    Retry {
        key: Text,
    },
    Forget {
        key: Text,
    },
    Unlock {
        key: Text,
        settlement: Settlement,
    },
    /// Takes one page of dead letters; repeat it with the reply's `rest`.
    Replay(DeadFilter),
    /// Pages like `Replay`.
    Drop(DeadFilter),
    Group {
        group: Text,
        command: GroupCommand,
    },
    /// Closes the breakers of a named limit, or that of a route.
    ResetLimit {
        name: Text,
    },
    /// Gives up the ids that intake waits for and the broker has lost.
    ForgetLostIds {},
    /// A pause that ends by itself.
    PauseFor {
        target: Target,
        millis: u64,
    },
    /// Without an id it takes one page of events, the newest first; go on with the reply's `next`.
    CancelSelected {
        id: Option<Text>,
        selection: Selection,
        before: Option<Seq>,
    },
    /// Pages like `CancelSelected`.
    RetrySelected {
        selection: Selection,
        before: Option<Seq>,
    },
    /// One step of `keylane replay`.
    Rerun(Rerun),
    Approve(Awaiting),
    Reject(Awaiting),
}

/// Names one event that needs approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Awaiting {
    /// Its own id, or that of one of its parts.
    pub id: Text,
    #[serde(default)]
    pub selection: Selection,
    /// Tells it from another event that has the same id.
    #[serde(default)]
    pub seq: Option<Seq>,
}

/// The most events in one [`Rerun`].
pub const RERUN_EVENTS: usize = 500;

/// Runs kept events again, in this order. While room is short it takes only the first few, or
/// none, and the reply's counts say how many.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rerun {
    /// What they were picked by, for the audit.
    pub filter: OutcomeFilter,
    pub events: Vec<KeptPlace>,
    pub force: bool,
}

/// Where an ended event is in KEPT.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptPlace {
    pub message: u64,
    pub seq: Seq,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Key(Text),
    Route(Text),
    Selected(Selection),
}

impl Target {
    pub fn selection(&self) -> Selection {
        match self {
            Self::Key(key) => Selection::of_key(key.clone()),
            Self::Route(route) => Selection::of_route(route.clone()),
            Self::Selected(selection) => selection.clone(),
        }
    }
}

/// In the form that release 0.1 reads, where it has one.
impl From<Selection> for Target {
    fn from(selection: Selection) -> Self {
        match selection {
            Selection { key: Some(key), prefix: None, route: None, tenant: None } => Self::Key(key),
            Selection { key: None, prefix: None, route: Some(route), tenant: None } => {
                Self::Route(route)
            }
            other => Self::Selected(other),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Settlement {
    Done,
    Failed,
    Retry,
}

/// Dead letters that match every field that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeadFilter {
    pub id: Option<Text>,
    pub route: Option<Text>,
    pub since: Option<Time>,
    /// Seqs, both exclusive.
    pub after: Option<Seq>,
    pub before: Option<Seq>,
    /// For a replay: runs a letter even if it was overtaken.
    #[serde(skip_serializing_if = "is_default")]
    pub force: bool,
    /// For a replay: only lists the letters.
    #[serde(skip_serializing_if = "is_default")]
    pub dry_run: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub prefix: Option<Text>,
    #[serde(skip_serializing_if = "is_default")]
    pub tenant: Option<Text>,
}

impl DeadFilter {
    pub fn selection(&self) -> Selection {
        let Self { key, prefix, route, tenant, .. } = self.clone();
        Selection { key, prefix, route, tenant }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupCommand {
    Scale(Scale),
    Deploy(Text),
    Rollback,
    Replace(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    By(i64),
    To(i64),
}
