//! The tenures that can take tasks, and which of them a key prefers.

use std::collections::BTreeMap;

use keylane_model::{TenureId, Text, wire::RouteRoom};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{
    rules::{route::RouteId, routes::Routes},
    state::State,
    tasks::{
        suspects::Isolation,
        tenure::{Offer, Tenure},
    },
};

/// What an event needs of an executor in its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SeatNeed {
    pub route: RouteId,
    /// The home slot, if the route is pinned.
    pub slot: Option<u32>,
    pub isolation: Isolation,
}

/// A tenure that can take tasks.
struct Seat {
    tenure: TenureId,
    slot: u32,
    /// It gets no pinned task, since the slot's last holder may still be stopping.
    is_in_grace: bool,
    offer: Offer,
    running: u32,
    /// What is left for each route that has a room of its own here.
    route_rooms: BTreeMap<RouteId, u32>,
    /// The strictest isolation among its running tasks.
    isolation: Isolation,
    /// It is being emptied for an event that must run alone.
    reserved: bool,
}

impl Seat {
    fn has_room(&self) -> bool {
        self.running < self.offer.room && self.isolation != Isolation::Alone
    }

    fn could_run(&self, need: &SeatNeed, routes: &Routes) -> bool {
        need.slot.is_none_or(|slot| slot == self.slot && !self.is_in_grace)
            && self.offer.runs(&routes[need.route])
    }

    fn has_room_for(&self, need: &SeatNeed) -> bool {
        self.has_room()
            && self.route_rooms.get(&need.route) != Some(&0)
            && match need.isolation {
                Isolation::None => !self.reserved,
                Isolation::Apart => !self.reserved && self.isolation == Isolation::None,
                Isolation::Alone => self.running == 0,
            }
    }
}

/// What is left of the room of each route that has its own on this tenure.
pub fn free_route_rooms(state: &State, tenure: &Tenure) -> BTreeMap<RouteId, u32> {
    let listed = RouteRoom::listed(&tenure.offer.routes);
    let known = listed.filter_map(|(name, tasks, _)| Some((state.routes().find(name)?, tasks)));
    let mut rooms = BTreeMap::from_iter(known);
    if !rooms.is_empty() {
        for record in tenure.running.values().filter_map(|&seq| state.lanes().event(seq)) {
            rooms.entry(record.route).and_modify(|free| *free = free.saturating_sub(1));
        }
    }
    rooms
}

/// The seats of each pool, as they are during one round of dispatch.
pub struct Seats(BTreeMap<Text, Vec<Seat>>);

impl Seats {
    /// After lost writes two tenures can claim one slot, and then neither gets tasks (P5).
    pub fn of(state: &State) -> Self {
        let mut holders = BTreeMap::new();
        for (id, tenure) in state.tenures().iter() {
            let holder = holders.entry((&tenure.pool, tenure.slot));
            holder.and_modify(|holder| *holder = None).or_insert(Some((id, tenure)));
        }
        let in_grace = Vec::from_iter(state.tenures().slots_in_grace().map(|(slot, _)| slot));
        let mut seats = BTreeMap::<Text, Vec<Seat>>::new();
        let holders = holders.into_values().flatten();
        for (id, tenure) in holders.filter(|(_, it)| !it.distrusted && it.offer.room > 0) {
            seats.entry(tenure.pool.clone()).or_default().push(Seat {
                tenure: id,
                slot: tenure.slot,
                is_in_grace: in_grace.contains(&(&*tenure.pool, tenure.slot)),
                offer: tenure.offer.clone(),
                running: tenure.running.len() as u32,
                route_rooms: free_route_rooms(state, tenure),
                isolation: tenure.suspects.values().copied().max().unwrap_or_default(),
                reserved: false,
            });
        }
        Self(seats)
    }

    pub fn pools(&self) -> impl Iterator<Item = &Text> {
        self.0.keys()
    }

    pub fn has_executors(&self, pool: &str) -> bool {
        self.0.contains_key(pool)
    }

    pub fn has_room(&self, pool: &str) -> bool {
        self.in_pool(pool).any(Seat::has_room)
    }

    pub fn could_run(&self, pool: &str, need: &SeatNeed, routes: &Routes) -> bool {
        self.in_pool(pool).any(|seat| seat.could_run(need, routes))
    }

    pub fn can_start(&self, pool: &str, need: &SeatNeed, routes: &Routes) -> bool {
        self.in_pool(pool).any(|it| it.has_room_for(need) && it.could_run(need, routes))
    }

    /// Gives no more tasks to the seat that can soonest run such an event alone.
    pub fn reserve(&mut self, pool: &str, need: &SeatNeed, routes: &Routes) {
        let seats = self.0.get_mut(pool).into_iter().flatten();
        let able = seats.filter(|seat| seat.could_run(need, routes));
        if let Some(seat) = able.min_by_key(|seat| seat.running) {
            seat.reserved = true;
        }
    }

    /// Takes room on the key's best seat that has any.
    pub fn take(
        &mut self,
        pool: &str,
        key: &str,
        need: &SeatNeed,
        routes: &Routes,
    ) -> Option<TenureId> {
        let hash = xxh3_64(key.as_bytes());
        let mut best: Option<(u64, &mut Seat)> = None;
        for seat in self.0.get_mut(pool)?.iter_mut().filter(|it| it.has_room_for(need)) {
            let score = score(hash, seat.slot);
            if best.as_ref().is_none_or(|(best, _)| score > *best) && seat.could_run(need, routes) {
                best = Some((score, seat));
            }
        }
        let (_, seat) = best?;
        seat.running += 1;
        seat.route_rooms.entry(need.route).and_modify(|free| *free -= 1);
        seat.isolation = seat.isolation.max(need.isolation);
        Some(seat.tenure)
    }

    fn in_pool(&self, pool: &str) -> impl Iterator<Item = &Seat> {
        self.0.get(pool).into_iter().flatten()
    }
}

/// Rendezvous hashing: a key ranks all slots, so a new one takes only the keys that rank it first.
fn score(key_hash: u64, slot: u32) -> u64 {
    xxh3_64_with_seed(&key_hash.to_le_bytes(), slot.into())
}

pub fn home_slot(key: &str, slots: u32) -> Option<u32> {
    let hash = xxh3_64(key.as_bytes());
    (0..slots).max_by_key(|&slot| score(hash, slot))
}
