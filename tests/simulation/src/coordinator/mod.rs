//! A coordinator's shell, on the simulated network: standing by, and writing to JOURNAL.

mod chores;
mod intake;
mod lead;

use std::time::Duration;

use keylane_core::{
    State, journal,
    journal::{Entry, FollowError, Follower, JournalWrite, Leader, Now},
};
use keylane_model::{ObjectRef, ObjectStore, Time, wire::Control};
use keylane_service::broker::Expect;
use lead::Term;

use crate::{
    Sabotage,
    broker::snapshot_of,
    world::{Process, World},
};

/// The share of commits, in percent, after which whole states are compared.
const COMPARED: u32 = 4;

pub enum Coordinator {
    Loading,
    Following(Box<Follower>),
    /// From its claim on, which may yet be refused.
    Leading(Box<Term>),
}

impl World {
    pub fn add_coordinators(&mut self) {
        for number in 0..self.dice.pick(&[1, 2, 2, 3]) {
            let machine = self.add_machine(format!("coordinator{number}"));
            self.coordinators.insert(machine, Coordinator::Loading);
        }
    }

    pub fn start_coordinator(&mut self, machine: usize) {
        self.send_rules(self.process(machine), move |world| world.recover(machine));
    }

    pub fn send_rules(&mut self, me: Process, then: impl FnOnce(&mut Self) + 'static) {
        let (config, capacity) = (self.workload.config.clone(), self.workload.capacity);
        let store = move |world: &mut Self| {
            let rules = Control::Rules { rules: config.rules.clone(), capacity };
            world.store_control(rules, Expect::Anything)
        };
        self.persist(me, store, |world, _| then(world));
    }

    fn clocks(&self, me: Process) -> Now {
        let wall = self.true_time().0.saturating_add_signed(self.machines[me.machine].skew);
        Now { wall: Time(wall), elapsed: self.now }
    }

    fn recover(&mut self, machine: usize) {
        let me = self.renew(machine);
        self.coordinators.insert(machine, Coordinator::Loading);
        let load = |world: &mut Self| {
            // The one before the newest must do too.
            let named = world.broker.snapshots.into_iter().flat_map(|named| named.iter());
            let snapshot = world.dice.any(named).map(|snapshot| {
                let object = ObjectRef { store: ObjectStore::Snapshots, name: snapshot.object };
                (world.broker.objects[&object][0].clone(), snapshot.covers)
            });
            (snapshot, world.broker.journal.last)
        };
        self.persist(me, load, move |world, (snapshot, end)| {
            let (state, last) = snapshot.map_or((State::default(), 0), |(bytes, covers)| {
                world.check.reached.insert("snapshot loaded");
                let state = journal::read_snapshot(&mut &bytes[..]).expect("a snapshot");
                (state, covers)
            });
            let follower = Box::new(Follower::new(state, last, world.now));
            world.coordinators.insert(machine, Coordinator::Following(follower));
            world.follow(me, end);
            world.watch_leader(me, end);
        });
    }

    fn follower(&mut self, me: Process) -> &mut Follower {
        match self.coordinators.get_mut(&me.machine) {
            Some(Coordinator::Following(follower)) => follower,
            _ => unreachable!("a role's steps end with it"),
        }
    }

    /// `end` is where the journal ended when it began to follow.
    fn follow(&mut self, me: Process, end: u64) {
        let last = self.follower(me).last();
        self.read(
            me,
            |broker| &mut broker.journal,
            last,
            move |world, entries| {
                let now = world.now;
                if entries.is_none() {
                    world.follower(me).restart_timer(now);
                }
                for (seq, bytes) in entries.unwrap_or_default() {
                    match world.follower(me).handle_entry(seq, &bytes, now) {
                        Ok(()) => {}
                        Err(FollowError::Gap(_)) => return world.recover(me.machine),
                        Err(error) => panic!("standby: {error}"),
                    }
                }
                if world.follower(me).last() == world.broker.journal.last
                    && world.dice.percent(COMPARED)
                {
                    let state = snapshot_of(world.follower(me).state());
                    world.check.same_state(&state, "a standby");
                }
                if world.follower(me).state().leadership().is_vacant()
                    && world.follower(me).last() >= end
                {
                    return world.claim(me);
                }
                world.follow(me, end);
            },
        );
    }

    fn watch_leader(&mut self, me: Process, end: u64) {
        let (now, takeover) = (self.now, self.workload.config.takeover);
        let silence = self.follower(me).claim_at(takeover).saturating_sub(now);
        if silence.is_zero() && self.follower(me).last() >= end {
            return self.claim(me);
        }
        let pause = silence.max(Duration::from_millis(100));
        self.sleep(me, pause, move |world| world.watch_leader(me, end));
    }

    fn claim(&mut self, me: Process) {
        let (name, writer) = (self.name(me).into(), self.dice.nonce());
        let (takeover, now) = (self.workload.config.takeover, self.clocks(me));
        let leader = Leader::claim(self.follower(me), name, writer, takeover, now);
        trace!(self, "{} claims", self.name(me));
        self.coordinators.insert(me.machine, Coordinator::Leading(Term::new(leader, writer)));
        let me = self.renew(me.machine);
        self.pump(me);
    }

    /// Whether the entry behind `write.after` is now this one.
    fn store_entry(&mut self, write: &JournalWrite, state: Option<&[u8]>) -> bool {
        if self.broker.journal.last != write.after {
            let stored = self.broker.journal.messages.get(&(write.after + 1)) == Some(&write.bytes);
            if stored || !self.sabotages(Sabotage::CompareAndSet) {
                self.check.reached.insert(if stored {
                    "commit repeated"
                } else {
                    "commit refused"
                });
                return stored;
            }
        }
        let entry = Entry::decode(&write.bytes).expect("the leader encoded it");
        if write.names_snapshot {
            self.broker.snapshots = entry.snapshots;
        }
        let seq = self.append(|broker| &mut broker.journal, write.bytes.clone());
        let facts = self.check.entry_stored(&entry);
        for (at, fact) in facts.iter().enumerate() {
            trace!(self, "JOURNAL {seq}: {:.330}", format!("{fact:?}"));
            self.check.committed(fact, facts.get(at + 1), &self.broker);
        }
        if entry.last {
            self.check.commit_ended();
            state.inspect(|state| self.check.same_state(state, "the leader"));
        }
        true
    }
}
