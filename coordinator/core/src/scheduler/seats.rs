//! The tenures that can take tasks, and which of them a key prefers.

use std::collections::BTreeMap;

use keylane_model::{TenureId, Text};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{
    rules::route::Route,
    tasks::{tenure::Offer, tenures::Tenures},
};

/// A tenure that can take tasks.
pub struct Seat {
    pub tenure: TenureId,
    pub slot: u32,
    pub free: u32,
    pub offer: Offer,
}

/// By pool. After lost writes two tenures can claim one slot, and then neither gets tasks (P5).
pub fn seats(tenures: &Tenures) -> BTreeMap<Text, Vec<Seat>> {
    let mut holders = BTreeMap::new();
    for (id, tenure) in tenures.iter() {
        let holder = holders.entry((&tenure.pool, tenure.slot));
        holder.and_modify(|holder| *holder = None).or_insert(Some((id, tenure)));
    }
    let mut seats = BTreeMap::<Text, Vec<Seat>>::new();
    for (id, tenure) in holders.into_values().flatten().filter(|(_, it)| !it.distrusted) {
        let (slot, free, offer) = (tenure.slot, tenure.free(), tenure.offer.clone());
        seats.entry(tenure.pool.clone()).or_default().push(Seat { tenure: id, slot, free, offer });
    }
    seats
}

/// Rendezvous hashing: a key ranks all slots, so a new one takes only the keys that rank it first.
fn score(key_hash: u64, slot: u32) -> u64 {
    xxh3_64_with_seed(&key_hash.to_le_bytes(), slot.into())
}

pub fn home_slot(key: &str, slots: u32) -> Option<u32> {
    let hash = xxh3_64(key.as_bytes());
    (0..slots).max_by_key(|&slot| score(hash, slot))
}

/// The key's best slot that has room. With `pinned`, no other slot will do.
pub fn choose<'a>(
    seats: &'a mut [Seat],
    key: &str,
    route: &Route,
    pinned: Option<u32>,
) -> Option<&'a mut Seat> {
    let hash = xxh3_64(key.as_bytes());
    let mut best: Option<(u64, &mut Seat)> = None;
    for seat in seats.iter_mut().filter(|it| it.free > 0 && pinned.is_none_or(|own| own == it.slot))
    {
        let score = score(hash, seat.slot);
        if best.as_ref().is_none_or(|(best, _)| score > *best) && seat.offer.runs(route) {
            best = Some((score, seat));
        }
    }
    best.map(|(_, seat)| seat)
}
