//! What the pipeline is asked to do: its configs, its senders and its operator.

mod config;
mod operator;
mod senders;

use std::rc::Rc;

pub use config::{EDGE_POOL, GROUP};
use keylane_config::Config;
use keylane_model::wire::Capacity;
pub use senders::{BAD_POOL, Payload, REPLAYED, SERIAL};

use crate::{
    dice::Dice,
    world::{STORM, World},
};

pub struct Workload {
    files: [String; 2],
    first: Rc<Config>,
    /// The one on disk.
    pub config: Rc<Config>,
    pub capacity: Capacity,
    keys: u32,
    /// Percentages of actions.
    pub failing: u32,
    pub slow: u32,
    /// Events stored in INBOX, each copy counted.
    stored: u64,
    ids: u64,
}

impl Workload {
    pub fn new(dice: &mut Dice) -> Self {
        let files = config::files(dice);
        let first = Rc::new(config::parse(&files[0]));
        let capacity = Capacity {
            ids: 100_000,
            keys: 100_000,
            waiting_bytes: dice.pick(&[1500, 1 << 30, 1 << 30, 1 << 30]),
            dead_letters: dice.pick(&[2, 1000, 1000]),
            dead_bytes: 1 << 30,
        };
        Self {
            config: first.clone(),
            keys: dice.pick(&[1, 2, 3, 6]),
            failing: dice.pick(&[0, 10, 40]),
            slow: dice.pick(&[0, 10, 40]),
            stored: 0,
            ids: 0,
            files,
            first,
            capacity,
        }
    }

    pub fn has_edge_pool(&self) -> bool {
        self.files.iter().any(|file| file.contains("pool = "))
    }
}

impl World {
    pub fn plan_workload(&mut self) {
        trace!(self, "the config:\n{}", self.workload.files[0]);
        let storm = 0..STORM.as_millis() as u32;
        for _ in 0..self.dice.within(3..16) {
            let at = self.dice.millis(storm.clone());
            self.after(at, Self::send_burst);
        }
        for _ in 0..self.dice.pick(&[0, 4, 16]) {
            let at = self.dice.millis(storm.clone());
            self.after(at, Self::meddle);
        }
        if self.dice.percent(30) {
            let at = self.dice.millis(storm);
            self.after(at, |world| {
                trace!(world, "the config is now:\n{}", world.workload.files[1]);
                world.reload(Rc::new(config::parse(&world.workload.files[1])));
            });
            // Events of a removed route wait for it to come back.
            self.after(STORM, |world| world.reload(world.workload.first.clone()));
        }
        self.after(STORM, Self::clear_up);
    }

    fn reload(&mut self, config: Rc<Config>) {
        self.workload.config = config;
        for machine in 0..self.machines.len() {
            let (me, pause) = (self.process(machine), self.dice.millis(0..1000));
            match self.coordinators.contains_key(&machine) {
                _ if !self.machines[machine].up => {}
                true => self.sleep(me, pause, move |world| world.send_rules(me, |_| {})),
                false => self.sleep(me, pause, move |world| world.load_routes(me)),
            }
        }
    }
}
