//! Makes room in BODIES and ASIDE when they run short, and finds out who holds the rest.
//!
//! Dead letters beyond their share are dropped, and the inputs in packs that are no longer full are
//! packed again, because one input keeps its whole pack.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use keylane_core::{Core, EventRoom, Findings, Holders, InputRef, Shortage, State, Survey};
use keylane_model::{Body, Input, ObjectRef, ObjectStore, Seq, codec, subjects::Asset};
use keylane_service::blocking;
use tokio::task::JoinError;

use crate::{
    job::Job,
    storage::{
        aside::{Purpose, reserve, stored_size},
        input_cache::InputCache,
        input_loader::InputLoader,
        offload::{self, Offloaded},
        packer::pack_bytes,
        usage::StreamUsage,
    },
};

/// A survey reads every event, so the pause after one grows with their number.
const REST_PER_EVENT: Duration = Duration::from_micros(5);
const LEAST_REST: Duration = Duration::from_millis(200);
const DROPPED: &str = "keylane_dead_letters_dropped_total";
const INPUTS_READ_AT_ONCE: usize = 256;
const BYTES_PER_REPACK: u64 = 8 << 20;

/// A stream's bytes and cap.
#[derive(Clone, Copy)]
struct Fill {
    bytes: u64,
    cap: u64,
}

impl Fill {
    fn of(usage: &StreamUsage, asset: Asset) -> Self {
        let capped = usage.of(asset).and_then(|info| Some((info.state.bytes, info.cap()?)));
        let (bytes, cap) = capped.unwrap_or((0, u64::MAX / 2));
        Self { bytes, cap }
    }
}

/// Which rooms are short, as last measured.
#[derive(Clone, Copy)]
struct Pressure {
    bodies: Option<Shortage>,
    /// This is set only while something waits for room in ASIDE.
    aside: Option<Shortage>,
    aside_fill: Fill,
    aside_holds_up_intake: bool,
    too_many_wait: bool,
}

impl Pressure {
    fn new(loader: &InputLoader, state: &State, usage: &StreamUsage) -> Self {
        let [bodies, aside] = [ObjectStore::Bodies, ObjectStore::Aside]
            .map(|store| Fill::of(usage, Asset::Objects(store)));
        // An ingest does not say how much room it needs, so the largest body must always fit.
        let largest = stored_size(loader.context.service.config().ingest.max_body.min(bodies.cap));
        let keep_free = largest.clamp(bodies.cap / 4, bodies.cap - bodies.cap / 4);
        let inbox = Fill::of(usage, Asset::Inbox);
        let for_offload = (inbox.bytes > inbox.cap / 2).then(|| 2 * reserve(aside.cap));
        let needed = loader.aside.needed();
        // The margin covers what repacking leaves unused, and spares the next write a survey.
        let aside_needs = needed.max(for_offload).map(|bytes| bytes + reserve(aside.cap));
        let short = |fill: Fill, keep_free| {
            (fill.bytes + keep_free > fill.cap).then_some(Shortage { cap: fill.cap, keep_free })
        };
        Self {
            bodies: short(bodies, keep_free),
            aside: aside_needs.and_then(|keep_free| short(aside, keep_free)),
            aside_fill: aside,
            aside_holds_up_intake: needed.is_some(),
            too_many_wait: state.is_full(),
        }
    }

    fn is_aside_crowded(&self, bytes: u64) -> bool {
        self.aside_holds_up_intake || bytes > self.aside_fill.cap / 8 * 7
    }

    fn wants_repacking(&self) -> bool {
        self.aside.is_some() || self.aside_fill.bytes > self.aside_fill.cap / 4 * 3
    }

    fn calls_for_survey(&self) -> bool {
        self.bodies.is_some() || self.wants_repacking() || self.too_many_wait
    }

    /// Whether the room is still short once the survey's dead letters are dropped.
    fn remains(&self, holders: &Holders) -> bool {
        let held = holders.unfinished + holders.dead;
        match holders.room {
            EventRoom::Bodies => self.bodies.is_some_and(|it| held + it.keep_free > it.cap),
            EventRoom::Aside => self.is_aside_crowded(held),
            EventRoom::Waiting => self.too_many_wait,
        }
    }
}

/// What is known of the sizes of objects. The state holds none, and they never change.
#[derive(Default)]
struct Sizes {
    /// The room that each large body or element takes.
    objects: BTreeMap<ObjectRef, u64>,
    /// The packs that repacking made. Any other pack is taken to have been full.
    packs: BTreeMap<u64, u64>,
}

pub struct Surveyed {
    evict: Vec<Seq>,
    crowded: Vec<Holders>,
    repacked: Offloaded,
    sizes: Sizes,
}

pub struct RoomKeeper {
    loader: Arc<InputLoader>,
    job: Job<Surveyed>,
    sizes: Sizes,
    /// How many dead letters had ever been dropped when the metric was last raised.
    dropped: Option<u64>,
}

impl RoomKeeper {
    pub fn new(loader: Arc<InputLoader>) -> Self {
        metrics::describe_counter!(DROPPED, "Dead letters that were dropped to make room.");
        metrics::counter!(DROPPED).increment(0);
        Self { loader, job: Job::default(), sizes: Sizes::default(), dropped: None }
    }

    /// Called after each commit, beginning with the claim.
    pub fn count_dropped(&mut self, state: &State) {
        let dropped = state.dead_letters().evicted();
        if let Some(before) = self.dropped.replace(dropped).filter(|&before| before < dropped) {
            metrics::counter!(DROPPED).increment(dropped - before);
        }
    }

