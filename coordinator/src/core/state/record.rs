//! An event on one route, as the core holds it: small, whatever its body.

use bytes::Bytes;
use keylane_model::{
    Attempt, Cause, Member, ObjectRef, ObjectStore, Outcome, Reason, Seq, TenureId, Text, Time,
};
use serde::{Deserialize, Serialize};

use super::RouteId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    pub route: RouteId,
    pub key: Text,
    pub id: Text,
    pub received: Time,
    pub place: Place,
    /// Of its encoded input.
    pub size: u32,
    /// Boxed, since most waiting events have neither.
    pub details: Option<Box<Details>>,
    pub progress: Option<Box<Progress>>,
}

/// Where an event's input is stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// `stamp` is part of the message's time, which tells it from a later one with that sequence.
    Inbox {
        seq: u64,
        item: u16,
        stamp: u32,
    },
    Aside {
        object: u64,
        item: u32,
    },
    /// In its record's details.
    Journal,
    /// The broker lost it.
    Gone,
}

impl Place {
    pub fn aside(object: u64) -> ObjectRef {
        ObjectRef { store: ObjectStore::Aside, name: object }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Details {
    /// What the route's `pool` template gave.
    pub pool: Option<Text>,
    pub delayed_until: Option<Time>,
    pub burst: Option<Burst>,
    pub cause: Option<Cause>,
    pub waits: Vec<Wait>,
    /// Those that the input refers to.
    pub objects: Vec<ObjectRef>,
    pub input: Option<Bytes>,
    /// Set on a group's start or stop, which takes no lane.
    pub member: Option<Member>,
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

/// An event that has been dispatched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub phase: Phase,
    pub tenure: TenureId,
    pub number: u64,
    /// The latest dispatch. Its `attempt` is 0 while no action has touched the event.
    pub last: Attempt,
    /// Whether the latest dispatch came back untouched.
    pub handed_back: bool,
    /// Whether a result with the latest fence still counts.
    pub open: bool,
    pub cancelling: bool,
    pub idempotent: bool,
    /// Since it was admitted or an operator retried it.
    pub failures: u32,
    pub losses: u32,
    /// The rest of its batch; `None` if it is not one.
    pub batch: Option<Vec<Seq>>,
    pub earlier: Vec<Attempt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Running,
    Retrying {
        at: Time,
    },
    /// Not idempotent, and nobody knows how it ended.
    Held,
    /// Out of attempts under `on_failure = "block"`.
    Blocked,
}

/// How an event ends: done, if there is no reason.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ending {
    pub reason: Option<Reason>,
    pub detail: Option<String>,
}

impl Ending {
    pub fn because(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason: Some(reason), detail: Some(detail.into()) }
    }
}

/// An outcome on its way out.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finished {
    #[serde(with = "as_json")]
    pub outcome: Outcome,
    pub waits: Vec<Wait>,
    /// Of a duplicate: the HISTORY sequence after which its waits find the original's outcome.
    pub original_after: Option<u64>,
}

/// An outcome leaves out empty fields, which the binary codec cannot.
mod as_json {
    use keylane_model::Outcome;
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub fn serialize<S: Serializer>(outcome: &Outcome, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&serde_json::to_string(outcome).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Outcome, D::Error> {
        serde_json::from_str(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

static NO_DETAILS: Details = Details {
    pool: None,
    delayed_until: None,
    burst: None,
    cause: None,
    waits: Vec::new(),
    objects: Vec::new(),
    input: None,
    member: None,
};

impl Details {
    pub fn boxed(self) -> Option<Box<Self>> {
        (self != NO_DETAILS).then(|| Box::new(self))
    }
}

impl Record {
    pub fn details(&self) -> &Details {
        self.details.as_deref().unwrap_or(&NO_DETAILS)
    }

    pub fn phase(&self) -> Option<Phase> {
        self.progress.as_ref().map(|progress| progress.phase)
    }

    /// Whether an action may have run for it.
    pub fn is_touched(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.last.attempt > 0)
    }

    /// The other events of the batch that it leads.
    pub fn batch(&self) -> &[Seq] {
        self.progress.as_ref().and_then(|progress| progress.batch.as_deref()).unwrap_or_default()
    }

    /// The objects that must outlive it.
    pub fn objects(&self) -> impl Iterator<Item = ObjectRef> {
        let aside = match self.place {
            Place::Aside { object, .. } => Some(Place::aside(object)),
            Place::Inbox { .. } | Place::Journal | Place::Gone => None,
        };
        aside.into_iter().chain(self.details().objects.iter().copied())
    }

    /// What events that it leads to carry. `route` is the name of its own.
    pub fn lineage(&self, seq: Seq, route: &Text) -> Cause {
        let mut cause = self.details().cause.clone().unwrap_or_else(|| {
            let seed = self.received.0.rotate_left(32) ^ seq.0;
            Cause {
                root: xxhash_rust::xxh3::xxh3_64_with_seed(self.id.as_bytes(), seed),
                path: vec![],
            }
        });
        cause.path.push(route.clone());
        cause
    }

    /// At least its share of a snapshot, in bytes.
    pub fn weight(&self) -> u64 {
        let details = self.details.as_ref().map_or(0, |details| {
            let path = details.cause.iter().flat_map(|cause| &cause.path);
            160 + path.map(|route| route.len() + 1).sum::<usize>()
                + 20 * details.waits.len()
                + details.input.as_ref().map_or(0, Bytes::len)
        });
        let attempts = self.progress.iter().flat_map(|all| all.earlier.iter().chain([&all.last]));
        let attempts = attempts.map(|one| 100 + one.error.len() + one.output.len()).sum::<usize>();
        (100 + self.id.len() + 2 * self.key.len() + details + attempts) as u64
    }
}
