//! Requests to the broker: late, lost, or carried out with nobody told.

use std::time::Duration;

use crate::world::{Process, World};

pub const TIMEOUT: Duration = Duration::from_millis(400);

impl World {
    pub fn latency(&mut self) -> Duration {
        match self.is_stormy() && self.dice.percent(self.faults.slow) {
            true => self.dice.millis(5..150),
            false => self.dice.millis(0..3),
        }
    }

    /// Whether one message between the machine and the broker goes astray.
    pub fn drops(&mut self, machine: usize) -> bool {
        self.now < self.machines[machine].cut_until
            || (self.is_stormy() && self.dice.percent(self.faults.lossy))
    }

    /// `request` runs at the broker, at most once. `reply` gets `None` after a time-out, when the
    /// request may have run, or may yet run, even after its sender has died.
    pub fn call<T: 'static>(
        &mut self,
        me: Process,
        request: impl FnOnce(&mut Self) -> T + 'static,
        reply: impl FnOnce(&mut Self, Option<T>) + 'static,
    ) {
        if self.drops(me.machine) {
            if self.dice.percent(50) {
                let mended = self.machines[me.machine].cut_until.saturating_sub(self.now);
                let late = mended + self.dice.millis(0..3000);
                self.after(late, |world| drop(request(world)));
            }
            return self.sleep(me, TIMEOUT, |world| reply(world, None));
        }
        let there = self.latency();
        self.after(there, move |world| {
            let answer = request(world);
            let (back, answer) = match world.drops(me.machine) {
                true => (TIMEOUT - there, None),
                false => (world.latency(), Some(answer)),
            };
            world.sleep(me, back, |world| reply(world, answer));
        });
    }

    /// Repeats a request until it is answered, so it may run many times.
    pub fn persist<T: 'static>(
        &mut self,
        me: Process,
        request: impl FnOnce(&mut Self) -> T + Clone + 'static,
        reply: impl FnOnce(&mut Self, T) + 'static,
    ) {
        self.call(me, request.clone(), move |world, answer| match answer {
            Some(answer) => reply(world, answer),
            None => world.persist(me, request, reply),
        });
    }
}
