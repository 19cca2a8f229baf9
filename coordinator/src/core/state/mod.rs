//! All that the journal's facts add up to. A snapshot is this, encoded.

mod cow_map;
mod lane;
mod layered_map;
mod memory;
mod record;
mod route;
mod tenure;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

pub use cow_map::CowMap;
use keylane_model::{
    DEFAULT_POOL, Fence, NO_ROUTE, ObjectRef, Rules, Seq, TenureId, Text, Time,
    view::{Fight, Incident},
    wire::Capacity,
};
pub use lane::Lane;
pub use memory::{Chain, KeyMemory, LastWrite, Memory, Seen, Trace};
pub use record::{Burst, Details, Ending, Finished, Phase, Place, Progress, Record, Wait};
pub use route::{Route, RouteId};
use serde::{Deserialize, Serialize};
pub use tenure::{Offer, Tenure};

use super::groups::Group;

/// How far a stream has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// When the stream was created, which shows one that was made anew.
    pub created: Time,
    /// The last message read, and its time, which shows a sequence that was used again.
    pub seq: u64,
    pub time: Time,
    /// The item to go on from, if that message was not read to its end.
    pub item: Option<u16>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeadLetter {
    /// Without its progress, which the outcome tells.
    pub record: Record,
    pub finished: Arc<Finished>,
    pub weight: u64,
}

/// Cloning is cheap: whatever can grow large is a `CowMap`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    pub now: Time,
    pub coordinator: Text,
    pub resigned: bool,
    pub claims: u64,
    pub last_seq: Seq,
    pub fence: Fence,
    pub inbox: Position,
    pub control: Position,

    pub rules: Arc<Rules>,
    /// `None` until the first rules come.
    pub capacity: Option<Capacity>,
    pub routes: Vec<Route>,
    pub route_ids: BTreeMap<Text, RouteId>,
    pub groups: BTreeMap<Text, Group>,

    /// Unfinished events. Lanes and tenures only refer to these.
    pub events: CowMap<Seq, Record>,
    pub lanes: CowMap<Text, Lane>,
    pub paused_keys: CowMap<Text, ()>,
    pub held: CowMap<Seq, ()>,
    pub blocked: u64,
    pub waiting_bytes: u64,
    pub dead: CowMap<Seq, DeadLetter>,
    pub dead_bytes: u64,
    pub dead_evicted: u64,
    /// Dead letters that wait for the shell to render them again.
    pub recalled: CowMap<Seq, ()>,

    /// Events and dead letters that are not aside, by INBOX sequence; 0 is the journal.
    pub unmoved: CowMap<(u64, Seq), ()>,
    /// How many events and dead letters refer to each object.
    pub objects: CowMap<ObjectRef, u32>,

    pub ids: Memory<Seen>,
    pub keys: Memory<KeyMemory>,
    pub chains: Memory<Chain>,

    pub tenures: BTreeMap<TenureId, Tenure>,
    /// Configured once, or ever held.
    pub known_pools: BTreeSet<Text>,
    /// After lost writes nothing is dispatched until this long after the last old tenure ends.
    pub recovering: Option<Duration>,

    /// Outcomes not known to be in HISTORY, behind the `published` that are.
    pub unpublished: VecDeque<Arc<Finished>>,
    pub published: u64,
    pub history_seq: u64,

    pub stale_results: u64,
    pub incidents: VecDeque<Incident>,
    pub fights: VecDeque<Fight>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            now: Time::default(),
            coordinator: Text::default(),
            resigned: true,
            claims: 0,
            last_seq: Seq(0),
            fence: Fence(0),
            inbox: Position::default(),
            control: Position::default(),
            rules: Arc::default(),
            capacity: None,
            routes: vec![Route::new(NO_ROUTE.into())],
            route_ids: BTreeMap::new(),
            groups: BTreeMap::new(),
            events: CowMap::default(),
            lanes: CowMap::default(),
            paused_keys: CowMap::default(),
            held: CowMap::default(),
            blocked: 0,
            waiting_bytes: 0,
            dead: CowMap::default(),
            dead_bytes: 0,
            dead_evicted: 0,
            recalled: CowMap::default(),
            unmoved: CowMap::default(),
            objects: CowMap::default(),
            ids: Memory::default(),
            keys: Memory::default(),
            chains: Memory::default(),
            tenures: BTreeMap::new(),
            known_pools: BTreeSet::from([DEFAULT_POOL.into()]),
            recovering: None,
            unpublished: VecDeque::new(),
            published: 0,
            history_seq: 0,
            stale_results: 0,
            incidents: VecDeque::new(),
            fights: VecDeque::new(),
        }
    }
}

impl State {
    pub fn route(&self, id: RouteId) -> &Route {
        &self.routes[id.0 as usize]
    }

    pub fn route_mut(&mut self, id: RouteId) -> &mut Route {
        &mut self.routes[id.0 as usize]
    }

    pub fn route_id(&self, name: &str) -> RouteId {
        self.route_ids.get(name).copied().unwrap_or(RouteId::NONE)
    }

    pub fn dedupe_window(&self, route: RouteId) -> Duration {
        self.route(route).rule.dedupe_window.unwrap_or(self.rules.dedupe_window)
    }

    pub fn capacity(&self) -> Capacity {
        let unset = u64::MAX;
        self.capacity.unwrap_or(Capacity {
            ids: unset,
            keys: unset,
            waiting_bytes: unset,
            dead_letters: unset,
            dead_bytes: unset,
        })
    }

    pub fn is_full(&self) -> bool {
        self.waiting_bytes >= self.capacity().waiting_bytes
    }

    /// An unfinished event or a dead letter: whatever keeps an input.
    pub fn keeper(&self, seq: Seq) -> Option<&Record> {
        self.events.get(&seq).or_else(|| Some(&self.dead.get(&seq)?.record))
    }

    pub fn pool_of<'a>(&'a self, record: &'a Record) -> &'a Text {
        record.details().pool.as_ref().unwrap_or(&self.route(record.route).pool)
    }

    /// The first INBOX message that is still needed. The last one read stays, to be recognised.
    pub fn inbox_floor(&self) -> u64 {
        let kept = self.unmoved.from((1, Seq(0))).next();
        kept.map_or(self.inbox.seq, |((seq, _), ())| self.inbox.seq.min(*seq))
    }

    /// Decoding gives each event its own copy of its key; this shares its lane's again.
    pub fn share_keys(&mut self) {
        let lanes = &self.lanes;
        self.events.for_each_mut(|record| {
            if let Some((key, _)) = lanes.entry(&record.key) {
                record.key = key.clone();
            }
        });
    }
}
