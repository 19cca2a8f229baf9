//! Counters and indexes. No snapshot holds them: they are rebuilt from the rest when one is loaded.

use std::collections::BTreeSet;

use super::parts::{Parts, State};
use crate::lanes::{inputs::Inputs, priorities::Priorities};

impl State {
    pub(crate) fn restore(mut parts: Parts) -> Self {
        parts.lanes.rebuild();
        parts.chains.rebuild();
        parts.dead_letters.rebuild();
        parts.groups.rebuild();
        parts.results.rebuild();
        parts.audit.rebuild();
        parts.pauses.rebuild();
        parts.keeping.rebuild();
        parts.reply_lists.rebuild();
        let events = || parts.lanes.events().iter().map(|(seq, record)| (*seq, record));
        parts
            .routes
            .rebuild(events().map(|(_, it)| (it.route, it.is_running().then(|| it.task_size()))));
        for (_, record) in events().filter(|(_, record)| record.is_unaccounted()) {
            parts.routes.note_unaccounted(record.route, true);
        }
        parts.tenures.rebuild(events().filter_map(|(seq, record)| {
            let progress = record.progress.as_ref().filter(|_| record.is_running())?;
            Some((progress.tenure, progress.number, seq, record.isolation()))
        }));
        parts.tenants.rebuild(events().map(|(_, record)| record));
        let taking_room = events().filter(|(_, record)| record.takes_room());
        parts.limits.rebuild(taking_room.flat_map(|(_, record)| record.limits()));
        let mut priorities = Priorities::default();
        events().for_each(|(_, record)| priorities.add(record));
        let mut inputs = Inputs::default();
        let originals = parts.follow_ups.originals();
        let originals = originals.filter(|(seq, _)| parts.dead_letters.get(*seq).is_none());
        let unstored = parts.keeping.unstored().map(|ended| (ended.seq, &ended.record));
        let unstored = unstored.filter(|(seq, _)| {
            parts.dead_letters.get(*seq).is_none() && parts.follow_ups.original(*seq).is_none()
        });
        let owners = events().chain(parts.dead_letters.records()).chain(originals).chain(unstored);
        owners.for_each(|(seq, it)| inputs.keep(seq, it));
        Self { parts, priorities, inputs }
    }

    /// Checks the invariants of the whole state. It reads all of it, so it is for tests.
    ///
    /// # Panics
    ///
    /// If one does not hold.
    pub fn check(&self) {
        let rebuilt = Self::restore(self.parts.clone());
        assert_eq!(self.routes().derived(), rebuilt.routes().derived(), "the routes' load");
        assert_eq!(self.lanes().derived(), rebuilt.lanes().derived(), "the lanes' counters");
        assert_eq!(self.tenures().derived(), rebuilt.tenures().derived(), "the tenures' tasks");
        assert_eq!(self.inputs().derived(), rebuilt.inputs().derived(), "references to inputs");
        assert_eq!(self.groups().derived(), rebuilt.groups().derived(), "the groups' indexes");
        assert_eq!(self.dead_letters().bytes(), rebuilt.dead_letters().bytes(), "dead bytes");
        assert_eq!(self.limits().derived(), rebuilt.limits().derived(), "the use of limits");
        assert_eq!(self.tenants().derived(), rebuilt.tenants().derived(), "the tenants' events");
        assert_eq!(self.priorities.derived(), rebuilt.priorities.derived(), "the priorities");
        assert_eq!(self.results().bytes(), rebuilt.results().bytes(), "the results' bytes");
        assert_eq!(self.reply_lists().weight(), rebuilt.reply_lists().weight(), "the lists' bytes");
        assert_eq!(self.audit().bytes(), rebuilt.audit().bytes(), "the audit's bytes");
        assert_eq!(self.pauses().derived(), rebuilt.pauses().derived(), "the pauses' indexes");
        assert_eq!(self.keeping().weight(), rebuilt.keeping().weight(), "what is to be kept");
        for outcomes in self.results().outcomes() {
            let is_unpublished = self.unpublished().get(*outcomes.end()).is_some();
            assert!(
                is_unpublished || self.follow_ups().has_any(&outcomes),
                "a result is left over"
            );
        }
        self.lanes().check();
        assert_eq!(self.chains().links(), rebuilt.chains().links(), "the chains' links");
        self.check_chains();
        self.dead_letters().check();

        let mut steps = BTreeSet::new();
        for (seq, record) in self.lanes().events().iter() {
            assert!(self.dead_letters().get(*seq).is_none(), "seq {seq} is dead and unfinished");
            steps.extend(record.is_step().then_some(*seq));
            let Some(progress) = &record.progress else { continue };
            assert!(
                progress.last.fence <= self.tenures().fence(),
                "P6: seq {seq} has a later fence"
            );
            let tenure = self.tenures().get(progress.tenure);
            let is_held = tenure.is_some_and(|tenure| progress.number < tenure.next);
            assert!(is_held || !record.is_running(), "P1: seq {seq} runs under no tenure");
        }
        assert_eq!(steps, self.groups().steps().collect(), "the groups' steps");

        let ended: u64 = self.routes().iter().map(|it| it.done + it.dead + it.skipped).sum();
        assert_eq!(ended, self.unpublished().next_number(), "P1: an outcome is missing");
        let unfinished = self.lanes().events().len() as u64;
        assert_eq!(
            ended + unfinished + self.groups().quiet_checks(),
            self.lanes().last_seq().0,
            "P1: an event is missing"
        );
    }
}
