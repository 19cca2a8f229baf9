//! An event on one route, as the core holds it: small, whatever its body.

use std::time::Duration;

use bytes::Bytes;
use keylane_model::{
    Attempt, Cause, Fence, Member, ObjectRef, ObjectStore, Reason, Seq, Step, TenureId, Text, Time,
    stored_record, text,
    wire::{Previous, Selection},
};
use serde::{Deserialize, Serialize};

use super::marks::{Marks, NO_MARKS};
use crate::{
    limits::key::LimitKey,
    rules::{route::RouteId, routes::Routes},
    tasks::suspects::Isolation,
};

#[derive(Clone, Debug)]
pub struct Record {
    pub route: RouteId,
    pub key: Text,
    pub id: Text,
    pub received: Time,
    pub location: InputLocation,
    /// The size of its encoded input.
    pub size: u32,
    /// These two are boxed, since most waiting events have neither.
    pub details: Option<Box<Details>>,
    pub progress: Option<Box<Progress>>,
}

stored_record!(
    Record { route, key, id, received, location, size } optional { 1: details, 2: progress }
);

/// Where an event's input is stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum InputLocation {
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

impl InputLocation {
    pub fn aside(object: u64) -> ObjectRef {
        ObjectRef { store: ObjectStore::Aside, name: object }
    }
}

/// An event's input, or where to load it.
#[derive(Clone, Debug)]
pub struct InputRef {
    pub seq: Seq,
    pub location: InputLocation,
    /// The input itself, where it is at hand.
    pub input: Option<Bytes>,
}

impl InputRef {
    pub fn of(seq: Seq, record: &Record) -> Self {
        Self { seq, location: record.location, input: record.details().input.clone() }
    }
}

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
    /// Set on a group's start or stop, which takes no lane.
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
    /// What the `per` of each of its limits gave, behind the limit's name.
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

static NO_DETAILS: Details = Details {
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

impl Details {
    /// Whether another unfinished event of its route may have the same id.
    pub fn may_share_id(&self) -> bool {
        self.age.is_some() || self.flaw.is_some() || self.id_scope.is_some()
    }

    pub fn boxed(self) -> Option<Box<Self>> {
        (self != NO_DETAILS).then(|| Box::new(self))
    }
}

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

/// What an event has once it has been dispatched.
#[derive(Clone, Debug, PartialEq)]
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
    /// These count from its admission, or from when an operator last retried it.
    pub failures: u32,
    pub losses: u32,
    /// The rest of its batch, or `None` if it is not a batch.
    pub batch: Option<Vec<Seq>>,
    pub earlier: Vec<Attempt>,
    /// In backoff: the least pause that the receiver asked for, or zero.
    pub asked: Option<Duration>,
    /// An operator has told it to run again, so it does not expire and is not superseded.
    pub forced: bool,
    /// The limits that its latest dispatch took.
    pub limits: Vec<LimitKey>,
    /// It is being cancelled for a newer event, and not by an operator.
    pub interrupted: bool,
    /// The `grace` that its latest dispatch was given. A reload does not reach a running action.
    pub grace: Option<Duration>,
    /// How the latest attempt that has ended did so, unless it succeeded.
    pub previous: Option<Previous>,
}

stored_record!(
    Progress { phase, tenure, number, last, open, idempotent }
    optional {
        1: handed_back, 2: cancelling, 3: failures, 4: losses, 5: batch, 6: earlier, 7: asked,
        8: forced,
        9: limits, 10: interrupted,
        11: grace, 12: previous,
    }
);

/// What is left of an attempt's error once its output was dropped.
const SHED_ERROR_BYTES: usize = 80;

impl Progress {
    /// The first attempt of one idempotent event.
    pub(crate) fn first(tenure: TenureId, slot: u32, number: u64, fence: Fence, now: Time) -> Self {
        let (error, output) = Default::default();
        Self {
            phase: Phase::Running,
            tenure,
            number,
            last: Attempt { attempt: 1, slot, fence, started: now, ended: now, error, output },
            handed_back: false,
            open: true,
            cancelling: false,
            idempotent: true,
            failures: 0,
            losses: 0,
            batch: None,
            earlier: Vec::new(),
            limits: Vec::new(),
            interrupted: false,
            asked: None,
            forced: false,
            grace: None,
            previous: None,
        }
    }

    /// Whether [`Self::shed`] would drop anything.
    pub(crate) fn can_shed(&self, latest: bool) -> bool {
        let Attempt { error, output, .. } = &self.last;
        !self.earlier.is_empty()
            || (latest && (!output.is_empty() || error.len() > SHED_ERROR_BYTES))
    }

    /// Drops the earlier attempts, and with `latest` the output of the last one too.
    pub(crate) fn shed(&mut self, latest: bool) {
        self.earlier = Vec::new();
        if latest {
            self.last.error = text::head(&self.last.error, SHED_ERROR_BYTES).into();
            self.last.output = String::new();
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Running,
    Retrying {
        at: Time,
    },
    /// It is not idempotent, and nobody knows how it ended.
    Held,
    /// It is out of attempts under `on_failure = "block"`.
    Blocked,
}

impl Phase {
    /// Whether it stays so until an operator acts.
    pub fn is_stuck(self) -> bool {
        match self {
            Self::Held | Self::Blocked => true,
            Self::Running | Self::Retrying { .. } => false,
        }
    }
}

/// How a dispatch came back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Return {
    Reported,
    Failed,
    /// Its executor said that it stopped the action.
    Interrupted,
    /// Its tenure ended with no result for it, so a late result still counts.
    Lost,
    Untouched,
    /// It failed during an outage that a breaker has noticed, so it spends no attempt.
    Excused,
}

impl Record {
    pub fn details(&self) -> &Details {
        self.details.as_deref().unwrap_or(&NO_DETAILS)
    }

