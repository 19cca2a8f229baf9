//! Tenures as their leases tell of them, and which slot a key prefers.

use std::{collections::BTreeMap, time::Duration};

use keylane_model::{
    TenureId, Text,
    limits::ROOM,
    wire::{Holding, Lease, LeaseState},
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    Core,
    fact::{Fact, IncidentKind, Return},
    state::{Offer, State},
};

/// Rendezvous hashing: a key ranks all slots, so a new one takes only the keys that rank it first.
fn score(key_hash: u64, slot: u32) -> u64 {
    xxh3_64_with_seed(&key_hash.to_le_bytes(), slot.into())
}

pub fn home_slot(key: &str, slots: u32) -> Option<u32> {
    let hash = xxh3_64(key.as_bytes());
    (0..slots).max_by_key(|&slot| score(hash, slot))
}

/// A tenure that can take tasks.
pub struct Seat {
    pub tenure: TenureId,
    pub slot: u32,
    pub free: u32,
    pub offer: Offer,
}

/// The key's best slot that has room, or only `pinned`.
pub fn choose<'a>(
    seats: &'a mut [Seat],
    key: &str,
    route: &Text,
    pinned: Option<u32>,
) -> Option<&'a mut Seat> {
    let hash = xxh3_64(key.as_bytes());
    let mut best: Option<(u64, &mut Seat)> = None;
    for seat in
        seats.iter_mut().filter(|seat| seat.free > 0 && pinned.is_none_or(|it| it == seat.slot))
    {
        let score = score(hash, seat.slot);
        if best.as_ref().is_none_or(|(best, _)| score > *best) && seat.offer.runs(route) {
            best = Some((score, seat));
        }
    }
    best.map(|(_, seat)| seat)
}

impl State {
    /// By pool. After lost writes two tenures can claim one slot; then neither has it (P5).
    pub fn seats(&self) -> BTreeMap<Text, Vec<Seat>> {
        let mut holders = BTreeMap::new();
        for (id, tenure) in &self.tenures {
            let holder = holders.entry((&tenure.pool, tenure.slot));
            holder.and_modify(|holder| *holder = None).or_insert(Some((*id, tenure)));
        }
        let mut seats = BTreeMap::<Text, Vec<Seat>>::new();
        for (id, tenure) in holders.into_values().flatten().filter(|(_, it)| !it.distrusted) {
            let seat = Seat {
                tenure: id,
                slot: tenure.slot,
                free: tenure.free(),
                offer: tenure.offer.clone(),
            };
            seats.entry(tenure.pool.clone()).or_default().push(seat);
        }
        seats
    }
}

impl Core {
    pub fn handle_lease(&mut self, lease: &Lease) {
        match &lease.state {
            LeaseState::Held(holding) => self.handle_holding(lease, holding),
            LeaseState::Released { started_below } => self.end_tenure(lease.tenure, *started_below),
            LeaseState::Revoked => {
                if let Some(tenure) = self.state.tenures.get(&lease.tenure) {
                    let detail = format!(
                        "{:?} lost slot {} of pool {}, with {} tasks running",
                        tenure.name,
                        tenure.slot,
                        tenure.pool,
                        tenure.running.len()
                    );
                    self.notice(IncidentKind::LeaseLost, detail);
                }
                self.end_tenure(lease.tenure, u64::MAX);
            }
        }
    }

    fn handle_holding(&mut self, lease: &Lease, holding: &Holding) {
        let mut routes = holding.routes.clone();
        routes.sort();
        let offer = Offer {
            duration: holding.duration,
            room: holding.room.min(ROOM),
            routes: routes.into(),
        };
        let Lease { tenure: id, pool, slot, name, .. } = lease.clone();
        match self.state.tenures.get(&id) {
            None => self.record(Fact::Joined { tenure: id, pool, slot, name, offer }),
            Some(tenure) if tenure.offer != offer => {
                self.record(Fact::Offered { tenure: id, offer })
            }
            Some(_) => {}
        }
        if holding.received_below > 0 {
            self.check_number(id, holding.received_below - 1);
        }

        // CONTROL is one order, so these results should have come before this entry.
        let running = &self.state.tenures[&id].running;
        let unreported: Vec<_> =
            running.range(..holding.reported_below).map(|(_, seq)| *seq).collect();
        if !unreported.is_empty() {
            let detail = format!("CONTROL lacks {} results of {:?}", unreported.len(), lease.name);
            self.notice(IncidentKind::WritesLost, detail);
        }
        for seq in unreported {
            self.lose(seq, Return::Lost, "the broker lost its result", "");
        }
        self.resend(id, holding.received_below, holding.duration / 4);
    }

    /// An executor that has a task which the journal never gave it shows that writes were lost.
    pub(super) fn check_number(&mut self, id: TenureId, number: u64) {
        if let Some(tenure) = self.state.tenures.get(&id)
            && number >= tenure.next
            && !tenure.distrusted
        {
            let detail = format!("{:?} has tasks that JOURNAL does not know", tenure.name);
            self.distrust(detail, Duration::ZERO);
        }
    }

    /// Reports lost writes and has every tenure ended. `lease` covers those that are not known.
    pub fn distrust(&mut self, detail: String, lease: Duration) {
        let known = self.state.tenures.values().map(|tenure| tenure.offer.duration).max();
        self.notice(IncidentKind::WritesLost, detail);
        self.record(Fact::Distrusted { quiet: lease.max(known.unwrap_or_default()) });
    }

    /// Orders again the tenure's tasks from a number on that are at least this old, and every
    /// cancellation that it has not answered.
    pub(super) fn resend(&mut self, id: TenureId, from: u64, age: Duration) {
        for (&number, seq) in &self.state.tenures[&id].running {
            let Some(record) = self.state.events.get(seq) else { continue };
            let Some(progress) = &record.progress else { continue };
            let missing = number >= from
                && self.now.0.abs_diff(progress.last.started.0) >= age.as_micros() as u64;
            if (missing || progress.cancelling)
                && let Some((run, cancel)) = self.state.orders(*seq, record)
            {
                self.changes.effects.extend(missing.then_some(run).into_iter().chain(cancel));
            }
        }
    }

    fn end_tenure(&mut self, id: TenureId, started_below: u64) {
        let Some(tenure) = self.state.tenures.get(&id) else { return };
        let error = format!("the executor {:?} was lost", tenure.name);
        for (number, seq) in tenure.running.clone() {
            match number < started_below {
                true => self.lose(seq, Return::Lost, &error, ""),
                false => self.hand_back(seq),
            }
        }
        self.record(Fact::Left(id));
    }
}
