//! Long runs of quick events on one key, and the controls and faults that meet their chains.
//!
//! A chain lasts for a fraction of a second, so a fault at a random time would seldom meet one.

use std::time::Duration;

use keylane_model::{
    Event,
    wire::{Command, Target},
};

use super::payload::Payload;
use crate::{
    check::Action,
    plan::{Fault, Strain},
    world::{Role, World},
};

const RUN: usize = 30;
/// The percentage of starts in a chain at which something happens to it.
const UPSETS: u32 = 25;

impl World {
    pub(super) fn plan_busy_keys(&mut self) {
        for key in ["k0", "k1", "k0", "k1", "k2", "k3"] {
            self.during_storm(move |world| {
                let event =
                    |_| Event { key: Some(key.into()), ..world.event("r0", Payload::default(), 0) };
                let events = Vec::from_iter((0..RUN).map(event));
                world.post(events, true);
            });
        }
    }

    /// Call it when an action starts on this machine.
    pub fn upset_chain(&mut self, executor: usize, action: &Action) {
        let state = &self.check.state;
        let chain = state.chains().of(&action.key).filter(|it| !it.recalled && it.links.len() > 5);
        let last = chain.and_then(|chain| state.lanes().event(chain.links.back()?.seq));
        let Some(last) = last.map(|event| event.id.clone()) else { return };
        if self.plan.strain != Strain::BusyKeys || !self.dice.percent(UPSETS) {
            return;
        }
        let key = Target::Key((*action.key).into());
        let pause = self.dice.pick(&[Duration::ZERO, Duration::from_millis(2)]);
        self.after(pause, move |world| match world.dice.within(0..13) {
            _ if !world.is_stormy() => {}
            0..3 => {
                world.command(Command::Pause(key.clone()));
                let pause = world.dice.millis(50..500);
                world.calm_from = world.calm_from.max(world.now + pause);
                world.after(pause, |world| world.command(Command::Resume(key)));
            }
            3..6 => world.command(Command::Cancel { id: last }),
            6 => world.spread(vec![Payload { priority: 5, ..Payload::default() }; 18]),
            7 => world.install(world.workload.files.second.clone()),
            8 => {
                let machines = world.machines.iter().enumerate();
                let coordinators = machines.filter(|(_, it)| matches!(it.role, Role::Coordinator));
                let coordinator = world.dice.any(coordinators.map(|(index, _)| index));
                world.strike(coordinator.expect("there is one"), Fault::Crash);
            }
            9..12 => world.strike(executor, Fault::Crash),
            _ => {
                let faults = [Fault::Freeze, Fault::Cut, Fault::Drain, Fault::Abort];
                let fault = world.dice.pick(&faults);
                world.strike(executor, fault);
            }
        });
    }
}