    pub fn phase(&self) -> Option<Phase> {
        self.progress.as_ref().map(|progress| progress.phase)
    }

    pub fn is_running(&self) -> bool {
        self.phase() == Some(Phase::Running)
    }

    /// Whether it is held, and its action may still be running.
    pub fn is_unaccounted(&self) -> bool {
        self.progress.as_ref().is_some_and(|it| it.phase == Phase::Held && it.open)
    }

    pub fn is_flawed(&self) -> bool {
        self.details().flaw.is_some()
    }

    pub fn is_forced(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.forced)
    }

    /// Its place in the order of arrival, which a replay does not change. `seq` is its own.
    pub fn age(&self, seq: Seq) -> Seq {
        self.details().age.unwrap_or(seq)
    }

    /// The id of the message that it was split from, if it is an element.
    pub fn message_id(&self) -> Option<&str> {
        self.details().message.as_deref().or_else(|| text::message_of_element(&self.id))
    }

    pub fn tenant(&self) -> Option<&Text> {
        self.details().tenant.as_ref()
    }

    pub fn is_in(&self, selection: &Selection, routes: &Routes) -> bool {
        selection.matches(routes.name(self.route), &self.key, self.tenant().map(|it| &**it))
    }

    pub fn limits(&self) -> &[LimitKey] {
        self.progress.as_ref().map_or(&[], |progress| &progress.limits)
    }

    /// Whether it counts against the `concurrency` of its limits.
    pub fn takes_room(&self) -> bool {
        self.is_running() || self.is_unaccounted()
    }

    pub fn isolation(&self) -> Isolation {
        Isolation::after(self.progress.as_ref().map_or(0, |progress| progress.losses))
    }

    /// Whether an action may have run for it.
    pub fn is_touched(&self) -> bool {
        self.progress.as_ref().is_some_and(|progress| progress.last.attempt > 0)
    }

    /// Whether it waits in its key's lane, as all events do but a group's steps and a join's parts.
    pub fn is_in_lane(&self) -> bool {
        !self.is_step() && !self.is_part()
    }

    /// A health check, which is a step too.
    pub fn is_check(&self) -> bool {
        self.is_step() && self.key.ends_with(Step::CHECK_SUFFIX)
    }

    pub fn is_step(&self) -> bool {
        self.details().member.is_some()
    }

    pub fn is_part(&self) -> bool {
        self.marks().part.is_some()
    }

    pub fn marks(&self) -> &Marks {
        self.details().marks.as_deref().unwrap_or(&NO_MARKS)
    }

    pub(crate) fn marks_mut(&mut self) -> &mut Marks {
        self.details.get_or_insert_default().marks.get_or_insert_default()
    }

    /// The other events of the batch that it leads.
    pub fn batch(&self) -> &[Seq] {
        self.progress.as_ref().and_then(|progress| progress.batch.as_deref()).unwrap_or_default()
    }

    /// How many events its task holds.
    pub fn task_size(&self) -> u64 {
        1 + self.batch().len() as u64
    }

    /// The objects that must be kept for as long as it is.
    pub fn objects(&self) -> impl Iterator<Item = ObjectRef> {
        let pack = match self.location {
            InputLocation::Aside { object, .. } => Some(InputLocation::aside(object)),
            InputLocation::Inbox { .. } | InputLocation::Journal | InputLocation::Gone => None,
        };
        pack.into_iter().chain(self.details().objects.iter().copied())
    }

    /// The cause of any event that it leads to. `route` is the name of its own route.
    pub fn lineage(&self, seq: Seq, route: &Text) -> Cause {
        let mut cause = self.details().cause.clone().unwrap_or_else(|| {
            let seed = self.received.0.rotate_left(32) ^ seq.0;
            let root = xxhash_rust::xxh3::xxh3_64_with_seed(self.id.as_bytes(), seed);
            Cause { root, path: Vec::new() }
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
                + details.tenant.as_ref().map_or(0, |tenant| 2 * tenant.len())
                + details.limit_values.iter().map(|it| 2 + it.0.len() + it.1.len()).sum::<usize>()
                + details.message.as_ref().map_or(0, |id| id.len())
                + details.flaw.as_ref().map_or(0, |flaw| flaw.detail.len())
                + details.marks.as_deref().map_or(0, Marks::weight)
                + details.input.as_ref().map_or(0, Bytes::len)
        });
        let attempts = self.progress.iter().flat_map(|all| all.earlier.iter().chain([&all.last]));
        let attempts = attempts.map(|one| 100 + one.error.len() + one.output.len()).sum::<usize>();
        (100 + self.id.len() + 2 * self.key.len() + details + attempts) as u64
    }

    pub(crate) fn relocate(&mut self, location: InputLocation) {
        self.location = location;
        let details = self.details.take();
        self.details = details.and_then(|details| Details { input: None, ..*details }.boxed());
    }
}
