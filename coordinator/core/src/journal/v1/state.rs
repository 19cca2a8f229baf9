//! A snapshot in format 1. Its counters and indexes are read and dropped, since they are rebuilt.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use keylane_model::{Fence, ObjectRef, Outcome, Seq, TenureId, Text, Time, codec::json::Json, v1};
use serde::Deserialize;

use super::records::{KeyMemory, Offer, Record};
use crate::{
    collections::{AgingMap, CowMap},
    dedupe::{ids::Dedupe, seen::Seen},
    groups::{
        all::Groups,
        group::{self, MemberPhase},
        hosts::Hosts,
    },
    incidents::{Incidents, StoredFight, StoredIncident},
    lanes::{all::Lanes, details::Wait, lane},
    leadership::{Leadership, Position},
    outcomes::{
        dead_letters::{self, DeadLetters},
        finished,
        unpublished::{Published, Unpublished},
    },
    rules::{
        memory::{Lineage, Memory},
        rate::RateLimiter,
        route::{self, RouteId},
        routes::Routes,
    },
    state::Parts,
    tasks::{tenure, tenures::Tenures},
};

#[derive(Deserialize)]
pub struct State {
    now: Time,
    coordinator: Text,
    resigned: bool,
    claims: u64,
    last_seq: Seq,
    fence: Fence,
    inbox: Position,
    control: Position,
    rules: v1::Rules,
    capacity: Option<v1::Capacity>,
    routes: Vec<Route>,
    _route_ids: BTreeMap<Text, RouteId>,
    groups: BTreeMap<Text, Group>,
    events: CowMap<Seq, Record>,
    lanes: CowMap<Text, Lane>,
    paused_keys: CowMap<Text, ()>,
    _held: Vec<Seq>,
    _blocked: u64,
    _waiting_bytes: u64,
    dead: CowMap<Seq, DeadLetter>,
    _dead_bytes: u64,
    dead_evicted: u64,
    recalled: CowMap<Seq, ()>,
    _unmoved: Vec<(u64, Seq)>,
    _objects: Vec<(ObjectRef, u32)>,
    ids: AgingMap<Seen>,
    keys: AgingMap<KeyMemory>,
    lineages: AgingMap<Lineage>,
    tenures: BTreeMap<TenureId, Tenure>,
    known_pools: BTreeSet<Text>,
    recovering: Option<Duration>,
    unpublished: Vec<Finished>,
    published: u64,
    history_seq: u64,
    stale_results: u64,
    incidents: VecDeque<StoredIncident>,
    fights: VecDeque<StoredFight>,
}

impl From<State> for Parts {
    fn from(old: State) -> Self {
        let positions = [old.inbox, old.control];
        let routes = old.routes.into_iter().map(Into::into).collect();
        let (events, lanes) = (old.events.convert(Into::into), old.lanes.convert(Into::into));
        let published = Published { count: old.published, history_seq: old.history_seq };
        let unpublished = old.unpublished.into_iter().map(Into::into).collect();
        Self {
            now: old.now,
            leadership: Leadership::restore(old.coordinator, !old.resigned, old.claims, positions),
            routes: Routes::restore(
                v1::upgrade(&old.rules),
                v1::upgrade(&old.capacity),
                routes,
                old.known_pools,
            ),
            memory: Memory::restore(old.keys.convert(), old.lineages),
            dedupe: Dedupe::restore(old.ids),
            lanes: Lanes::restore(old.last_seq, events, lanes, old.paused_keys),
            tenures: Tenures::restore(convert(old.tenures), old.fence, old.recovering),
            unpublished: Unpublished::restore(published, unpublished),
            dead_letters: DeadLetters::restore(
                old.dead.convert(Into::into),
                old.recalled,
                old.dead_evicted,
            ),
            groups: Groups::restore(convert(old.groups)),
            incidents: Incidents::restore(old.incidents, old.fights, old.stale_results),
            ..Self::default()
        }
    }
}

fn convert<K: Ord, Old, New: From<Old>>(map: BTreeMap<K, Old>) -> BTreeMap<K, New> {
    map.into_iter().map(|(key, value)| (key, value.into())).collect()
}

#[derive(Deserialize)]
struct Route {
    name: Text,
    rule: v1::RouteRule,
    pool: Text,
    removed: bool,
    paused: bool,
    opened: bool,
    limiter: RateLimiter,
    _tasks: u32,
    _running: u64,
    _unfinished: u64,
    done: u64,
    dead: u64,
    skipped: u64,
}

impl From<Route> for route::Route {
    fn from(old: Route) -> Self {
        Self {
            rule: Json(v1::upgrade(&old.rule)),
            pool: old.pool,
            removed: old.removed,
            paused: old.paused,
            opened: old.opened,
            limiter: old.limiter,
            done: old.done,
            dead: old.dead,
            skipped: old.skipped,
            ..Self::new(old.name)
        }
    }
}

#[derive(Deserialize)]
struct Group {
    count: u32,
    version: Text,
    settled_version: Option<Text>,
    halted: Option<String>,
    members: BTreeMap<u32, MemberState>,
    _indexes: [BTreeSet<u32>; 6],
    hosts: Hosts,
}

impl From<Group> for group::Group {
    fn from(old: Group) -> Self {
        let (desired, members) = ((old.count, old.version), convert(old.members));
        Self::restore(desired, old.settled_version, old.halted, members, old.hosts)
    }
}

#[derive(Deserialize)]
struct MemberState {
    version: Text,
    host: Option<Text>,
    phase: MemberPhase,
    condemned: bool,
}

impl From<MemberState> for group::MemberState {
    fn from(MemberState { version, host, phase, condemned }: MemberState) -> Self {
        Self { version, host, phase, condemned }
    }
}

#[derive(Clone, Deserialize)]
struct Lane {
    events: VecDeque<Seq>,
    started: u32,
    shared: bool,
    _stuck: u32,
    newest: Vec<(RouteId, Seq)>,
}

impl From<Lane> for lane::Lane {
    fn from(old: Lane) -> Self {
        Self::restore(old.events, old.started, old.shared, old.newest)
    }
}

#[derive(Clone, Deserialize)]
struct DeadLetter {
    record: Record,
    finished: Finished,
    weight: u64,
}

impl From<DeadLetter> for dead_letters::DeadLetter {
    fn from(DeadLetter { record, finished, weight }: DeadLetter) -> Self {
        Self { record: record.into(), finished: finished.into(), weight }
    }
}

#[derive(Clone, Deserialize)]
struct Finished {
    outcome: Json<Outcome>,
    waits: Vec<Wait>,
    original_after: Option<u64>,
}

impl From<Finished> for Arc<finished::Finished> {
    fn from(Finished { outcome, waits, original_after }: Finished) -> Self {
        Self::new(finished::Finished { outcome, waits, original_after, lists: Vec::new() })
    }
}

#[derive(Deserialize)]
struct Tenure {
    pool: Text,
    slot: u32,
    name: Text,
    since: Time,
    offer: Offer,
    next: u64,
    running: BTreeMap<u64, Seq>,
    distrusted: bool,
}

impl From<Tenure> for tenure::Tenure {
    fn from(Tenure { pool, slot, name, since, offer, next, running, distrusted }: Tenure) -> Self {
        Self {
            pool,
            slot,
            name,
            since,
            offer: offer.into(),
            next,
            running,
            distrusted,
            revoked: None,
            suspects: BTreeMap::new(),
        }
    }
}
