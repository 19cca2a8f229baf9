//! Nothing that is needed is removed, and in the end nothing else is kept.

use std::time::Duration;

use keylane_core::{
    InputLocation, Table,
    journal::{self, Snapshot},
};
use keylane_model::{
    ObjectRef,
    ObjectStore::{Aside, Bodies, Snapshots},
    subjects::Asset,
    view::Status,
};

use super::Checker;
use crate::broker::{Broker, Stored};

fn object(snapshot: Snapshot) -> ObjectRef {
    ObjectRef { store: Snapshots, name: snapshot.object }
}

impl Checker {
    pub(super) fn follow_to(&mut self, end: u64) {
        for seq in self.replica.0.last() + 1..=end {
            let entry = &self.journal[seq as usize - 1];
            self.replica
                .0
                .handle_entry(seq, entry, Duration::ZERO)
                .expect("P6: JOURNAL is damaged");
        }
    }

    /// A snapshot shows the leader's whole state, which began as a standby's, and often as a
    /// snapshot that was loaded.
    pub(super) fn snapshot_named(&mut self, snapshot: Snapshot, broker: &Broker) {
        if self.snapshot.replace(snapshot) == Some(snapshot) {
            return;
        }
        self.follow_to(snapshot.covers);
        let mut expected = Vec::new();
        journal::write_snapshot(self.replica.0.state(), &mut expected).expect("it goes to memory");
        let is_same = broker.object(object(snapshot)) == expected;
        assert!(is_same, "standby: the state in {snapshot:?} differs from JOURNAL");
        self.reach("snapshot compared");
    }

    pub(super) fn nothing_needed_is_gone(&self, asset: Asset, removed: &[Stored], broker: &Broker) {
        let (leadership, Some(last)) = (self.state.leadership(), removed.last()) else { return };
        match asset {
            Asset::Inbox => {
                let unread = leadership.inbox().seq + u64::from(leadership.inbox().item.is_none());
                assert!(last.seq < unread, "storage: unread events were trimmed");
                self.inputs_are_kept(broker);
            }
            Asset::Objects(Bodies | Aside) => self.inputs_are_kept(broker),
            Asset::Control => {
                assert!(last.seq <= leadership.control().seq, "storage: CONTROL was trimmed early");
            }
            Asset::Journal | Asset::Objects(Snapshots) => self.state_can_be_recovered(broker),
            Asset::Work | Asset::History => {}
        }
    }

    fn inputs_are_kept(&self, broker: &Broker) {
        let (state, objects) = (&self.state, broker.objects(&[Bodies, Aside]));
        let dead = state.dead_letters().records().map(|(seq, _)| seq);
        for seq in self.unfinished().map(|(seq, _)| seq).chain(dead) {
            let record = state.input_owner(seq).expect("P1: the core has forgotten an event");
            let kept = match record.location {
                InputLocation::Inbox { seq, .. } => {
                    broker.stream(Asset::Inbox).messages.contains_key(&seq)
                }
                InputLocation::Aside { object, .. } => {
                    objects.contains(&InputLocation::aside(object))
                }
                InputLocation::Journal => true,
                InputLocation::Gone => false,
            };
            let whole = record.details().objects.iter().all(|it| objects.contains(it));
            assert!(kept && whole, "storage: the input of seq {seq} is gone");
        }
    }

    fn state_can_be_recovered(&self, broker: &Broker) {
        let (first, stored) = (broker.stream(Asset::Journal).first(), broker.objects(&[Snapshots]));
        let named = self.snapshot.filter(|it| stored.contains(&object(*it)));
        assert_eq!(named, self.snapshot, "storage: the newest snapshot is gone");
        let mut segments = Table::ALL.iter().flat_map(|&table| self.state.segments().of(table));
        assert!(segments.all(|it| stored.contains(&it.object())), "storage: a segment is gone");
        // A full journal is freed behind a snapshot that no entry names.
        let rescued = broker.stream(Asset::Journal).refused.is_some() && !stored.is_empty();
        let covered = named.map_or(0, |snapshot| snapshot.covers);
        assert!(first <= covered + 1 || rescued, "storage: JOURNAL is trimmed past its snapshot");
    }

    pub fn at_the_end(&self, broker: &Broker, status: &Status, may_have_orphans: bool) {
        let state = &self.state;
        // A write that was refused for want of room may have left a part of an object.
        let was_full = Asset::ALL.iter().any(|&asset| broker.stream(asset).refused.is_some());
        let objects = broker.objects(&[Bodies, Aside]).len();
        let left_over = [
            ("lanes", state.lanes().by_key().len()),
            ("references to inputs", usize::from(!state.inputs().is_empty())),
            ("objects", if may_have_orphans || was_full { 0 } else { objects }),
        ];
        for (what, count) in left_over {
            assert!(count == 0, "storage: {count} {what} left over");
        }
        if self.has_lost_writes {
            return;
        }
        self.group.is_as_desired();
        self.arrivals.kept_the_ingest_s_order();
        let outcomes = state.routes().iter().map(|route| route.done + route.dead + route.skipped);
        let counts = (outcomes.sum::<u64>(), state.unpublished().published().count);
        let expected = self.admitted() - self.group.quiet_checks;
        assert_eq!(counts, (expected, expected), "P1: miscounted");
        for shown in &status.routes {
            let route = state.routes().iter().find(|route| route.name == shown.route);
            let counts = route.map(|route| (route.done, route.dead, route.skipped));
            let shown = Some((shown.done, shown.dead, shown.skipped));
            assert_eq!(shown, counts, "standby: the leader's counts differ from JOURNAL");
        }
    }
}
