//! Decides when a tenure writes its lease, and until when its actions may run.

use std::{fmt, time::Duration};

use keylane_model::TenureId;

use super::stored::StoredLease;

/// How long to wait for the answer to one write. With an eighth of the lease between renewals
/// and an eighth as margin, an outage of half the lease still leaves time for another try.
pub fn write_timeout(duration: Duration) -> Duration {
    (duration / 6).min(Duration::from_secs(2))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseStatus {
    /// The first entry is not known to be stored, so nothing may start.
    Claiming,
    /// Idempotent actions must be dead soon after `until`, unless a renewal moves it.
    Holding { until: Duration },
    /// Another executor claimed the slot first. The tenure never began.
    Refused,
    /// Final, even if a renewal turns out to have landed: the actions were stopped.
    Lost(LeaseLoss),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeaseLoss {
    Lapsed,
    Revoked,
    /// The broker lost the latest lease entries, so it may have lost stored results too.
    Forgotten,
}

impl fmt::Display for LeaseLoss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lapsed => "it could not be renewed in time",
            Self::Revoked => "the coordinator revoked it",
            Self::Forgotten => "the broker lost it: its streams were deleted or restored",
        })
    }
}

/// One tenure's view of its lease. The claim, the renewals and the release are written one at a
/// time: call [`Self::begin_write`], then one `handle_` method with the answer. Write again at
/// [`Self::due`], or sooner.
#[derive(Clone, Debug)]
pub struct LeaseHolder {
    tenure: TenureId,
    revision: u64,
    status: LeaseStatus,
    /// Whether the subject's last entry shows this tenure as holding the slot, or may yet do so.
    may_be_held: bool,
    /// The deadline that applies if the write in flight is stored.
    earned: Duration,
    /// The least deadline among the writes that expected `revision`: any of them may have landed.
    least_earned: Option<Duration>,
    interval: Duration,
    due: Duration,
}

impl LeaseHolder {
    /// `revision` is that of the free slot's last entry, or 0 if it has none.
    pub fn new(tenure: TenureId, revision: u64) -> Self {
        Self {
            tenure,
            revision,
            status: LeaseStatus::Claiming,
            may_be_held: true,
            earned: Duration::ZERO,
            least_earned: None,
            interval: Duration::ZERO,
            due: Duration::ZERO,
        }
    }

    pub fn status(&mut self, now: Duration) -> LeaseStatus {
        if matches!(self.status, LeaseStatus::Holding { until } if now >= until) {
            self.status = LeaseStatus::Lost(LeaseLoss::Lapsed);
        }
        self.status
    }

    pub fn due(&self) -> Duration {
        self.due
    }

    /// False once another writer has ended the tenure, which leaves nothing to release.
    pub fn can_release(&self) -> bool {
        self.may_be_held
    }

    /// Call before sending an entry that states `duration`. Returns the revision to expect.
    pub fn begin_write(&mut self, now: Duration, duration: Duration) -> u64 {
        // The coordinator counts from when it sees the entry, which is after this moment. The
        // last eighth is for actions to die in, and for clocks that run at different rates.
        self.earned = now + duration - duration / 8;
        self.least_earned =
            Some(self.least_earned.map_or(self.earned, |least| least.min(self.earned)));
        self.interval = (duration / 8).min(Duration::from_secs(5));
        self.due = now + self.interval;
        if let LeaseStatus::Holding { until } = &mut self.status {
            // A shorter duration applies at once, because the entry may be stored without our
            // knowing.
            *until = self.earned.min(*until);
        }
        self.revision
    }

    pub fn handle_stored(&mut self, now: Duration, revision: u64) {
        self.settle(now, revision, self.earned);
    }

    /// No answer came, or the last entry could not be read after a conflict.
    pub fn handle_unknown(&mut self, now: Duration) {
        self.due = self.due.min(now + self.interval / 16);
    }

    /// The write was refused, and `last` is what the subject held afterwards.
    pub fn handle_conflict(&mut self, now: Duration, last: Option<&StoredLease>) {
        let revision = last.map_or(0, |entry| entry.revision);
        let own = last.is_some_and(|entry| entry.lease.tenure == self.tenure && entry.is_held());
        if revision == self.revision {
            // A cluster also refuses while another write is still in flight.
            return self.handle_unknown(now);
        }
        let forgotten = revision < self.revision;
        self.due = now;
        if own && !forgotten {
            let earned = self.least_earned.unwrap_or_default();
            return self.settle(now, revision, earned);
        }
        self.revision = revision;
        self.may_be_held = own;
        self.status = match self.status {
            LeaseStatus::Claiming => LeaseStatus::Refused,
            LeaseStatus::Holding { .. } if forgotten => LeaseStatus::Lost(LeaseLoss::Forgotten),
            LeaseStatus::Holding { .. } => LeaseStatus::Lost(LeaseLoss::Revoked),
            ended @ (LeaseStatus::Refused | LeaseStatus::Lost(_)) => ended,
        };
    }

