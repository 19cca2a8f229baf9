//! Nothing that is needed is removed, and in the end nothing else is kept.

use keylane_core::{InputLocation, InputRef};
use keylane_model::{ObjectRef, ObjectStore};

use super::Checker;
use crate::broker::{Broker, snapshot_of};

impl Checker {
    pub fn same_state(&self, encoded: &[u8], whose: &str) {
        assert!(snapshot_of(&self.state) == encoded, "standby: {whose} differs from JOURNAL");
    }

    pub fn nothing_needed_is_gone(&self, broker: &Broker) {
        let state = &self.state;
        let dead = state.dead_letters().records().map(|(seq, _)| seq);
        for seq in self.unfinished().map(|(seq, _)| seq).chain(dead) {
            let record = state.input_owner(seq).expect("P1: the core has forgotten an event");
            let kept = match record.location {
                InputLocation::Inbox { seq, .. } => broker.inbox.messages.contains_key(&seq),
                _ => broker.input(&InputRef::of(seq, record)).is_some(),
            };
            let whole = record.details().objects.iter().all(|it| broker.objects.contains_key(it));
            assert!(kept && whole, "storage: the input of seq {seq} is gone");
        }
        let unread =
            state.leadership().inbox().seq + u64::from(state.leadership().inbox().item.is_none());
        assert!(broker.inbox.first() <= unread, "storage: unread events were trimmed");
        assert!(
            broker.control.first() <= state.leadership().control().seq + 1,
            "storage: CONTROL was trimmed early"
        );
        for snapshot in broker.snapshots.into_iter().flat_map(|named| named.iter()) {
            let object = ObjectRef { store: ObjectStore::Snapshots, name: snapshot.object };
            let usable = broker.objects.contains_key(&object)
                && broker.journal.first() <= snapshot.covers + 1;
            assert!(usable, "storage: {snapshot:?} is gone, or the entries behind it");
        }
    }

    /// Whether all that was stored, `sent` events among it, has been dealt with.
    pub fn has_finished(&self, sent: u64) -> bool {
        self.intake.taken == sent
            && self.commands.is_empty()
            && self.lanes.is_empty()
            && self.state.follow_ups().is_empty()
            && self.outcomes.unpublished.is_empty()
            && self.state.unpublished().is_empty()
            && self.state.dead_letters().is_empty()
    }

    pub fn backlog(&self) -> String {
        let events = self.unfinished().map(|(seq, it)| (seq, &it.route, &it.key, it.running));
        format!(
            "unfinished (seq, route, key, running) {:?}, unpublished {:?}, {} dead letters",
            Vec::from_iter(events),
            self.outcomes.unpublished,
            self.state.dead_letters().len(),
        )
    }

    pub fn at_the_end(&self, broker: &Broker) {
        self.group.is_as_desired();
        let state = &self.state;
        let routes = state.routes().iter();
        // Only the shell's sweep finds the objects that a deposed leader did not delete.
        let objects = broker.objects.keys().filter(|it| it.store != ObjectStore::Snapshots);
        let left_over = [
            ("events", state.lanes().events().len() as u64),
            ("lanes", state.lanes().by_key().len() as u64),
            ("references to inputs", u64::from(!state.inputs().is_empty())),
            ("objects", objects.filter(|_| state.leadership().claims() == 1).count() as u64),
        ];
        for (what, count) in left_over {
            assert!(count == 0, "storage: {count} {what} left over");
        }
        let outcomes: u64 = routes.map(|route| route.done + route.dead + route.skipped).sum();
        assert_eq!(
            (outcomes, state.unpublished().published().count),
            (self.admitted(), self.admitted()),
            "P1: miscounted"
        );
    }
}
