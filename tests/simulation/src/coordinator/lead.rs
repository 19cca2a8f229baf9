//! One term as the leader: commit, and only then act.

use std::{rc::Rc, sync::Arc, time::Duration};

use keylane_config::routing::Routing;
use keylane_core::{
    Address, Core, Effect, Finished, InputRef,
    journal::{Committed, Leader},
};
use keylane_model::{
    Protocol, Rules,
    wire::{Order, Work},
};

use super::{COMPARED, Coordinator, chores::Chores};
use crate::{
    broker::snapshot_of,
    world::{Process, World},
};

const RESIGN_WITHIN: Duration = Duration::from_secs(3);

pub struct Term {
    pub(super) leader: Leader,
    pub(super) chores: Chores,
    /// The rules that were last compiled.
    compiled: Option<(Arc<Rules>, Rc<Routing>)>,
    writer: u64,
    won: bool,
    writing: bool,
    pub(super) resigning: bool,
    /// When it is next woken for its timers.
    wake: Duration,
    outcomes: Vec<Arc<Finished>>,
    publishing: bool,
    published: u64,
}

impl Term {
    pub(super) fn new(leader: Leader, writer: u64) -> Box<Self> {
        let (chores, won, writing, resigning, wake, outcomes, publishing) = Default::default();
        let published = leader.state().unpublished().published().count;
        Box::new(Self {
            leader,
            chores,
            compiled: None,
            writer,
            won,
            writing,
            resigning,
            wake,
            outcomes,
            publishing,
            published,
        })
    }

    pub(super) fn routing(&mut self) -> Rc<Routing> {
        let rules = self.leader.state().routes().rules();
        self.compiled.take_if(|(compiled, _)| !Arc::ptr_eq(compiled, rules));
        self.compiled.get_or_insert_with(|| (rules.clone(), Rc::new(Routing::new(rules)))).1.clone()
    }

    pub(super) fn is_idle(&self) -> bool {
        !self.writing
    }
}

type Pack = Vec<(Order, Vec<InputRef>)>;

impl World {
    pub(super) fn term(&mut self, me: Process) -> &mut Term {
        match self.coordinators.get_mut(&me.machine) {
            Some(Coordinator::Leading(term)) => term,
            _ => unreachable!("a role's steps end with it"),
        }
    }

    pub(super) fn core(&mut self, me: Process) -> &mut Core {
        let now = self.clocks(me);
        self.term(me).leader.core(now)
    }

    pub fn resign(&mut self, me: Process) {
        match self.coordinators.get_mut(&me.machine) {
            Some(Coordinator::Leading(term)) if term.won => {
                term.resigning = true;
                self.check.resigning.insert(term.writer);
                self.core(me).stop_dispatching();
                self.sleep(me, RESIGN_WITHIN, move |world| world.exit(me.machine));
                self.pump(me);
            }
            _ => self.exit(me.machine),
        }
    }

    /// Starts the next write, or sleeps until there may be one.
    pub(super) fn pump(&mut self, me: Process) {
        let (now, compare) = (self.clocks(me), self.dice.percent(COMPARED));
        let term = self.term(me);
        if term.writing {
            return;
        }
        let state = term.leader.state();
        if term.resigning && state.unpublished().is_empty() && !state.leadership().is_vacant() {
            term.leader.core(now).resign();
        }
        let routing = term.routing();
        term.leader
            .core(now)
            .take_templated_steps(|member, step| routing.member_pool(member, step));
        let Some(write) = term.leader.poll_write(now) else {
            let pause = term.leader.idle_for(now);
            if term.wake <= now.elapsed || now.elapsed + pause < term.wake {
                term.wake = now.elapsed + pause;
                self.sleep(me, pause, move |world| world.pump(me));
            }
            return;
        };
        term.writing = true;
        // Between the parts of a commit, the leader is ahead of it.
        let sealed = compare && term.leader.core(now).decided().is_empty();
        let state = sealed.then(|| snapshot_of(term.leader.state()));
        let store = move |world: &mut Self| world.store_entry(&write, state.as_deref());
        self.persist(me, store, move |world, stored| {
            if !stored {
                trace!(world, "{} is not the leader", world.name(me));
                return world.recover(me.machine);
            }
            world.term(me).writing = false;
            match world.term(me).leader.handle_stored() {
                Some(committed) if committed.resigned => return world.exit(me.machine),
                Some(committed) => world.act(me, committed),
                None => {}
            }
            world.pump(me);
        });
    }

    fn act(&mut self, me: Process, mut committed: Committed) {
        let mut orders: Vec<(Address, Pack)> = Vec::new();
        for effect in std::mem::take(&mut committed.effects) {
            match effect {
                Effect::Order { to, order, inputs: sources } => {
                    match orders.iter_mut().find(|(own, _)| own.tenure == to.tenure) {
                        Some((_, pack)) => pack.push((order, sources)),
                        None => orders.push((to, vec![(order, sources)])),
                    }
                }
                Effect::Finished { finished, .. } => self.term(me).outcomes.push(finished),
                Effect::Delete(object) => self.delete(me, object),
                Effect::Arrived { .. }
                | Effect::Left(_)
                | Effect::Reply { .. }
                | Effect::Noticed { .. } => {}
            }
        }
        for (to, pack) in orders {
            // Meanwhile its inputs may be moved, or their events may end.
            let pause = self.latency();
            self.sleep(me, pause, move |world| world.send_orders(me, to, pack));
        }
        self.publish(me);
        self.note_commit(me, committed);
        if !std::mem::replace(&mut self.term(me).won, true) {
            self.begin_reading(me);
            self.tick(me);
        }
    }

    fn send_orders(&mut self, me: Process, to: Address, pack: Pack) {
        let orders = pack.into_iter().map(|(order, sources)| self.complete(me, order, sources));
        let work =
            Work { tenure: to.tenure, protocol: Protocol::CURRENT, orders: orders.collect() };
        self.persist(me, move |world| world.store_work((to.pool, to.slot), work), |_, ()| {});
    }

    fn complete(&mut self, me: Process, order: Order, sources: Vec<InputRef>) -> Order {
        let Order::Run(mut task) = order else { return order };
        for mut source in sources {
            let input = loop {
                if let Some(input) = self.broker.input(&source) {
                    break input;
                }
                let Some(moved) = self.core(me).find_input(&source) else {
                    return Order::Cancel { number: task.number, seq: task.seq, fence: task.fence };
                };
                source = moved;
            };
            task.inputs.push(input);
        }
        Order::Run(task)
    }

    fn publish(&mut self, me: Process) {
        let term = self.term(me);
        if term.publishing || term.outcomes.is_empty() {
            return;
        }
        let pack = Rc::new(std::mem::take(&mut term.outcomes));
        (term.publishing, term.published) = (true, term.published + pack.len() as u64);
        self.persist(
            me,
            move |world| world.check.history_stored(&pack),
            move |world, seq| {
                let term = world.term(me);
                term.leader.handle_published(term.published, seq);
                term.publishing = false;
                world.publish(me);
                world.pump(me);
            },
        );
    }
}
