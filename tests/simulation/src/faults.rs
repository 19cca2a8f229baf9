//! What goes wrong with machines and the broker. `network` loses and delays single messages.

use std::time::Duration;

use crate::{
    plan::{Fault, Strain},
    services::{INGEST, OPERATOR},
    world::{Role, World},
};

/// How long the client takes to notice that a connection has gone silent.
const NOTICED_AFTER: Duration = Duration::from_secs(3);

impl World {
    pub fn plan_faults(&mut self) {
        for _ in 0..self.dice.within(0..12) {
            let Some(fault) = self.dice.any(self.plan.faults.iter().copied()) else { break };
            let machine = self.dice.within(INGEST as u32..self.machines.len() as u32) as usize;
            self.during_storm(move |world| world.strike(machine, fault));
        }
        if self.plan.loses_power {
            self.during_storm(|world| world.strike(OPERATOR, Fault::PowerCut));
        }
        if self.plan.strain == Strain::Absence {
            self.during_storm(Self::keep_coordinators_away);
        }
    }

    /// A process is mostly idle, so faults at random times would seldom fall inside a protocol.
    pub fn strike_between_steps(&mut self, machine: usize) {
        let fragile = self.plan.fragile.filter(|_| self.is_stormy() && machine != OPERATOR);
        if fragile.is_some_and(|steps| self.dice.within(0..steps) == 0) {
            let fault = self.dice.pick(&[Fault::Crash, Fault::Freeze]);
            self.strike(machine, fault);
        }
    }

    fn keep_coordinators_away(&mut self) {
        let until = self.now + self.dice.millis(30_000..60_000);
        trace!(self, "FAULT no coordinator until {until:.3?}");
        self.calm_from = self.calm_from.max(until);
        for machine in 0..self.machines.len() {
            if matches!(self.machines[machine].role, Role::Coordinator) {
                self.machines[machine].away_until = until;
                self.exit(machine);
            }
        }
    }

    pub fn strike(&mut self, index: usize, fault: Fault) {
        let until = self.now + self.dice.millis(100..6000);
        trace!(self, "FAULT {fault:?} on {}, until {until:.3?}", self.machines[index].name);
        self.workload.disturbed = true;
        let machine = &mut self.machines[index];
        let Some(process) = &mut machine.process else { return };
        match fault {
            Fault::Crash => {
                // What it had just sent may still be in its buffers.
                machine.epoch += u64::from(self.dice.percent(50));
                self.exit(index);
            }
            Fault::Freeze => {
                (machine.frozen_until, process.was_frozen) = (until, true);
                self.calm_from = self.calm_from.max(until);
            }
            Fault::Cut => {
                let unnoticed = self.dice.pick(&[Duration::ZERO, NOTICED_AFTER]);
                self.cut(index, unnoticed, until);
            }
            Fault::Outage => self.restart_broker(until),
            Fault::PowerCut => {
                self.restart_broker(until);
                let since = self.now.saturating_sub(self.dice.millis(100..3000));
                if self.broker.lose_tails(crate::plan::EPOCH + since, &mut self.dice) {
                    self.check.writes_lost(&self.broker);
                }
            }
            Fault::ClockJump => {
                machine.skew = i64::from(self.dice.within(0..8_000_000)) - 4_000_000;
                process.set_skew(machine.skew);
            }
            Fault::Drain | Fault::Abort => self.signal(index, fault == Fault::Abort),
        }
    }

    fn restart_broker(&mut self, until: Duration) {
        (0..self.machines.len()).for_each(|machine| self.cut(machine, Duration::ZERO, until));
        self.broker.restart();
    }
}
