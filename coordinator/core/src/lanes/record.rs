//! An event on one route, as the core holds it: small, whatever its body.

use bytes::Bytes;
use keylane_model::{
    Cause, ObjectRef, Seq, Step, Text, Time, stored_record, text, wire::Selection,
};

use super::{
    details::{Details, NO_DETAILS},
    location::InputLocation,
    marks::{Marks, NO_MARKS},
    progress::{Phase, Progress},
};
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
    pub fn may_have_run(&self) -> bool {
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
