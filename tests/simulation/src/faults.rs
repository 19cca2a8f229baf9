//! What goes wrong. Each seed has only some kinds, so that no kind hides another.

use crate::{
    dice::Dice,
    world::{STORM, World},
};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    Freeze,
    Cut,
    Outage,
    ClockJump,
    Drain,
    Abort,
}

pub struct Faults {
    kinds: Vec<Fault>,
    /// Percentages of messages.
    pub lossy: u32,
    pub slow: u32,
    /// One step in so many is a process's last for a while.
    fragile: Option<u32>,
}

impl Faults {
    pub fn new(dice: &mut Dice) -> Self {
        use Fault::*;
        let mut kinds = vec![Crash, Freeze, Cut, Outage, ClockJump, Drain, Abort];
        kinds.retain(|_| dice.percent(55));
        Self {
            kinds,
            lossy: dice.pick(&[0, 0, 2, 8]),
            slow: dice.pick(&[0, 5, 40]),
            fragile: dice.pick(&[None, None, Some(400), Some(80)]),
        }
    }
}

impl World {
    pub fn plan_faults(&mut self) {
        for _ in 0..self.dice.within(0..12) {
            let Some(fault) = self.dice.any(self.faults.kinds.iter().copied()) else { return };
            let at = self.dice.millis(0..STORM.as_millis() as u32);
            let machine = self.dice.within(0..self.machines.len() as u32) as usize;
            self.after(at, move |world| world.strike(machine, fault));
        }
    }

    /// A process is mostly idle, so faults at random times would seldom fall inside a protocol.
    pub fn strike_between_steps(&mut self, machine: usize) {
        if self.is_stormy() && self.faults.fragile.is_some_and(|it| self.dice.within(0..it) == 0) {
            let fault = self.dice.pick(&[Fault::Crash, Fault::Freeze]);
            self.strike(machine, fault);
        }
    }

    fn strike(&mut self, machine: usize, fault: Fault) {
        if !self.machines[machine].up {
            return;
        }
        let (me, until) = (self.process(machine), self.now + self.dice.millis(100..5000));
        trace!(self, "FAULT {fault:?} on {}; if it lasts, until {until:.4?}", self.name(me));
        let is_coordinator = self.coordinators.contains_key(&machine);
        match fault {
            Fault::Crash => self.exit(machine),
            Fault::Freeze => self.machines[machine].frozen_until = until,
            Fault::Cut => self.machines[machine].cut_until = until,
            Fault::Outage => self.machines.iter_mut().for_each(|it| it.cut_until = until),
            Fault::ClockJump => {
                self.machines[machine].skew = i64::from(self.dice.within(0..8_000_000)) - 4_000_000;
            }
            Fault::Drain | Fault::Abort if is_coordinator => {
                self.sleep(me, Default::default(), move |world| world.resign(me));
            }
            Fault::Drain | Fault::Abort => self.sleep(me, Default::default(), move |world| {
                world.drain(me, matches!(fault, Fault::Abort));
            }),
        }
    }
}