    fn settle(&mut self, now: Duration, revision: u64, until: Duration) {
        self.revision = revision;
        self.least_earned = None;
        match self.status(now) {
            LeaseStatus::Claiming if now >= until => self.due = now,
            LeaseStatus::Claiming | LeaseStatus::Holding { .. } => {
                self.status = LeaseStatus::Holding { until };
            }
            LeaseStatus::Refused | LeaseStatus::Lost(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEASE: Duration = Duration::from_secs(16);

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    /// Claimed at 0 s with revision 1, so good until 14 s.
    fn holding() -> LeaseHolder {
        let mut holder = LeaseHolder::new(TenureId(7), 0);
        holder.begin_write(at(0), LEASE);
        holder.handle_stored(at(1), 1);
        holder
    }

    #[test]
    fn the_lease_counts_from_the_send_and_ends_before_it_can_be_revoked() {
        let mut holder = holding();
        assert_eq!(holder.due(), at(2));
        assert_eq!(holder.status(at(13)), LeaseStatus::Holding { until: at(14) });
        assert_eq!(holder.status(at(14)), LeaseStatus::Lost(LeaseLoss::Lapsed));
    }

    #[test]
    fn an_answer_after_the_deadline_revives_nothing_but_allows_a_release() {
        let mut holder = holding();
        holder.begin_write(at(13), LEASE);
        holder.handle_stored(at(15), 2);
        assert_eq!(holder.status(at(15)), LeaseStatus::Lost(LeaseLoss::Lapsed));
        assert!(holder.can_release());
        assert_eq!(holder.begin_write(at(15), LEASE), 2);
    }

    #[test]
    fn a_conflict_with_its_own_retry_counts_from_the_earliest_send() {
        let mut holder = holding();
        holder.begin_write(at(2), LEASE);
        holder.handle_unknown(at(4));
        assert_eq!(holder.begin_write(at(5), LEASE), 1);
        holder.handle_conflict(at(6), Some(&StoredLease::held(9, 0, "a", 7)));
        assert_eq!(holder.status(at(6)), LeaseStatus::Holding { until: at(16) });
        assert_eq!(holder.due(), at(6));
        assert_eq!(holder.begin_write(at(6), LEASE), 9);
    }

    #[test]
    fn a_conflict_says_who_wrote_last() {
        let cases = [
            (Some(StoredLease::held(5, 0, "a", 7)), LeaseStatus::Holding { until: at(16) }, true),
            (
                Some(StoredLease::revoked(6, 0, "a", 7)),
                LeaseStatus::Lost(LeaseLoss::Revoked),
                false,
            ),
            (Some(StoredLease::held(6, 0, "a", 8)), LeaseStatus::Lost(LeaseLoss::Revoked), false),
            (Some(StoredLease::held(1, 0, "a", 7)), LeaseStatus::Lost(LeaseLoss::Forgotten), true),
            (None, LeaseStatus::Lost(LeaseLoss::Forgotten), false),
        ];
        for (last, status, can_release) in cases {
            let mut holder = holding();
            holder.begin_write(at(2), LEASE);
            holder.handle_stored(at(2), 5);
            holder.begin_write(at(4), LEASE);
            holder.handle_conflict(at(4), last.as_ref());
            assert_eq!((holder.status(at(4)), holder.can_release()), (status, can_release));
        }
    }

    #[test]
    fn a_shorter_duration_binds_before_it_is_answered() {
        let mut holder = holding();
        holder.begin_write(at(2), at(8));
        assert_eq!(holder.status(at(2)), LeaseStatus::Holding { until: at(9) });
    }

    #[test]
    fn a_claim_found_too_late_starts_nothing_until_it_is_renewed() {
        let mut holder = LeaseHolder::new(TenureId(7), 0);
        holder.begin_write(at(0), LEASE);
        holder.handle_unknown(at(2));
        holder.begin_write(at(30), LEASE);
        holder.handle_conflict(at(30), Some(&StoredLease::held(1, 0, "a", 7)));
        assert_eq!(holder.status(at(30)), LeaseStatus::Claiming);
        holder.begin_write(at(30), LEASE);
        holder.handle_conflict(at(30), Some(&StoredLease::revoked(2, 0, "a", 7)));
        assert_eq!(holder.status(at(30)), LeaseStatus::Refused);
    }

    #[test]
    fn an_outage_of_half_the_lease_never_ends_it() {
        for lease in [1, 3, 20, 300].map(at) {
            for start in (0..100).map(|step| lease * step / 400) {
                let mut holder = LeaseHolder::new(TenureId(7), 0);
                holder.begin_write(at(0), lease);
                holder.handle_stored(at(0), 1);
                let mut now = at(0);
                while now < lease * 2 {
                    now = now.max(holder.due());
                    let revision = holder.begin_write(now, lease);
                    if (start..start + lease / 2).contains(&now) {
                        now += write_timeout(lease);
                        holder.handle_unknown(now);
                    } else {
                        holder.handle_stored(now, revision + 1);
                    }
                    assert!(matches!(holder.status(now), LeaseStatus::Holding { .. }));
                }
            }
        }
    }
}
