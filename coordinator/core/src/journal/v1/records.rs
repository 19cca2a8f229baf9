//! What both facts and snapshots hold in format 1.

use std::time::Duration;

use bytes::Bytes;
use keylane_model::{
    Attempt, Cause, Digest, Member, ObjectRef, Seq, TenureId, Text, Time, plan::Version, v1,
    wire::Previous,
};
use serde::Deserialize;

use crate::{
    lanes::{
        details::{self, Burst, Wait},
        location::InputLocation,
        progress::{self, Phase},
        record,
    },
    rules::{
        key_memory::{self, LastWrite},
        route::RouteId,
    },
    tasks::tenure,
};

#[derive(Clone, Deserialize)]
pub struct Record {
    route: RouteId,
    key: Text,
    id: Text,
    received: Time,
    location: InputLocation,
    size: u32,
    details: Option<Box<Details>>,
    progress: Option<Box<Progress>>,
}

impl From<Record> for record::Record {
    fn from(old: Record) -> Self {
        Self {
            route: old.route,
            key: old.key,
            id: old.id,
            received: old.received,
            location: old.location,
            size: old.size,
            details: old.details.map(|details| Box::new((*details).into())),
            progress: old.progress.map(|progress| Box::new((*progress).into())),
        }
    }
}

#[derive(Clone, Deserialize)]
struct Details {
    pool: Option<Text>,
    delayed_until: Option<Time>,
    burst: Option<Burst>,
    cause: Option<Cause>,
    waits: Vec<Wait>,
    objects: Vec<ObjectRef>,
    input: Option<Bytes>,
    member: Option<Member>,
}

impl From<Details> for details::Details {
    fn from(old: Details) -> Self {
        let Details { pool, delayed_until, burst, cause, waits, objects, input, member } = old;
        Self { pool, delayed_until, burst, cause, waits, objects, input, member, ..Self::default() }
    }
}

#[derive(Clone, Deserialize)]
struct Progress {
    phase: Phase,
    tenure: TenureId,
    number: u64,
    last: Attempt,
    handed_back: bool,
    open: bool,
    cancelling: bool,
    idempotent: bool,
    failures: u32,
    losses: u32,
    batch: Option<Vec<Seq>>,
    earlier: Vec<Attempt>,
}

impl From<Progress> for progress::Progress {
    fn from(old: Progress) -> Self {
        // Format 1 counts failures and losses, and does not say which came last.
        let was_lost =
            old.losses > 0 && (old.failures == 0 || (old.open && old.phase != Phase::Running));
        Self {
            phase: old.phase,
            tenure: old.tenure,
            number: old.number,
            last: old.last,
            handed_back: old.handed_back,
            open: old.open,
            cancelling: old.cancelling,
            idempotent: old.idempotent,
            failures: old.failures,
            losses: old.losses,
            batch: old.batch,
            earlier: old.earlier,
            limits: Vec::new(),
            interrupted: false,
            asked: None,
            forced: false,
            grace: None,
            previous: Some(if was_lost { Previous::Lost } else { Previous::Failed }),
        }
    }
}

#[derive(Clone, Deserialize)]
pub struct KeyMemory {
    touched: Time,
    version: Option<Version>,
    previous: Option<(Digest, Seq)>,
    cool_until: Option<Time>,
    writes: Vec<LastWrite>,
    conflicts: Vec<Time>,
}

impl From<KeyMemory> for key_memory::KeyMemory {
    fn from(old: KeyMemory) -> Self {
        let KeyMemory { touched, version, previous, cool_until, writes, conflicts } = old;
        Self { touched, version, previous, cool_from: None, cool_until, writes, conflicts }
    }
}

#[derive(Deserialize)]
pub struct Offer {
    duration: Duration,
    room: u32,
    routes: Vec<Text>,
}

impl From<Offer> for tenure::Offer {
    fn from(Offer { duration, room, mut routes }: Offer) -> Self {
        let protocol = v1::take_protocol(&mut routes);
        Self { duration, room, routes: routes.into(), protocol }
    }
}
