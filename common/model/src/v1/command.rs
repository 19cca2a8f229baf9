//! An operator's controls in format 1.

use serde::{Deserialize, Serialize};

use crate::{Seq, Text, Time};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Pause(Target),
    Resume(Target),
    Cancel { id: Text },
    Retry { key: Text },
    Forget { key: Text },
    Unlock { key: Text, settlement: Settlement },
    Replay(DeadFilter),
    Drop(DeadFilter),
    Group { group: Text, command: GroupCommand },
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Key(Text),
    Route(Text),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Settlement {
    Done,
    Failed,
    Retry,
}

#[derive(Serialize, Deserialize)]
pub struct DeadFilter {
    id: Option<Text>,
    route: Option<Text>,
    since: Option<Time>,
    after: Option<Seq>,
    before: Option<Seq>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GroupCommand {
    Scale(Scale),
    Deploy(Text),
    Rollback,
    Replace(u32),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    By(i64),
    To(i64),
}