    /// Called after each measurement of the streams.
    pub fn start_if_due(&mut self, core: &mut Core, usage: &StreamUsage, now: Duration) {
        if !self.job.may_start(now) {
            return;
        }
        let pressure = Pressure::new(&self.loader, core.state(), usage);
        if !pressure.calls_for_survey() {
            return core.note_crowded(Vec::new());
        }
        let (survey, sizes) = (Survey::of(core.state()), std::mem::take(&mut self.sizes));
        self.job.start(make_room(self.loader.clone(), Arc::new(survey), pressure, sizes));
    }

    pub async fn finished(&mut self) -> Result<Surveyed, JoinError> {
        self.job.finished().await
    }

    pub fn finish(
        &mut self,
        found: Surveyed,
        core: &mut Core,
        cache: &mut InputCache,
        now: Duration,
    ) {
        found.evict.into_iter().for_each(|seq| core.evict(seq));
        found.repacked.record(core, cache);
        core.note_crowded(found.crowded);
        self.sizes = found.sizes;
        let events = core.state().lanes().events().len() + core.state().dead_letters().len();
        self.job.delay_until(now + LEAST_REST + REST_PER_EVENT * events as u32);
    }
}

async fn on_thread<T: Send + 'static>(
    survey: &Arc<Survey>,
    work: impl FnOnce(&Survey) -> T + Send + 'static,
) -> T {
    let survey = survey.clone();
    match blocking::spawn(move || work(&survey)).await.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task.
        Err(Err(_)) => std::future::pending().await,
    }
}

async fn make_room(
    loader: Arc<InputLoader>,
    survey: Arc<Survey>,
    pressure: Pressure,
    mut sizes: Sizes,
) -> Surveyed {
    measure(&loader, on_thread(&survey, Survey::objects).await, &mut sizes.objects).await;
    let run =
        move |survey: &Survey| (survey.run(&sizes.objects, pressure.bodies, pressure.aside), sizes);
    let (Findings { holders, evict, packs }, mut sizes) = on_thread(&survey, run).await;
    sizes.packs.retain(|pack, _| packs.contains_key(pack));
    let mut repacked = Offloaded::default();
    let sparse = sparse_packs(&packs, &sizes.packs, pressure.aside_fill);
    let objects = sizes.objects.iter().filter(|(object, _)| object.store == ObjectStore::Aside);
    let needed: u64 = packs.values().chain(objects.map(|(_, size)| size)).sum();
    // Repacking borrows the reserve, which a replay may be waiting for, so it must be worth it.
    let is_wasteful = pressure.aside_fill.bytes > needed + reserve(pressure.aside_fill.cap) / 2;
    if pressure.wants_repacking() && is_wasteful && !sparse.is_empty() {
        let mut refs = on_thread(&survey, move |survey| survey.inputs_in(&sparse)).await;
        refs.retain(|input_ref| evict.binary_search(&input_ref.seq).is_err());
        match offload::write(&loader, refs, Purpose::Repack).await {
            Ok(offloaded) => repacked = offloaded,
            Err(error) => tracing::debug!(%error, "cannot repack ASIDE"),
        }
    }
    sizes.packs.extend(std::mem::take(&mut repacked.sizes));
    let crowded = holders.into_iter().filter(|holders| pressure.remains(holders)).collect();
    Surveyed { evict, crowded, repacked, sizes }
}

/// Brings `sizes` up to date with the objects that are in use, by reading an input of each new one.
async fn measure(
    loader: &InputLoader,
    objects: BTreeMap<ObjectRef, InputRef>,
    sizes: &mut BTreeMap<ObjectRef, u64>,
) {
    sizes.retain(|object, _| objects.contains_key(object));
    let new = objects.into_iter().filter(|(object, _)| !sizes.contains_key(object));
    let mut refs = Vec::from_iter(new.map(|(_, input_ref)| input_ref));
    // Neighbours share a pack, which is then read once.
    refs.sort_by_key(|input_ref| input_ref.seq);
    for refs in refs.chunks_mut(INPUTS_READ_AT_ONCE) {
        loader.fill(refs.iter_mut().collect()).await;
        let inputs =
            refs.iter_mut().filter_map(|it| codec::decode::<Input>(&it.input.take()?).ok());
        for body in inputs.flat_map(|it| [Some(it.event.body), it.item.map(|item| item.json)]) {
            if let Some(Body::Object { object, len }) = body {
                sizes.insert(object, stored_size(len));
            }
        }
    }
}

/// The packs to write anew: the emptiest, as far as their inputs fit the free room. `needed` has the
/// bytes that are still needed in each pack.
fn sparse_packs(
    needed: &BTreeMap<u64, u64>,
    sizes: &BTreeMap<u64, u64>,
    fill: Fill,
) -> BTreeSet<u64> {
    let full = pack_bytes(fill.cap);
    let is_sparse = |&(pack, needed): &(&u64, &u64)| {
        sizes.get(pack).copied().unwrap_or(full).saturating_sub(*needed) > full / 8
    };
    let mut sparse = Vec::from_iter(needed.iter().filter(is_sparse));
    sparse.sort_by_key(|&(_, needed)| needed);
    let free = fill.cap.saturating_sub(fill.bytes);
    let mut room = (free - free / 8).min(BYTES_PER_REPACK);
    let fitting = sparse.into_iter().map_while(|(pack, needed)| {
        room = room.checked_sub(*needed)?;
        Some(*pack)
    });
    fitting.collect()
}
