//! Virtual time: an agenda of steps, and the machines that they run on.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hasher},
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_nats::Message;
use keylane_config::Config;
use keylane_ingest::store_only::Request;
use keylane_model::Time;
use keylane_service::service::Service;
use tokio::sync::{mpsc, watch};

use crate::{
    broker::Broker,
    check::Checker,
    dice::Dice,
    plan::{EPOCH, Plan, STORM},
    process::Process,
    workload::state::Workload,
};

type Step = Box<dyn FnOnce(&mut World)>;
type Call = Box<dyn FnOnce(&mut World) + Send>;

/// How code inside a process reaches the world: each call is made once the process's step is over.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<Vec<Call>>>);

impl Calls {
    pub fn push(&self, call: impl FnOnce(&mut World) + Send + 'static) {
        self.0.lock().unwrap().push(Box::new(call));
    }
}

#[derive(Clone)]
pub enum Role {
    /// Runs the command line's queries and commands. No fault strikes it.
    Operator,
    Ingest,
    Coordinator,
    Executor(keylane_executor::Options),
}

pub struct Machine {
    pub name: String,
    pub role: Role,
    pub process: Option<Process>,
    /// What the process was started with.
    pub service: Option<(Service, watch::Sender<Arc<Config>>)>,
    /// Counts its processes.
    pub life: u64,
    /// Counts the times that all its messages in flight were lost.
    pub epoch: u64,
    /// By connection: when its last message arrives at the broker, and the last one from there.
    pub arrivals: BTreeMap<usize, [Duration; 2]>,
    pub frozen_until: Duration,
    pub cut_until: Duration,
    /// Its supervisor does not start it before this.
    pub away_until: Duration,
    pub skew: i64,
    next_step: Duration,
}

/// One connection of one process.
#[derive(Clone, Copy)]
pub struct Endpoint {
    pub machine: usize,
    pub life: u64,
    pub connection: usize,
}

pub struct World {
    pub tracing: bool,
    pub dice: Dice,
    pub plan: Plan,
    pub now: Duration,
    /// When the last fault is over.
    pub calm_from: Duration,
    agenda: BTreeMap<(Duration, u64), Step>,
    scheduled: u64,
    pub calls: Calls,
    pub traffic: DefaultHasher,

    pub machines: Vec<Machine>,
    pub broker: Broker,
    pub subscriptions: BTreeMap<String, Vec<(Endpoint, mpsc::UnboundedSender<Message>)>>,
    pub spool: PathBuf,
    pub ingest: Option<mpsc::UnboundedSender<Request>>,
    pub workload: Workload,
    pub check: Checker,
    pub finished: bool,
}

impl World {
    pub fn new(seed: u64, spool: PathBuf, tracing: bool) -> Self {
        let mut dice = Dice::new(seed);
        let plan = Plan::new(seed, &mut dice);
        Self {
            workload: Workload::new(&plan, &mut dice),
            now: Duration::ZERO,
            calm_from: STORM,
            agenda: BTreeMap::new(),
            scheduled: 0,
            calls: Calls::default(),
            traffic: DefaultHasher::new(),
            machines: Vec::new(),
            broker: Broker::default(),
            subscriptions: BTreeMap::new(),
            ingest: None,
            check: Checker::new(tracing),
            finished: false,
            tracing,
            dice,
            plan,
            spool,
        }
    }

    pub fn run(&mut self) {
        trace!(self, "{:?}", self.plan);
        self.set_up();
        while !self.finished {
            let ((at, _), step) = self.agenda.pop_first().expect("services never idle");
            self.now = at;
            step(self);
        }
    }

    pub fn digest(&self) -> u64 {
        self.traffic.finish()
    }

    pub fn at(&mut self, at: Duration, step: impl FnOnce(&mut Self) + 'static) {
        self.scheduled += 1;
        self.agenda.insert((at.max(self.now), self.scheduled), Box::new(step));
    }

    pub fn after(&mut self, pause: Duration, step: impl FnOnce(&mut Self) + 'static) {
        self.at(self.now + pause, step);
    }

    pub fn during_storm(&mut self, step: impl FnOnce(&mut Self) + 'static) {
        let at = self.dice.millis(0..STORM.as_millis() as u32);
        self.at(at, step);
    }

    pub fn is_stormy(&self) -> bool {
        self.now < STORM
    }

    pub fn true_time(&self) -> Time {
        EPOCH + self.now
    }

    pub fn add_machine(&mut self, name: String, role: Role) -> usize {
        let (life, epoch, arrivals, frozen_until, cut_until, away_until, skew) = Default::default();
        self.machines.push(Machine {
            name,
            role,
            process: None,
            service: None,
            life,
            epoch,
            arrivals,
            frozen_until,
            cut_until,
            away_until,
            skew,
            next_step: Duration::MAX,
        });
        self.machines.len() - 1
    }

    /// Has the machine's process do something as soon as it can, if it has one.
    pub fn hand(&mut self, machine: usize, input: impl FnOnce() + 'static) {
        let Some(process) = &mut self.machines[machine].process else { return };
        process.inputs.push(Box::new(input));
        self.step_by(machine, self.now);
    }

    fn step_by(&mut self, machine: usize, at: Duration) {
        let Machine { process: Some(process), frozen_until, next_step, .. } =
            &mut self.machines[machine]
        else {
            return;
        };
        let at = at.max(process.clock).max(*frozen_until);
        if at < *next_step {
            *next_step = at;
            self.at(at, move |world| world.step(machine));
        }
    }

    fn step(&mut self, index: usize) {
        let (now, machine) = (self.now, &mut self.machines[index]);
        if machine.next_step != now {
            return;
        }
        machine.next_step = Duration::MAX;
        let Some(process) = machine.process.as_mut().filter(|_| now >= machine.frozen_until) else {
            return self.step_by(index, now);
        };
        let span = || tracing::info_span!("", "{:.3} {}", now.as_secs_f64(), machine.name);
        let span = self.tracing.then(|| span().entered());
        let (outputs, life) = (process.step(now.max(process.clock)), machine.life);
        drop(span);
        let was_active = !outputs.is_empty();
        for (connection, output) in outputs {
            self.send_up(Endpoint { machine: index, life, connection }, output);
        }
        let calls = std::mem::take(&mut *self.calls.0.lock().unwrap());
        calls.into_iter().for_each(|call| call(self));
        if was_active {
            self.strike_between_steps(index);
        }
        // Nothing tells when its next timer is due. This is well within a lease's margin.
        let idle = self.dice.millis(10..120);
        self.step_by(index, now + idle);
    }
}
