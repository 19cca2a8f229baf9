//! The fields of a record that most waiting events do not have.

use std::time::Duration;

use bytes::Bytes;
use keylane_model::{Cause, Member, ObjectRef, Reason, Seq, Text, Time, stored_record};
use serde::{Deserialize, Serialize};

use super::marks::Marks;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Details {
    /// What the route's `pool` template gave.
    pub pool: Option<Text>,
    pub delayed_until: Option<Time>,
    pub burst: Option<Burst>,
    pub cause: Option<Cause>,
    pub waits: Vec<Wait>,
    /// The objects that the input refers to.
    pub objects: Vec<ObjectRef>,
    pub input: Option<Bytes>,
    /// Set on a group's start, stop or check, which takes no lane.
    pub member: Option<Member>,
    /// The length of its `delay`, unless that names a time.
    pub delay: Option<Duration>,
    /// When it joined its burst.
    pub quiet_from: Option<Time>,
    /// Of a replay: the seq that its event first had.
    pub age: Option<Seq>,
    /// It supersedes nothing, and nothing supersedes it.
    pub uncoalesced: bool,
    /// Of an element: its message's id, if its own id does not tell that.
    pub message: Option<Text>,
    pub flaw: Option<Box<Flaw>>,
    /// If it has `objects`: how many bytes of them a batch's array would hold. Release 0.1 did not
    /// record this.
    pub large_bytes: Option<u64>,
    pub tenant: Option<Text>,
    pub priority: i64,
    /// The name of each of its limits that has `per`, and what that gave.
    pub limit_values: Vec<(Text, Text)>,
    /// Its id counts only among those with this scope, and not on its whole route.
    pub id_scope: Option<u64>,
    pub marks: Option<Box<Marks>>,
}

stored_record!(
    Details {}
    optional {
        1: pool, 2: delayed_until, 3: burst, 4: cause, 5: waits, 6: objects, 7: input, 8: member,
        9: delay, 10: quiet_from, 11: age, 12: uncoalesced, 13: message, 14: flaw,
        15: large_bytes,
        16: tenant, 17: priority, 18: limit_values, 19: id_scope, 20: marks,
    }
);

impl Details {
    /// Whether another unfinished event of its route may have the same id.
    pub fn may_share_id(&self) -> bool {
        self.age.is_some() || self.flaw.is_some() || self.id_scope.is_some()
    }

    pub fn boxed(self) -> Option<Box<Self>> {
        (self != NO_DETAILS).then(|| Box::new(self))
    }
}

pub(super) static NO_DETAILS: Details = Details {
    pool: None,
    delayed_until: None,
    burst: None,
    cause: None,
    waits: Vec::new(),
    objects: Vec::new(),
    input: None,
    member: None,
    tenant: None,
    priority: 0,
    limit_values: Vec::new(),
    id_scope: None,
    marks: None,
    delay: None,
    quiet_from: None,
    age: None,
    uncoalesced: false,
    message: None,
    flaw: None,
    large_bytes: None,
};

/// Why an event cannot run at all. Under `on_failure = "block"` it stays in its lane, to block it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flaw {
    pub reason: Reason,
    pub detail: String,
}

/// A run of events under `debounce`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Burst {
    pub began: Time,
    pub ends: Time,
}

/// A sender that waits for `total` outcomes, of which this is one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub token: u64,
    pub index: u32,
    pub total: u32,
}
