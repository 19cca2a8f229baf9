//! An executor's shell, on the simulated network: finding a slot, and keeping its lease.

mod tasks;

use std::time::Duration;

use keylane_executor::{
    lease::{LeaseHolder, LeaseStatus, SlotChoice, SlotPicker},
    ledger::Ledger,
};
use keylane_model::{
    DEFAULT_POOL, TenureId, Text,
    wire::{Control, Holding, Lease, LeaseState, TaskResult, Verdict},
};
use keylane_service::broker::Expect;
pub use tasks::Action;

use crate::{
    broker::Slot,
    workload::EDGE_POOL,
    world::{Process, World},
};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const WHILE_REPORTING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Executor {
    name: Text,
    pool: Text,
    asked: Option<u32>,
    concurrency: u32,
    routes: Vec<Text>,
    draining: bool,
}

pub struct Tenure {
    owner: Process,
    slot: Slot,
    holder: LeaseHolder,
    ledger: Ledger<u64>,
    /// All that the guards of its actions know of the lease.
    deadline: Duration,
    pulling: bool,
    over: bool,
    /// Running actions that the lease does not stop.
    unleased: u32,
    results: Vec<TaskResult>,
    reporting: bool,
}

impl World {
    pub fn add_executors(&mut self) {
        let mut pools = vec![DEFAULT_POOL; self.dice.pick(&[2, 2, 3])];
        pools.extend(self.workload.has_edge_pool().then_some(EDGE_POOL));
        let namesakes = self.dice.percent(15);
        for (number, pool) in pools.into_iter().enumerate() {
            let name = format!("executor{number}");
            let executor = Executor {
                name: if namesakes { "executor" } else { &name }.into(),
                pool: pool.into(),
                asked: (number == 2 && self.dice.percent(30)).then_some(0),
                concurrency: self.dice.pick(&[1, 2, 8]),
                ..Executor::default()
            };
            let machine = self.add_machine(name);
            self.executors.insert(machine, executor);
        }
    }

    fn executor(&mut self, me: Process) -> &mut Executor {
        self.executors.get_mut(&me.machine).expect("it is an executor")
    }

    fn tenure(&mut self, id: TenureId) -> &mut Tenure {
        self.tenures.get_mut(&id).expect("tenures are never forgotten")
    }

    pub fn start_executor(&mut self, machine: usize) {
        let me = self.process(machine);
        self.executor(me).draining = false;
        self.load_routes(me);
        self.begin_search(me, None);
    }

    pub fn load_routes(&mut self, me: Process) {
        self.executor(me).routes = self.workload.config.actions.keys().cloned().collect();
    }

    /// Its guards stop what is idempotent.
    pub fn executor_gone(&mut self, machine: usize) {
        for tenure in self.tenures.values_mut().filter(|it| it.owner.machine == machine) {
            tenure.pulling = false;
        }
        self.stop_actions(Verdict::Interrupted, |it| {
            it.owner.machine == machine && it.task.idempotent
        });
    }

    /// The first signal, or with `abort` the second too.
    pub fn drain(&mut self, me: Process, abort: bool) {
        self.executor(me).draining = true;
        for tenure in self.tenures.values().filter(|tenure| tenure.owner == me) {
            tenure.ledger.close();
        }
        self.stop_actions(Verdict::Interrupted, |action| abort && action.owner == me);
    }

    fn begin_search(&mut self, me: Process, former: Option<u32>) {
        let executor = self.executor(me);
        let slot_picker = SlotPicker::new(executor.name.clone(), executor.asked, former);
        self.search(me, slot_picker);
    }

    fn search(&mut self, me: Process, mut slot_picker: SlotPicker) {
        if self.executor(me).draining {
            return match self
                .tenures
                .values()
                .any(|it| it.owner == me && it.ledger.unfinished() > 0)
            {
                true => self.sleep(me, WHILE_REPORTING, move |world| world.search(me, slot_picker)),
                false => self.exit(me.machine),
            };
        }
        let pool = self.executor(me).pool.clone();
        let slots = self.workload.config.rules.pools[&pool];
        let range = (pool.clone(), 0)..(pool.clone(), u32::MAX);
        let look = |world: &mut Self| {
            Vec::from_iter(world.broker.leases.range(range).map(|(_, entry)| entry.clone()))
        };
        self.persist(me, look, move |world, entries| match slot_picker.choose(&entries, slots) {
            SlotChoice::Claim { slot, revision } => {
                let id = TenureId(world.tenures.len() as u64 + 1);
                let tenure = Tenure {
                    owner: me,
                    slot: (pool, slot),
                    holder: LeaseHolder::new(id, revision),
                    ledger: Ledger::default(),
                    deadline: Duration::ZERO,
                    pulling: false,
                    over: false,
                    unleased: 0,
                    results: Vec::new(),
                    reporting: false,
                };
                world.tenures.insert(id, tenure);
                world.keep_lease(me, id);
            }
            SlotChoice::Await { .. } | SlotChoice::StandBy => {
                world.sleep(me, LOOK_EVERY, move |world| world.search(me, slot_picker));
            }
        });
    }

