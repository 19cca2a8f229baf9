//! What the ready events of one queue have in common.

use keylane_model::Text;

use super::{lines::Rank, seats::SeatNeed};
use crate::limits::key::LimitKey;

/// Ready events that wait for the same things.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue {
    pub need: SeatNeed,
    pub priority: i64,
    /// A hash of its name, or 0.
    pub(super) tenant: u64,
    /// In order.
    pub named_limits: Vec<LimitKey>,
    pub pool: Text,
}

impl Queue {
    pub fn rank(&self) -> Rank {
        Rank { priority: self.priority, tenant: self.tenant, route: self.need.route }
    }

    /// Every limit that its events are under, including their route's own, in order.
    pub fn limits(&self) -> impl Iterator<Item = LimitKey> {
        let route = LimitKey::Route(self.need.route);
        let (before, after) =
            self.named_limits.split_at(self.named_limits.partition_point(|key| *key < route));
        before.iter().cloned().chain([route]).chain(after.iter().cloned())
    }
}
