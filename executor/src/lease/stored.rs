//! A lease as the broker holds it.

use keylane_model::wire::{Lease, LeaseState};

/// The last entry on a slot's lease subject.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredLease {
    /// Its sequence in CONTROL, which the next write on the subject must expect.
    pub revision: u64,
    pub lease: Lease,
}

impl StoredLease {
    pub fn is_held(&self) -> bool {
        match self.lease.state {
            LeaseState::Held(_) => true,
            LeaseState::Released { .. } | LeaseState::Revoked => false,
        }
    }
}

#[cfg(test)]
impl StoredLease {
    pub(super) fn held(revision: u64, slot: u32, name: &str, tenure: u64) -> Self {
        let state = LeaseState::Held(keylane_model::wire::Holding {
            protocol: keylane_model::Protocol::CURRENT,
            duration: std::time::Duration::from_secs(16),
            room: 1,
            routes: Vec::new(),
            received_below: 0,
            reported_below: 0,
        });
        Self {
            revision,
            lease: Lease {
                pool: "p".into(),
                slot,
                tenure: keylane_model::TenureId(tenure),
                name: name.into(),
                state,
            },
        }
    }

    pub(super) fn revoked(revision: u64, slot: u32, name: &str, tenure: u64) -> Self {
        let mut entry = Self::held(revision, slot, name, tenure);
        entry.lease.state = LeaseState::Revoked;
        entry
    }
}
