//! Virtual time: an agenda of steps, and the machines that they run on.

use std::{collections::BTreeMap, time::Duration};

use keylane_model::{Fence, TenureId, Time};

use crate::{
    Options, Report, Sabotage,
    broker::Broker,
    check::Checker,
    coordinator::Coordinator,
    dice::Dice,
    executor::{Action, Executor, Tenure},
    faults::Faults,
    workload::Workload,
};

/// How long events are sent and faults happen.
pub const STORM: Duration = Duration::from_secs(10);
/// By when everything must have finished.
const END: Duration = Duration::from_secs(600);
const MOST_STEPS: u64 = 2_000_000;
const EPOCH: Time = Time(1_800_000_000_000_000);

pub type Step = Box<dyn FnOnce(&mut World)>;

/// One life of a machine's process. Its steps end with it, and wait while it is frozen.
#[derive(Clone, Copy, PartialEq)]
pub struct Process {
    pub machine: usize,
    life: u64,
}

#[derive(Default)]
pub struct Machine {
    pub name: String,
    pub up: bool,
    life: u64,
    pub frozen_until: Duration,
    pub cut_until: Duration,
    /// How far its wall clock is off, in microseconds.
    pub skew: i64,
}

pub struct World {
    pub options: Options,
    pub dice: Dice,
    pub now: Duration,
    agenda: BTreeMap<(Duration, u64), (Option<Process>, Step)>,
    scheduled: u64,

    pub workload: Workload,
    pub faults: Faults,
    pub broker: Broker,
    pub check: Checker,
    pub machines: Vec<Machine>,
    /// Both by machine.
    pub coordinators: BTreeMap<usize, Coordinator>,
    pub executors: BTreeMap<usize, Executor>,
    pub tenures: BTreeMap<TenureId, Tenure>,
    pub actions: BTreeMap<Fence, Action>,
    pub finished: bool,
}

impl World {
    pub fn new(seed: u64, options: Options) -> Self {
        let mut dice = Dice::new(seed);
        Self {
            workload: Workload::new(&mut dice),
            faults: Faults::new(&mut dice),
            check: Checker::default(),
            options,
            dice,
            now: Duration::ZERO,
            agenda: BTreeMap::new(),
            scheduled: 0,
            broker: Broker::default(),
            machines: Vec::new(),
            coordinators: BTreeMap::new(),
            executors: BTreeMap::new(),
            tenures: BTreeMap::new(),
            actions: BTreeMap::new(),
            finished: false,
        }
    }

    pub fn run(mut self) -> Report {
        self.add_coordinators();
        self.add_executors();
        self.plan_workload();
        self.plan_faults();
        let mut steps = 0;
        while !self.finished {
            let ((at, _), (owner, step)) = self.agenda.pop_first().expect("services never idle");
            (self.now, steps) = (at, steps + 1);
            assert!(at < END && steps < MOST_STEPS, "P7: no progress: {}", self.check.backlog());
            match owner {
                Some(owner) if owner != self.process(owner.machine) => {}
                Some(owner) if self.is_frozen(owner.machine) => {
                    self.schedule(self.machines[owner.machine].frozen_until, Some(owner), step);
                }
                Some(owner) => {
                    step(&mut self);
                    self.strike_between_steps(owner.machine);
                }
                None => step(&mut self),
            }
        }
        self.check.at_the_end(&self.broker);
        Report { steps, events: self.check.admitted(), reached: self.check.reached }
    }

    pub fn schedule(&mut self, at: Duration, owner: Option<Process>, step: Step) {
        self.scheduled += 1;
        self.agenda.insert((at.max(self.now), self.scheduled), (owner, step));
    }

    /// A step that no crash or freeze affects.
    pub fn after(&mut self, pause: Duration, step: impl FnOnce(&mut Self) + 'static) {
        self.schedule(self.now + pause, None, Box::new(step));
    }

    pub fn sleep(&mut self, me: Process, pause: Duration, step: impl FnOnce(&mut Self) + 'static) {
        self.schedule(self.now + pause, Some(me), Box::new(step));
    }

    pub fn add_machine(&mut self, name: String) -> usize {
        self.machines.push(Machine { name, ..Machine::default() });
        let (machine, pause) = (self.machines.len() - 1, self.dice.millis(0..500));
        self.after(pause, move |world| world.boot(machine));
        machine
    }

    pub fn boot(&mut self, machine: usize) {
        trace!(self, "{} starts", self.machines[machine].name);
        self.machines[machine].up = true;
        match self.coordinators.contains_key(&machine) {
            true => self.start_coordinator(machine),
            false => self.start_executor(machine),
        }
    }

    /// Ends the machine's process, which its supervisor starts again.
    pub fn exit(&mut self, machine: usize) {
        trace!(self, "{} is gone", self.machines[machine].name);
        self.renew(machine);
        (self.machines[machine].up, self.machines[machine].frozen_until) = (false, self.now);
        match self.coordinators.get_mut(&machine) {
            Some(coordinator) => *coordinator = Coordinator::Loading,
            None => self.executor_gone(machine),
        }
        let pause = self.dice.millis(0..3000);
        self.after(pause, move |world| world.boot(machine));
    }

    pub fn process(&self, machine: usize) -> Process {
        Process { machine, life: self.machines[machine].life }
    }

    /// Drops every step that the machine's process was waiting for.
    pub fn renew(&mut self, machine: usize) -> Process {
        self.machines[machine].life += 1;
        self.process(machine)
    }

    pub fn name(&self, me: Process) -> &str {
        &self.machines[me.machine].name
    }

    pub fn is_frozen(&self, machine: usize) -> bool {
        self.now < self.machines[machine].frozen_until
    }

    pub fn is_stormy(&self) -> bool {
        self.now < STORM
    }

    pub fn true_time(&self) -> Time {
        EPOCH + self.now
    }

    pub fn sabotages(&self, safeguard: Sabotage) -> bool {
        self.options.sabotage == Some(safeguard)
    }
}
