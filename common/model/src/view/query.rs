//! The questions that the active coordinator answers.

use serde::{Deserialize, Serialize};

use crate::{
    Text, Time,
    wire::{DeadFilter, OutcomeFilter},
};

/// A question. Each variant's comment names the type of its answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// [`Status`](super::Status)
    Status,
    /// `Page<KeyView>`: keys with unfinished events, in the order of their text.
    Keys { prefix: Option<Text>, after: Option<Text>, limit: usize },
    /// [`KeyView`](super::KeyView), with the first events of its lane.
    Why { key: Text },
    /// [`Life`](super::Life)
    Show { id: Text },
    /// `Page<Outcome>`, oldest first unless `newest_first`.
    Dead { filter: DeadFilter, limit: usize, newest_first: bool },
    /// `Option<GroupView>`
    Group { name: Text },
    /// `Vec<Outcome>`: the latest few, oldest first.
    Recent,
    /// `Vec<Sample>`: one a second, for the last 15 minutes.
    Samples,
    /// [`Protocol`](crate::Protocol): what the coordinator reads. Release 0.1 refuses this question.
    Protocol,
    /// `Vec<LimitView>`: all, or the limit and the route of one name.
    Limits { name: Option<Text> },
    /// `Page<TenantView>`, those with the most unfinished events first.
    Tenants { limit: usize },
    /// [`HistoryPage`](super::HistoryPage)
    History {
        #[serde(default)]
        filter: OutcomeFilter,
        limit: usize,
        from: Option<u64>,
    },
    /// [`KeptPage`](super::KeptPage). It takes no notice of the filter's `outcome`.
    Kept { filter: OutcomeFilter, from: Option<u64> },
    /// `Page<AuditEntry>`, the newest first. `before` is an entry's number.
    Audit { since: Option<Time>, before: Option<u64>, limit: usize },
    /// `Vec<Text>`: up to ten recent ids that start so.
    Ids { prefix: Text },
    /// `Vec<Sample>`: one a minute, for the last day.
    Minutes,
    /// `Option<RouteDetail>`
    Route { name: Text },
}
