//! The part of the state that knows the tenants that have unfinished events.

use keylane_model::{Text, stored_record};
use serde::{Deserialize, Serialize};

use crate::{collections::CowMap, lanes::record::Record};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TenantFact {
    Weighed { tenant: Text, weight: u32 },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tenant {
    /// The weight that its latest event gave.
    pub weight: u32,
    pub unfinished: u64,
    pub running: u64,
}

stored_record!(Tenant { weight } derived { unfinished, running });

impl Tenant {
    pub fn waiting(&self) -> u64 {
        self.unfinished - self.running
    }
}

#[derive(Clone, Debug, Default)]
pub struct Tenants {
    by_name: CowMap<Text, Tenant>,
}

stored_record!(Tenants { by_name });

impl Tenants {
    pub fn by_name(&self) -> &CowMap<Text, Tenant> {
        &self.by_name
    }

    pub fn weight_of(&self, record: &Record) -> u32 {
        record.tenant().and_then(|name| self.by_name.get(name)).map_or(1, |tenant| tenant.weight)
    }

    pub(crate) fn apply(&mut self, fact: &TenantFact) {
        let TenantFact::Weighed { tenant, weight } = fact;
        if let Some(tenant) = self.by_name.get_mut(tenant) {
            tenant.weight = *weight;
        }
    }

    /// Also has the record share the tenant's one copy of its name.
    pub(crate) fn note_admitted(&mut self, record: &mut Record) {
        let Some(name) = record.details.as_mut().and_then(|it| it.tenant.as_mut()) else { return };
        match self.by_name.entry(name) {
            Some((shared, _)) => *name = shared.clone(),
            None => {
                self.by_name.insert(name.clone(), Tenant { weight: 1, unfinished: 0, running: 0 });
            }
        }
        self.update(record, |tenant| tenant.unfinished += 1);
    }

    pub(crate) fn note_removed(&mut self, record: &Record) {
        self.update(record, |tenant| tenant.unfinished -= 1);
    }

    /// The events of a batch all have the tenant of its first.
    pub(crate) fn note_dispatched(&mut self, record: &Record) {
        self.update(record, |tenant| tenant.running += record.task_size());
    }

    pub(crate) fn note_returned(&mut self, record: &Record) {
        self.update(record, |tenant| tenant.running -= record.task_size());
    }

    fn update(&mut self, record: &Record, change: impl FnOnce(&mut Tenant)) {
        let Some(name) = record.tenant() else { return };
        let Some(tenant) = self.by_name.get_mut(name) else { return };
        change(tenant);
        if tenant.unfinished == 0 {
            self.by_name.remove(name);
        }
    }

    pub(crate) fn rebuild<'a>(&mut self, events: impl Iterator<Item = &'a Record>) {
        self.by_name.for_each_mut(|tenant| (tenant.unfinished, tenant.running) = (0, 0));
        for record in events {
            self.update(record, |tenant| {
                tenant.unfinished += 1;
                tenant.running += if record.is_running() { record.task_size() } else { 0 };
            });
        }
    }

    pub(crate) fn derived(&self) -> impl PartialEq + std::fmt::Debug {
        Vec::from_iter(self.by_name.iter())
    }
}
