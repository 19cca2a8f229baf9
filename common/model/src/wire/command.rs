//! An operator's controls. The console posts them as JSON.

use serde::{Deserialize, Serialize};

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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Key(Text),
    Route(Text),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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
