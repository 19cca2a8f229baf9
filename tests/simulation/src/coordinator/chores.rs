//! The leader's work off the hot path, far more often than a real one does it.

use std::time::Duration;

use keylane_core::{
    IncidentKind, InputLocation, InputRef, State,
    journal::{Committed, Revocation, RevokeBy, Snapshot, Snapshots},
};
use keylane_model::{ObjectRef, ObjectStore, limits::PACK_BYTES, wire::Control};
use keylane_service::broker::Expect;

use super::Coordinator;
use crate::{
    broker::snapshot_of,
    world::{Process, World},
};

const TICK: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Chores {
    /// What the last commit lets be trimmed: INBOX's floor, CONTROL's, and the snapshots.
    floors: (u64, u64, Option<Snapshots>),
    snapshotting: bool,
    /// Moves and deletions under way.
    pending: u32,
}

impl World {
    pub fn has_done_chores(&mut self) -> bool {
        let terms = self.coordinators.values_mut().filter_map(|coordinator| match coordinator {
            Coordinator::Leading(term) => Some(term),
            Coordinator::Loading | Coordinator::Following(_) => None,
        });
        terms.into_iter().all(|term| term.chores.pending == 0 && term.is_idle())
    }

    pub(super) fn note_commit(&mut self, me: Process, committed: Committed) {
        let floors = (committed.inbox_floor, committed.control.seq, committed.snapshots);
        self.term(me).chores.floors = floors;
        if let Some((state, covers)) = committed.to_snapshot {
            self.write_snapshot(me, &state, covers);
        }
    }

    pub(super) fn tick(&mut self, me: Process) {
        let now = self.clocks(me);
        for revocation in self.term(me).leader.tick(now) {
            self.revoke(me, revocation);
        }
        self.admit_follow_ups(me);
        let recalled = self.term(me).leader.state().recalled();
        for (source, route) in Vec::from_iter(recalled.map(|(it, route)| (it, route.to_owned()))) {
            self.replay(me, source, &route);
        }
        match self.dice.within(0..200) {
            0..30 => self.trim(me),
            30..60 => self.move_aside(me),
            60..76 if !self.term(me).chores.snapshotting => {
                self.term(me).chores.snapshotting = true;
                self.term(me).leader.ask_for_snapshot();
            }
            76..84 => self.look(me),
            // A commit of two entries, so that a takeover can cut one short.
            84 if self.dice.percent(15) => {
                self.core(me).notice(IncidentKind::Unreadable, "x".repeat(PACK_BYTES));
            }
            _ => {}
        }
        self.sleep(me, TICK, move |world| {
            world.tick(me);
            world.pump(me);
        });
    }

    fn revoke(&mut self, me: Process, revocation: Revocation) {
        let slot = (revocation.lease.pool.clone(), revocation.lease.slot);
        let look = move |world: &mut Self| {
            world.broker.leases.get(&slot).map(|entry| (entry.revision, entry.lease.tenure))
        };
        self.call(me, look, move |world, last| {
            let expect = match last.and_then(|last| revocation.method(last)) {
                Some(RevokeBy::Replacing(seq)) => Expect::LastOnSubject(seq),
                Some(RevokeBy::Command) => Expect::Anything,
                None => return,
            };
            let control = Control::Lease(revocation.lease);
            world.call(me, move |world| world.store_control(control, expect), |_, _| {});
        });
    }

    fn write_snapshot(&mut self, me: Process, state: &State, covers: u64) {
        let (bytes, object) = (snapshot_of(state), self.dice.nonce());
        let snapshot = Snapshot { object, chunks: 1, bytes: bytes.len() as u64, covers };
        self.broker
            .objects
            .insert(ObjectRef { store: ObjectStore::Snapshots, name: object }, vec![bytes]);
        let pause = self.dice.millis(0..400);
        self.sleep(me, pause, move |world| {
            world.term(me).leader.handle_snapshot_written(snapshot);
            world.term(me).chores.snapshotting = false;
            world.pump(me);
        });
    }

    fn move_aside(&mut self, me: Process) {
        let state = self.term(me).leader.state();
        let unmoved =
            state.inputs().in_journal().chain(state.inputs().in_inbox().map(|(_, seq)| seq));
        let sources = unmoved.filter_map(|seq| Some(InputRef::of(seq, state.input_owner(seq)?)));
        let found = Vec::from_iter(sources).into_iter();
        let (seqs, pack): (Vec<_>, Vec<_>) =
            found.filter_map(|source| Some((source.seq, self.broker.input(&source)?))).unzip();
        if seqs.is_empty() || self.term(me).chores.pending > 0 {
            return;
        }
        let (object, pause) = (self.dice.nonce(), self.dice.millis(0..200));
        self.broker.objects.insert(InputLocation::aside(object), pack);
        self.term(me).chores.pending += 1;
        self.sleep(me, pause, move |world| {
            world.term(me).chores.pending -= 1;
            world.core(me).handle_offloaded(object, seqs);
            world.pump(me);
        });
    }

    fn trim(&mut self, me: Process) {
        let (inbox, control, snapshots) = self.term(me).chores.floors;
        let purge = move |world: &mut Self| {
            let broker = &mut world.broker;
            broker.inbox.purge_below(inbox);
            broker.control.purge_below(control);
            if let Some(previous) = snapshots.and_then(|snapshots| snapshots.previous) {
                broker.journal.purge_below(previous.covers + 1);
            }
            trace!(world, "trimmed INBOX below {inbox}, CONTROL below {control}");
            world.check.nothing_needed_is_gone(&world.broker);
        };
        self.call(me, purge, |_, _| {});
    }

    pub(super) fn delete(&mut self, me: Process, object: ObjectRef) {
        self.term(me).chores.pending += 1;
        let delete = move |world: &mut Self| {
            trace!(world, "deleted {object:?}");
            world.broker.objects.remove(&object);
            world.check.nothing_needed_is_gone(&world.broker);
        };
        self.persist(me, delete, move |world, ()| world.term(me).chores.pending -= 1);
    }

    /// An operator may ask at any moment, and whatever waits must be able to say why.
    fn look(&mut self, me: Process) {
        let views = self.core(me).views();
        let (status, keys) = (views.status(), views.keys(None, None, usize::MAX));
        assert_eq!(status.keys, keys.rows.len() as u64, "views: `status` and `keys` disagree");
        for event in keys.rows.iter().flat_map(|key| &key.events) {
            let explained = event.running.is_some() != event.obstacle.is_some();
            assert!(explained, "views: an event must either run or have an obstacle: {event:?}");
        }
    }
}
