//! Reads the events of a `replay` from KEPT, and stores their inputs as those of new events are.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use keylane_core::{Core, Ended, State};
use keylane_model::{Body, Input, ObjectRef, ObjectStore, codec, wire::KeptPlace};
use keylane_service::{
    broker::{BrokerError, Lookup},
    random::new_object,
};
use tokio::{task::JoinError, time::Instant};

use crate::{
    job::Job,
    storage::{
        aside::{NewObject, Purpose, reserve},
        input_loader::InputLoader,
        kept,
        packer::Packer,
    },
};

/// A step takes no further event after this much, or this long, since the operator waits for a
/// reply.
const BYTES_AT_ONCE: u64 = 4 << 20;
const READ_WITHIN: Duration = Duration::from_secs(1);

pub struct Restored {
    token: u64,
    events: Result<Vec<Option<Ended>>, BrokerError>,
}

impl Restored {
    pub fn admit(self, core: &mut Core) {
        let events = self.events.map_err(|error| format!("cannot bring kept events back: {error}"));
        core.rerun(self.token, events);
    }
}

pub struct Rerunner {
    loader: Arc<InputLoader>,
    job: Job<Restored>,
}

impl Rerunner {
    pub fn new(loader: Arc<InputLoader>) -> Self {
        Self { loader, job: Job::default() }
    }

    pub fn start_if_due(&mut self, state: &State) {
        if let Some((token, rerun)) =
            state.keeping().asked().next().filter(|_| !self.job.is_running())
        {
            let (loader, places) = (self.loader.clone(), rerun.events.clone());
            self.job
                .start(async move { Restored { token, events: restore(&loader, places).await } });
        }
    }

    pub async fn finished(&mut self) -> Result<Restored, JoinError> {
        self.job.finished().await
    }
}

/// What one step writes to ASIDE.
#[derive(Default)]
struct Unwritten {
    packer: Packer,
    objects: Vec<NewObject>,
    /// The new name of each large body, which elements share.
    names: BTreeMap<ObjectRef, ObjectRef>,
}

impl Unwritten {
    /// Gives the body a new object if it has one. Returns false if KEPT has lost it.
    async fn bring_back(
        &mut self,
        loader: &InputLoader,
        body: &mut Body,
    ) -> Result<bool, BrokerError> {
        let Some(old) = body.object() else { return Ok(true) };
        let object = match self.names.entry(old) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => {
                let Some(bytes) = kept::large(&loader.context, body).await? else {
                    return Ok(false);
                };
                let object = *unknown.insert(new_object(ObjectStore::Aside));
                self.objects.push((object.name, bytes));
                object
            }
        };
        *body = Body::Object { object, len: body.size() };
        Ok(true)
    }
}

async fn restore(
    loader: &InputLoader,
    places: Vec<KeptPlace>,
) -> Result<Vec<Option<Ended>>, BrokerError> {
    let (cap, deadline) = (loader.aside.cap(BYTES_AT_ONCE).await?, Instant::now() + READ_WITHIN);
    let (mut unwritten, mut events) = (Unwritten::default(), Vec::new());
    let (mut last, mut pack): (u64, Vec<(Ended, Bytes)>) = Default::default();
    for KeptPlace { message, seq } in places {
        if !events.is_empty() && Instant::now() > deadline {
            break;
        }
        if std::mem::replace(&mut last, message) != message {
            let read = kept::pack(&loader.context, Lookup::At(message)).await?;
            pack = read.map(|(_, pack)| pack.events).unwrap_or_default();
        }
        let found = pack.iter().find(|(ended, _)| ended.seq == seq);
        let found =
            found.and_then(|(ended, input)| Some((ended, codec::decode::<Input>(input).ok()?)));
        let Some((ended, mut input)) = found else {
            events.push(None);
            continue;
        };
        let is_new = |object| !unwritten.names.contains_key(object);
        let large: u64 = unwritten.objects.iter().map(|(_, bytes)| bytes.len() as u64).sum();
        let adding = if ended.large_objects().iter().any(is_new) { large } else { 0 };
        let is_full = unwritten.packer.bytes() + adding > BYTES_AT_ONCE.min(reserve(cap));
        if !events.is_empty() && is_full {
            break;
        }
        let (mut is_whole, mut objects) = (true, Vec::new());
        for body in
            std::iter::once(&mut input.event.body).chain(input.item.as_mut().map(|it| &mut it.json))
        {
            is_whole = is_whole && unwritten.bring_back(loader, body).await?;
            objects.extend(body.object());
        }
        events.push(is_whole.then(|| {
            let input = codec::encode(&input);
            let size = input.len();
            ended.clone().attached(unwritten.packer.push(input, cap), size, objects)
        }));
    }
    let used = |&(name, _): &NewObject| {
        events.iter().flatten().flat_map(Ended::large_objects).any(|object| object.name == name)
    };
    unwritten.objects.retain(used);
    let objects = [unwritten.packer.objects(), unwritten.objects].concat();
    // Like an offload, it takes neither the reserve nor the room of dead letters.
    loader.aside.write(Purpose::Offload, &objects).await?;
    unwritten.packer.take().into_iter().for_each(|(name, pack)| loader.cache_pack(name, pack));
    Ok(events)
}
