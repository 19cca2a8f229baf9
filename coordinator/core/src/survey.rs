//! Adds up the room that inputs take in the broker, and chooses the dead letters that must go.
//!
//! An input that several events share counts once, and for an unfinished event rather than for a
//! dead letter. A survey reads every event, so it works on a copy and only while room is short.

use std::collections::{BTreeMap, BTreeSet};

use keylane_model::{ObjectRef, ObjectStore, Seq, Text, limits::INLINE_BODY};

use crate::{
    collections::CowMap,
    lanes::{
        lane::Lane,
        location::{InputLocation, Pack},
        record::{InputRef, Record},
    },
    outcomes::dead_letters::DeadLetters,
    rules::route::RouteId,
    state::State,
};

/// How many keys and how many routes are named as the holders of a room.
const NAMED: usize = 3;

/// Something that events take up for as long as they are kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventRoom {
    Bodies,
    /// This includes the inputs that are still in INBOX, since they are on their way there.
    Aside,
    /// The cap on waiting events.
    Waiting,
}

/// An amount for each [`EventRoom`], in the order of its variants.
type Amounts = [u64; 3];

/// A store's cap, and how much of it dead letters should leave free.
#[derive(Clone, Copy, Debug)]
pub struct Shortage {
    pub cap: u64,
    pub keep_free: u64,
}

impl Shortage {
    /// Dead letters keep a quarter of the store, and beyond that whatever nothing else needs.
    fn dead_limit(self, unfinished: u64) -> u64 {
        let usable = self.cap.saturating_sub(self.keep_free);
        (self.cap / 4).min(usable).max(usable.saturating_sub(unfinished))
    }
}

/// What holds one room, in bytes.
#[derive(Clone, Debug)]
pub struct Holders {
    pub room: EventRoom,
    /// Unfinished events, and dead letters whose replay has begun.
    pub unfinished: u64,
    /// The dead letters that stay.
    pub dead: u64,
    /// Those that hold most, largest first.
    pub(crate) keys: Vec<(Text, u64)>,
    pub(crate) routes: Vec<(RouteId, u64)>,
}

#[derive(Debug)]
pub struct Findings {
    pub holders: [Holders; 3],
    /// The dead letters to drop, oldest first.
    pub evict: Vec<Seq>,
    /// The bytes that are still needed in each pack of ASIDE.
    pub packs: BTreeMap<u64, u64>,
}

pub struct Survey {
    events: CowMap<Seq, Record>,
    lanes: CowMap<Text, Lane>,
    dead: DeadLetters,
}

impl Survey {
    pub fn of(state: &State) -> Self {
        let (events, lanes) = (state.lanes().events().clone(), state.lanes().by_key().clone());
        Self { events, lanes, dead: state.dead_letters().clone() }
    }

    fn records(&self) -> impl Iterator<Item = (Seq, &Record)> {
        self.events.iter().map(|(seq, record)| (*seq, record)).chain(self.dead.records())
    }

    /// Each body or element that is an object, with an input that refers to it and has its size.
    pub fn objects(&self) -> BTreeMap<ObjectRef, InputRef> {
        let mut objects = BTreeMap::new();
        for (seq, record) in self.records() {
            for &object in &record.details().objects {
                objects.entry(object).or_insert_with(|| InputRef::of(seq, record));
            }
        }
        objects
    }

    /// The inputs that are in these packs of ASIDE.
    pub fn inputs_in(&self, packs: &BTreeSet<u64>) -> Vec<InputRef> {
        let is_in = |record: &Record| matches!(record.location, InputLocation::Aside { object, .. } if packs.contains(&object));
        self.records().filter(|(_, it)| is_in(it)).map(|(seq, it)| InputRef::of(seq, it)).collect()
    }

