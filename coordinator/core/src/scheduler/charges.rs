//! Charges each task's running time to its tenant, which decides whose turn is next.
//!
//! A new leader knows nothing of the tasks that were already running, and starts all tenants level.

use std::collections::BTreeMap;

use keylane_model::{Seq, Time};

use super::lines::{Charge, Lines};

#[derive(Default)]
pub struct Charges {
    running: BTreeMap<Seq, Running>,
    ended: Vec<Running>,
}

struct Running {
    since: Time,
    /// In its pool's line, and in the line of a gate if it waited at one.
    charges: (Charge, Option<Charge>),
}

impl Charges {
    pub fn start(&mut self, seq: Seq, charges: (Charge, Option<Charge>), now: Time) {
        self.running.insert(seq, Running { since: now, charges });
    }

    pub fn end(&mut self, seq: Seq) {
        self.ended.extend(self.running.remove(&seq));
    }

    /// Call it once the events behind the ended tasks are queued, so that a tenant with one busy key
    /// is not taken for a new one each time.
    pub fn settle_ended(&mut self, lines: &mut Lines, now: Time) {
        for Running { since, charges: (in_pool, at_gate) } in self.ended.drain(..) {
            at_gate.into_iter().chain([in_pool]).for_each(|it| lines.settle(it, now.since(since)));
        }
    }

    /// Without this, long tasks would cost their tenant nothing until they end.
    pub fn charge_running(&mut self, lines: &mut Lines, now: Time) {
        for Running { since, charges: (in_pool, at_gate) } in self.running.values_mut() {
            for charge in at_gate.iter_mut().chain([in_pool]) {
                lines.charge_at_least(charge, now.since(*since));
            }
        }
    }
}
