//! The part of the state that knows who holds each slot and what runs there.

use std::{collections::BTreeMap, time::Duration};

use keylane_model::{Fence, Seq, TenureId, Text, Time, stored_record};
use serde::{Deserialize, Serialize};

use super::{
    suspects::Isolation,
    tenure::{Offer, Revoked, Tenure},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TenureFact {
    Joined {
        tenure: TenureId,
        pool: Text,
        slot: u32,
        name: Text,
        offer: Offer,
    },
    Offered {
        tenure: TenureId,
        offer: Offer,
    },
    /// Its tasks were returned by earlier facts.
    Left(TenureId),
    /// Every later fence is above this one.
    FencesFrom(Fence),
    /// The broker lost writes, so no tenure's tasks are known for sure.
    Distrusted {
        quiet: Duration,
    },
    Recovered,
    /// Its grace begins. It leaves once that is over.
    Revoked {
        tenure: TenureId,
        revoked: Revoked,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Tenures {
    all: BTreeMap<TenureId, Tenure>,
    /// The last one given out.
    fence: Fence,
    recovering: Option<Duration>,
}

stored_record!(Tenures { all, fence } optional { 1: recovering });

impl Tenures {
    pub(crate) fn restore(
        all: BTreeMap<TenureId, Tenure>,
        fence: Fence,
        recovering: Option<Duration>,
    ) -> Self {
        Self { all, fence, recovering }
    }

    pub fn get(&self, id: TenureId) -> Option<&Tenure> {
        self.all.get(&id)
    }

    /// Those that hold their lease.
    pub fn iter(&self) -> impl Iterator<Item = (TenureId, &Tenure)> {
        self.all.iter().filter(|(_, it)| it.revoked.is_none()).map(|(id, tenure)| (*id, tenure))
    }

    pub fn values(&self) -> impl Iterator<Item = &Tenure> {
        self.iter().map(|(_, tenure)| tenure)
    }

    pub fn in_grace(&self) -> impl Iterator<Item = TenureId> {
        self.all.iter().filter(|(_, it)| it.revoked.is_some()).map(|(id, _)| *id)
    }

    /// Each pool and slot that gets no pinned task for an earlier holder's grace, and about until when.
    pub fn slots_in_grace(&self) -> impl Iterator<Item = ((&str, u32), Time)> {
        self.all.values().filter_map(|tenure| {
            let revoked = tenure.revoked.filter(|it| !it.slot_grace.is_zero())?;
            Some(((&*tenure.pool, tenure.slot), revoked.at + revoked.slot_grace))
        })
    }

    pub fn fence(&self) -> Fence {
        self.fence
    }

    /// After lost writes, nothing is dispatched until this long after the last old tenure ends.
    pub fn recovering(&self) -> Option<Duration> {
        self.recovering
    }

    pub(crate) fn apply(&mut self, fact: &TenureFact, now: Time) {
        match fact.clone() {
            TenureFact::Joined { tenure, pool, slot, name, offer } => {
                let (next, distrusted, running, suspects) = Default::default();
                let joined = Tenure {
                    pool,
                    slot,
                    name,
                    since: now,
                    offer,
                    next,
                    distrusted,
                    revoked: None,
                    running,
                    suspects,
                };
                self.all.insert(tenure, joined);
            }
            TenureFact::Offered { tenure, offer } => {
                self.all.entry(tenure).and_modify(|tenure| tenure.offer = offer);
            }
            TenureFact::Left(tenure) => drop(self.all.remove(&tenure)),
            TenureFact::FencesFrom(fence) => self.fence = fence,
            TenureFact::Distrusted { quiet } => {
                self.recovering = self.recovering.max(Some(quiet));
                self.all.values_mut().for_each(|tenure| tenure.distrusted = true);
            }
            TenureFact::Revoked { tenure, revoked } => {
                self.all.entry(tenure).and_modify(|tenure| tenure.revoked = Some(revoked));
            }
            TenureFact::Recovered => self.recovering = None,
        }
    }

    /// Gives the tenure a task, and returns the task's slot, number and fence.
    pub(crate) fn assign(
        &mut self,
        id: TenureId,
        seq: Seq,
        isolation: Isolation,
    ) -> Option<(u32, u64, Fence)> {
        let (number, fence) = self.take_number(id)?;
        Some((self.note_running(id, number, seq, isolation)?, number, fence))
    }

    /// The tenure's next number, and the next fence.
    pub(crate) fn take_number(&mut self, id: TenureId) -> Option<(u64, Fence)> {
        let tenure = self.all.get_mut(&id)?;
        tenure.next += 1;
        self.fence = self.fence.next();
        Some((tenure.next - 1, self.fence))
    }

    /// Returns the tenure's slot.
    pub(crate) fn note_running(
        &mut self,
        id: TenureId,
        number: u64,
        seq: Seq,
        isolation: Isolation,
    ) -> Option<u32> {
        let tenure = self.all.get_mut(&id)?;
        tenure.add_task(number, seq, isolation);
        Some(tenure.slot)
    }

    pub(crate) fn note_returned(&mut self, id: TenureId, number: u64) {
        if let Some(tenure) = self.all.get_mut(&id) {
            tenure.running.remove(&number);
            tenure.suspects.remove(&number);
        }
    }

    /// `running` gives each running task's tenure, number, event and isolation.
    pub(crate) fn rebuild(
        &mut self,
        running: impl Iterator<Item = (TenureId, u64, Seq, Isolation)>,
    ) {
        self.all
            .values_mut()
            .for_each(|tenure| (tenure.running, tenure.suspects) = Default::default());
        for (id, number, seq, isolation) in running {
            if let Some(tenure) = self.all.get_mut(&id) {
                tenure.add_task(number, seq, isolation);
            }
        }
    }

    pub(crate) fn derived(&self) -> impl PartialEq + std::fmt::Debug {
        Vec::from_iter(self.all.values().map(|tenure| (&tenure.running, &tenure.suspects)))
    }
}
