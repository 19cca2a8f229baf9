//! Starting and ending the product's services, as a supervisor would.

use std::{pin::Pin, sync::atomic::Ordering::Relaxed, time::Duration};

use keylane_model::DEFAULT_POOL;
use keylane_service::{broker::Broker, service::Service};
use tokio::sync::{mpsc, watch};

use crate::{
    dice::Dice,
    process::Process,
    workload::{actions, config::EDGE_POOL},
    world::{Role, World},
};

pub const OPERATOR: usize = 0;
pub const INGEST: usize = 1;

type Main = Pin<Box<dyn Future<Output = anyhow::Result<()>> + Send>>;

impl World {
    /// The operator creates the streams and lowers their caps. Then all else starts.
    pub fn set_up(&mut self) {
        self.add_machine("operator".into(), Role::Operator);
        self.boot(OPERATOR);
        self.tick_broker();
    }

    fn begin(&mut self, operator: Broker) {
        self.workload.operator = Some(operator);
        self.plan.caps.into_iter().for_each(|(asset, cap)| self.broker.set_cap(asset, cap));
        self.add_machine("ingest".into(), Role::Ingest);
        for number in 0..self.dice.pick(&[1, 2, 2, 3]) {
            self.add_machine(format!("coordinator{number}"), Role::Coordinator);
        }
        self.add_executors();
        for machine in INGEST..self.machines.len() {
            let pause = self.dice.millis(0..500);
            self.after(pause, move |world| world.boot(machine));
        }
        self.plan_workload();
        self.plan_faults();
    }

    fn add_executors(&mut self) {
        let mut pools = vec![DEFAULT_POOL; self.dice.pick(&[2, 2, 3])];
        pools.extend(self.workload.has_edge_pool().then_some(EDGE_POOL));
        let namesakes = self.dice.percent(15);
        for (number, pool) in pools.into_iter().enumerate() {
            let name = format!("executor{number}");
            let options = keylane_executor::Options {
                name: Some(if namesakes { "executor" } else { &name }.into()),
                pool: pool.into(),
                slot: (number == 2 && self.dice.percent(30)).then_some(0),
                concurrency: if self.plan.strain.is_crowd() {
                    1
                } else {
                    self.dice.pick(&[1, 2, 8])
                },
                handlers: actions::handlers(&self.plan, self.machines.len(), &self.calls),
            };
            self.add_machine(name, Role::Executor(options));
        }
    }

    fn boot(&mut self, index: usize) {
        let away_until = self.machines[index].away_until;
        if self.now < away_until {
            return self.at(away_until, move |world| world.boot(index));
        }
        trace!(self, "{} starts", self.machines[index].name);
        let (reloads, config) = watch::channel(self.workload.config.clone());
        let (drain, abort, health) = Default::default();
        let service = Service { config, drain, abort, health };
        let process = Process::new(self.now, Dice::new(self.dice.nonce()));
        let machine = &mut self.machines[index];
        process.set_skew(machine.skew);
        process.wire().connected.store(self.now >= machine.cut_until, Relaxed);
        (machine.process, machine.service) = (Some(process), Some((service.clone(), reloads)));

        let (main, calls) = (self.main(index, service.clone()), self.calls.clone());
        let supervised = async move {
            let ended = main.await;
            let (drained, aborted) = (service.drain.is_cancelled(), service.abort.is_cancelled());
            assert!(aborted || (drained && ended.is_ok()), "a service gave up: {ended:?}");
            calls.push(move |world| world.exit(index));
        };
        self.hand(index, || drop(tokio::spawn(supervised)));
    }

    fn main(&mut self, index: usize, service: Service) -> Main {
        match self.machines[index].role.clone() {
            Role::Operator => {
                let calls = self.calls.clone();
                Box::pin(async move {
                    let broker = Broker::open(&service.config(), "operator").await?;
                    calls.push(|world| world.begin(broker));
                    std::future::pending().await
                })
            }
            Role::Ingest => {
                let (sender, requests) = mpsc::unbounded_channel();
                self.ingest = Some(sender);
                Box::pin(keylane_ingest::store_only::run(service, self.spool.clone(), requests))
            }
            Role::Coordinator => {
                let options = keylane_coordinator::Options { name: self.process_name(index) };
                Box::pin(keylane_coordinator::run(service, options))
            }
            Role::Executor(options) => Box::pin(keylane_executor::run(service, options)),
        }
    }

    fn process_name(&self, index: usize) -> String {
        format!("{}.{}", self.machines[index].name, self.machines[index].life)
    }

    /// The first signal, and with `abort` the second one too.
    pub fn signal(&mut self, index: usize, abort: bool) {
        let Some((service, _)) = self.machines[index].service.clone() else { return };
        self.check.resigning.insert(self.process_name(index));
        self.hand(index, move || {
            service.drain.cancel();
            abort.then(|| service.abort.cancel());
        });
    }

    /// Ends the machine's process, which its supervisor starts again.
    pub fn exit(&mut self, index: usize) {
        let Some(process) = self.machines[index].process.take() else { return };
        process.kill();
        trace!(self, "{} is gone", self.machines[index].name);
        let machine = &mut self.machines[index];
        (machine.service, machine.frozen_until) = (None, Duration::ZERO);
        machine.life += 1;
        machine.arrivals.clear();
        let pause = self.dice.millis(0..3000);
        self.calm_from = self.calm_from.max(self.now + pause);
        self.after(pause, move |world| world.boot(index));
    }
}