    /// `sizes` has the room that each of the [objects](Self::objects) takes. No dead letter is
    /// dropped for a store that has no shortage.
    pub fn run(
        &self,
        sizes: &BTreeMap<ObjectRef, u64>,
        bodies: Option<Shortage>,
        aside: Option<Shortage>,
    ) -> Findings {
        let mut counted = Counted { sizes, objects: BTreeSet::new(), packs: BTreeMap::new() };
        let mut holders = self.count_unfinished(&mut counted);
        let limits = [bodies, aside, None];
        let mut evict = Vec::new();
        // The newest are counted first, so that it is the oldest that do not fit.
        for (seq, letter) in self.dead.letters().iter().rev() {
            let own = counted.uncounted(&letter.record);
            let fits = |(at, holders): (usize, &Holders)| {
                let limit = limits[at].map_or(u64::MAX, |it| it.dead_limit(holders.unfinished));
                holders.dead + own[at] <= limit
            };
            if holders.iter().enumerate().all(fits) {
                counted.count(&letter.record);
                holders.iter_mut().zip(own).for_each(|(holders, own)| holders.dead += own);
            } else {
                evict.push(*seq);
            }
        }
        evict.reverse();
        let packs = counted.packs.into_iter().filter_map(|(pack, items)| match pack {
            Pack::Aside(object) => Some((object, items.bytes)),
            Pack::Inbox { .. } => None,
        });
        Findings { holders, evict, packs: packs.collect() }
    }

    fn count_unfinished(&self, counted: &mut Counted) -> [Holders; 3] {
        let mut holders = [EventRoom::Bodies, EventRoom::Aside, EventRoom::Waiting].map(|room| {
            Holders { room, unfinished: 0, dead: 0, keys: Vec::new(), routes: Vec::new() }
        });
        let (mut routes, mut total) = (BTreeMap::<RouteId, Amounts>::new(), Amounts::default());
        for (key, lane) in self.lanes.iter() {
            let mut of_key = Amounts::default();
            for record in lane.events().iter().filter_map(|seq| self.events.get(seq)) {
                let mut own = counted.count(record);
                own[EventRoom::Waiting as usize] = record.weight();
                add(&mut of_key, own);
                add(routes.entry(record.route).or_default(), own);
            }
            add(&mut total, of_key);
            holders.iter_mut().zip(of_key).for_each(|(it, bytes)| rank(&mut it.keys, key, bytes));
        }
        self.dead.replaying().for_each(|(_, record)| add(&mut total, counted.count(record)));
        for (at, holders) in holders.iter_mut().enumerate() {
            holders.unfinished = total[at];
            routes.iter().for_each(|(route, bytes)| rank(&mut holders.routes, route, bytes[at]));
        }
        holders
    }
}

fn add(sum: &mut Amounts, more: Amounts) {
    sum.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

/// Keeps the holder if it is among the largest.
fn rank<T: Clone>(largest: &mut Vec<(T, u64)>, holder: &T, bytes: u64) {
    let at = largest.partition_point(|(_, own)| *own >= bytes);
    if bytes > 0 && at < NAMED {
        largest.insert(at, (holder.clone(), bytes));
        largest.truncate(NAMED);
    }
}

#[derive(Default)]
struct CountedItems {
    is_counted: Vec<bool>,
    bytes: u64,
}

/// The objects and inputs that are already counted.
struct Counted<'a> {
    sizes: &'a BTreeMap<ObjectRef, u64>,
    objects: BTreeSet<ObjectRef>,
    packs: BTreeMap<Pack, CountedItems>,
}

impl Counted<'_> {
    /// The room that only this record holds, of those that are counted.
    fn uncounted(&self, record: &Record) -> Amounts {
        let mut own = Amounts::default();
        for object in record.details().objects.iter().filter(|it| !self.objects.contains(it)) {
            let room = if object.store == ObjectStore::Bodies {
                EventRoom::Bodies
            } else {
                EventRoom::Aside
            };
            // The size is unknown only if the input that has it could not be read.
            own[room as usize] += self.sizes.get(object).copied().unwrap_or(INLINE_BODY as u64);
        }
        if let Some((pack, item)) = record.location.in_pack()
            && self.packs.get(&pack).and_then(|it| it.is_counted.get(item)) != Some(&true)
        {
            own[EventRoom::Aside as usize] += u64::from(record.size);
        }
        own
    }

    /// Returns the room that was not counted before.
    fn count(&mut self, record: &Record) -> Amounts {
        let own = self.uncounted(record);
        self.objects.extend(&record.details().objects);
        if let Some((pack, item)) = record.location.in_pack() {
            let items = self.packs.entry(pack).or_default();
            items.is_counted.resize(items.is_counted.len().max(item + 1), false);
            if !std::mem::replace(&mut items.is_counted[item], true) {
                items.bytes += u64::from(record.size);
            }
        }
        own
    }
}
