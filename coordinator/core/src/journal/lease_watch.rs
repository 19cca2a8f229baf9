//! When a lease may be revoked. No clock is compared with another.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use keylane_model::{
    TenureId,
    wire::{Lease, LeaseState},
};

use crate::state::State;

const REVOKE_AGAIN_AFTER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct LeaseWatch {
    watched: BTreeMap<TenureId, Watched>,
    /// Since when no distrusted tenure is left.
    quiet_since: Option<Duration>,
    scan: LeaseScan,
    /// When this leader first saw each tenure in its grace.
    graces: BTreeMap<TenureId, Duration>,
}

/// After lost writes, the last entry of every lease is read. If CONTROL lost the end of a tenure
/// that the state has already forgotten, nothing else would ever free that slot.
#[derive(Default)]
enum LeaseScan {
    #[default]
    Due,
    /// With how far the leader had read CONTROL when it began, and the tenures that it knew then.
    Running(u64, BTreeSet<TenureId>),
    Done,
}

struct Watched {
    seen: Duration,
    tried: Option<Duration>,
}

/// A lease that ran out in the leader's view, which may be stale.
#[derive(Debug)]
pub struct Revocation {
    /// The entry to write.
    pub lease: Lease,
    /// How far the leader had read CONTROL.
    pub read_to: u64,
}

/// How a revocation is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RevokeBy {
    /// On the lease's subject, by compare-and-set against this sequence.
    Replacing(u64),
    /// Among the commands, which leaves the lease's subject as it is.
    Command,
}

impl Revocation {
    /// `last` is the sequence and tenure of the last entry on the lease's subject. `None` means that
    /// it must not be written yet.
    pub fn method(&self, last: Option<(u64, TenureId)>) -> Option<RevokeBy> {
        match last {
            // The leader has yet to read it, and it may be a renewal.
            Some((seq, _)) if seq > self.read_to => None,
            // After lost writes another tenure may hold the slot, and its lease must stay.
            Some((_, tenure)) if tenure != self.lease.tenure => Some(RevokeBy::Command),
            last => Some(RevokeBy::Replacing(last.map_or(0, |(seq, _)| seq))),
        }
    }
}

impl LeaseWatch {
    pub fn saw(&mut self, tenure: TenureId, now: Duration) {
        self.watched.insert(tenure, Watched { seen: now, tried: None });
    }

    /// Gives every holder a whole lease again, and forgets any scan.
    pub fn restart(&mut self) {
        *self = Self { graces: std::mem::take(&mut self.graces), ..Self::default() };
    }

    /// The tenures that are in their grace, each with the least time that has passed of it.
    pub fn graces(&mut self, state: &State, now: Duration) -> Vec<(TenureId, Duration)> {
        let since = |id| (id, self.graces.get(&id).copied().unwrap_or(now));
        self.graces = state.tenures().in_grace().map(since).collect();
        self.graces.iter().map(|(&id, &since)| (id, now - since)).collect()
    }

    /// The leases that have run out, and those of `distrusted` however recently they were renewed.
    pub fn due(
        &mut self,
        state: &State,
        distrusted: &BTreeSet<TenureId>,
        read_to: u64,
        now: Duration,
    ) -> Vec<Revocation> {
        self.watched.retain(|id, _| state.tenures().get(*id).is_some());
        let mut due = Vec::new();
        for (id, tenure) in state.tenures().iter() {
            let watched = self.watched.entry(id).or_insert(Watched { seen: now, tried: None });
            let ran_out = now > watched.seen + tenure.offer.duration;
            if (ran_out || distrusted.contains(&id))
                && watched.tried.is_none_or(|at| now >= at + REVOKE_AGAIN_AFTER)
            {
                watched.tried = Some(now);
                let (pool, name) = (tenure.pool.clone(), tenure.name.clone());
                let lease =
                    Lease { pool, slot: tenure.slot, tenure: id, name, state: LeaseState::Revoked };
                due.push(Revocation { lease, read_to });
            }
        }
        due
    }

    /// Says whether the leases must be read now. That waits for every grace, since the revocation
    /// that began one may be among the lost writes.
    pub fn begin_lease_scan(&mut self, state: &State, read_to: u64) -> bool {
        let tenures = state.tenures();
        if tenures.recovering().is_none() {
            self.scan = LeaseScan::Due;
        } else if matches!(self.scan, LeaseScan::Due) && tenures.in_grace().next().is_none() {
            self.scan = LeaseScan::Running(read_to, tenures.iter().map(|(id, _)| id).collect());
            return true;
        }
        false
    }

    /// Returns the leases that are held by tenures which the state has forgotten. `last` has each
    /// lease's last entry with its sequence, or is `None` if they could not be read.
    pub fn end_lease_scan(&mut self, last: Option<Vec<(u64, Lease)>>) -> Vec<Lease> {
        let (LeaseScan::Running(read_to, known), Some(last)) =
            (std::mem::take(&mut self.scan), last)
        else {
            return Vec::new();
        };
        self.scan = LeaseScan::Done;
        let read = last.into_iter().filter(|(seq, _)| *seq <= read_to).map(|(_, lease)| lease);
        read.filter(|it| matches!(it.state, LeaseState::Held(_)) && !known.contains(&it.tenure))
            .collect()
    }

    /// A distrusted tenure is revoked while its holder lives, so its actions may run for one more
    /// lease. Says whether that has passed, and the scan is done.
    pub fn has_recovered(&mut self, state: &State, now: Duration) -> bool {
        let quiet = state
            .tenures()
            .recovering()
            .filter(|_| !state.tenures().values().any(|it| it.distrusted));
        self.quiet_since = quiet.and(self.quiet_since.or(Some(now)));
        matches!(self.scan, LeaseScan::Done)
            && quiet.zip(self.quiet_since).is_some_and(|(quiet, since)| now > since + quiet)
    }
}