    fn share_status(&mut self, id: TenureId) -> LeaseStatus {
        let now = self.now;
        let tenure = self.tenure(id);
        let status = tenure.holder.status(now);
        match status {
            LeaseStatus::Holding { until } => {
                (tenure.deadline, tenure.pulling) = (until, !tenure.over)
            }
            LeaseStatus::Lost(_) => {
                tenure.deadline = Duration::ZERO;
                self.stop_actions(Verdict::Interrupted, |it| it.tenure == id && it.task.idempotent);
            }
            LeaseStatus::Claiming | LeaseStatus::Refused => {}
        }
        status
    }

    /// Claims, renews, and in the end releases.
    fn keep_lease(&mut self, me: Process, id: TenureId) {
        let (status, draining) = (self.share_status(id), self.executor(me).draining);
        let tenure = self.tenure(id);
        tenure.over |= match status {
            LeaseStatus::Claiming | LeaseStatus::Holding { .. } => {
                draining && tenure.ledger.unfinished() == 0
            }
            LeaseStatus::Refused | LeaseStatus::Lost(_) => true,
        };
        if !tenure.over {
            let holding = self.holding(me, id);
            return self.write_lease(me, id, LeaseState::Held(holding));
        }
        tenure.pulling = false;
        let (started_below, slot) = (tenure.ledger.close(), tenure.slot.1);
        if tenure.ledger.unfinished() > tenure.unleased as usize {
            self.sleep(me, WHILE_REPORTING, move |world| world.keep_lease(me, id));
        } else if tenure.holder.can_release() {
            self.write_lease(me, id, LeaseState::Released { started_below });
        } else {
            self.begin_search(me, Some(slot));
        }
    }

    fn holding(&self, me: Process, id: TenureId) -> Holding {
        let (executor, ledger) = (&self.executors[&me.machine], &self.tenures[&id].ledger);
        let earlier = self.tenures.iter().filter(|(other, it)| it.owner == me && **other != id);
        let taken = earlier.map(|(_, tenure)| tenure.unleased).sum();
        Holding {
            protocol: keylane_model::Protocol::CURRENT,
            duration: self.workload.config.lease,
            room: if executor.draining { 0 } else { executor.concurrency.saturating_sub(taken) },
            routes: executor.routes.clone(),
            reported_below: ledger.reported_below(),
            received_below: ledger.received_below(),
        }
    }

    fn write_lease(&mut self, me: Process, id: TenureId, state: LeaseState) {
        let (now, duration) = (self.now, self.workload.config.lease);
        let (name, (pool, slot)) = (self.executor(me).name.clone(), self.tenure(id).slot.clone());
        let releases = matches!(state, LeaseState::Released { .. });
        let control = Control::Lease(Lease { pool, slot, tenure: id, name, state });
        let expect = Expect::LastOnSubject(self.tenure(id).holder.begin_write(now, duration));
        self.call(
            me,
            move |world| world.store_control(control, expect),
            move |world, answer| {
                let now = world.now;
                let holder = &mut world.tenure(id).holder;
                match answer {
                    Some(Ok(_)) if releases => return world.begin_search(me, Some(slot)),
                    Some(Ok(revision)) => holder.handle_stored(now, revision),
                    Some(Err(last)) => holder.handle_conflict(now, last.as_ref()),
                    None => holder.handle_unknown(now),
                }
                let due = holder.due();
                let due = match world.share_status(id) {
                    LeaseStatus::Holding { until } if !releases => due.min(until),
                    _ => now,
                };
                world.sleep(me, due.saturating_sub(now), move |world| world.keep_lease(me, id));
            },
        );
    }
}
