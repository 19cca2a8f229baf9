//! What really runs, and the leases and results that CONTROL really holds.

use std::collections::{BTreeMap, BTreeSet};

use keylane_model::{
    Fence, TenureId, Text,
    wire::{Command, Control, Lease, LeaseState, Order, Task, Verdict, Work},
};

use super::Checker;
use crate::broker::Slot;

#[derive(Default)]
pub struct Executors {
    holders: BTreeMap<Slot, TenureId>,
    ended: BTreeSet<TenureId>,
    /// With whether it was stored before its tenure ended.
    results: BTreeMap<Fence, (Verdict, bool)>,
    running: BTreeSet<Fence>,
    /// By key: the highest fence that has started, and the highest exclusive one.
    fences: BTreeMap<Text, (Fence, Fence)>,
    cancelled: BTreeSet<Text>,
}

impl Executors {
    pub fn has_ended(&self, tenure: TenureId) -> bool {
        self.ended.contains(&tenure)
    }

    pub fn verdict(&self, fence: Fence) -> Option<Verdict> {
        self.results.get(&fence).map(|(verdict, _)| *verdict)
    }

    pub fn timely_verdict(&self, fence: Fence) -> Option<Verdict> {
        self.results.get(&fence).filter(|(_, timely)| *timely).map(|(verdict, _)| *verdict)
    }

    /// By its own id, or by that of the message that it was split from.
    pub fn was_cancelled(&self, id: &str) -> bool {
        let message = id.rsplit_once('#').map_or(id, |(message, _)| message);
        self.cancelled.contains(id) || self.cancelled.contains(message)
    }
}

impl Checker {
    pub fn control_stored(&mut self, control: &Control) {
        match control {
            Control::Results { tenure, results } => {
                let timely = !self.executors.has_ended(*tenure);
                for result in results {
                    self.executors.results.entry(result.fence).or_insert((result.verdict, timely));
                }
            }
            Control::Lease(lease) => self.lease_stored(lease),
            Control::Command { token, command } => {
                if let Command::Cancel { id } = command {
                    self.executors.cancelled.insert(id.clone());
                }
                if !self.obeyed.contains(token) {
                    self.commands.insert(*token, command.clone());
                }
            }
            Control::Rules { .. } => {}
        }
    }

    fn lease_stored(&mut self, lease: &Lease) {
        let (tenure, slot) = (lease.tenure, (lease.pool.clone(), lease.slot));
        let executors = &mut self.executors;
        if let LeaseState::Held(_) = lease.state {
            assert!(!executors.has_ended(tenure), "P6: tenure {tenure} renews after its end");
            let holder = *executors.holders.entry(slot).or_insert(tenure);
            assert_eq!(holder, tenure, "P5: a slot has two holders");
            return;
        }
        for fence in &executors.running {
            let dispatch = &self.dispatches[fence];
            let outlives = dispatch.tenure == tenure && dispatch.idempotent;
            assert!(!outlives, "P5: tenure {tenure} ends while its seq {} runs", dispatch.seq);
        }
        executors.ended.insert(tenure);
        executors.holders.retain(|_, holder| *holder != tenure);
    }

    pub fn action_started(&mut self, tenure: TenureId, task: &Task) {
        let Task { seq, fence, .. } = *task;
        let dispatch = self.dispatches.get_mut(&fence).expect("P6: a task that was not committed");
        assert!(!dispatch.started, "P2: seq {seq} starts twice with fence {fence}");
        dispatch.started = true;
        let committed = (dispatch.seq, dispatch.tenure, dispatch.idempotent);
        assert_eq!((seq, tenure, task.idempotent), committed, "P6: a task differs from its fact");
        assert!(
            !self.executors.has_ended(tenure),
            "P6: tenure {tenure} starts a task after its end"
        );

        let event = &self.events[seq.0 as usize - 1];
        assert_eq!(
            (&task.id, &task.key),
            (&event.id, &event.key),
            "P2: seq {seq} changed its name"
        );
        let inputs = [&seq].into_iter().chain(&event.batch).map(|&seq| &self.event(seq).input);
        assert!(task.inputs.iter().eq(inputs), "P1: seq {seq} is given another event's input");
        assert_eq!(task.cause.path.len(), event.depth + 1, "P7: seq {seq} lost its lineage");

        let shared = event.shared == Some(true);
        let running = self.executors.running.iter().map(|fence| &self.dispatches[fence]);
        for other in running.filter(|it| !it.waived && self.event(it.seq).key == event.key) {
            let beside = shared && other.seq != seq && self.event(other.seq).shared == Some(true);
            assert!(beside, "P3: seq {seq} overlaps seq {} on {}", other.seq, event.key);
        }
        let (any, exclusive) = self.executors.fences.entry(event.key.clone()).or_default();
        assert!(fence > if shared { *exclusive } else { *any }, "P3: seq {seq} starts out of turn");
        (*any, *exclusive) = (fence.max(*any), if shared { *exclusive } else { fence });
        self.executors.running.insert(fence);
        self.group.action_started(task);
    }

    pub fn action_ended(&mut self, task: &Task, verdict: Verdict) {
        self.executors.running.remove(&task.fence);
        self.group.action_ended(task, verdict);
    }

    pub fn work_acked(&self, work: &Work) {
        for order in work.orders.iter().filter(|_| !self.executors.has_ended(work.tenure)) {
            let fence = match order {
                Order::Run(task) => task.fence,
                Order::Cancel { fence, .. } => *fence,
            };
            assert!(
                self.executors.verdict(fence).is_some(),
                "P1: acked before its result is stored"
            );
        }
    }
}
