//! What really runs, and the leases and results that CONTROL really holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use keylane_model::{
    Fence, Seq, TenureId, Text,
    wire::{Command, Control, Lease, LeaseState, Order, Verdict, Work},
};
use serde_json::Value;

use super::{Action, Checker};

#[derive(Default)]
pub struct Executors {
    /// By pool and slot.
    holders: BTreeMap<(Text, u32), TenureId>,
    /// With when that was stored.
    ended: BTreeMap<TenureId, Duration>,
    /// With whether it was stored before its tenure ended.
    results: BTreeMap<Fence, (Verdict, bool)>,
    /// By key: the highest fence that has started, and the highest exclusive one.
    fences: BTreeMap<Text, (Fence, Fence)>,
    cancelled: BTreeSet<Text>,
}

impl Executors {
    pub fn has_ended(&self, tenure: TenureId) -> bool {
        self.ended.contains_key(&tenure)
    }

    pub fn ended_at(&self, tenure: TenureId) -> Duration {
        self.ended[&tenure]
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
    pub(super) fn control_stored(&mut self, control: &Control) {
        match control {
            Control::Results { tenure, results } => {
                let timely = !self.executors.has_ended(*tenure);
                for result in results {
                    let succeeded = self.dispatches.get(&result.fence).map(|it| it.succeeded);
                    let is_true = result.verdict != Verdict::Done || succeeded == Some(true);
                    assert!(is_true, "P1: seq {} is reported done, but is not", result.seq);
                    self.executors.results.entry(result.fence).or_insert((result.verdict, timely));
                }
            }
            Control::Lease(lease) => self.lease_stored(lease),
            Control::Command { .. } => panic!("a command does not say who gave it"),
            Control::Request { token, request } => {
                let command = &request.command;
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
        executors.ended.entry(tenure).or_insert(self.clock);
        executors.holders.retain(|_, holder| *holder != tenure);
    }

    pub fn action_started(&mut self, action: &Action) {
        if self.has_lost_writes {
            return;
        }
        let Action { seq, fence, slot, .. } = *action;
        let dispatch = self.dispatches.get_mut(&fence).expect("P6: a task that was not committed");
        assert!(!dispatch.started, "P2: seq {seq} starts twice with fence {fence}");
        dispatch.started = true;
        assert_eq!((seq, slot), (dispatch.seq, dispatch.slot), "P6: a task differs from its fact");
        let tenure = dispatch.tenure;
        assert!(
            !self.executors.has_ended(tenure),
            "P6: tenure {tenure} starts a task after its end"
        );

        let event = self.event(seq);
        assert_eq!(
            (&action.id, &action.key),
            (&event.id, &event.key),
            "P2: seq {seq} changed its name"
        );
        assert!(self.has_its_input(action), "P1: seq {seq} is given another event's input");
        assert_eq!(action.cause.path.len(), event.depth + 1, "P7: seq {seq} lost its lineage");

        let shared = event.shared == Some(true);
        let (any, exclusive) = self.executors.fences.entry(action.key.clone()).or_default();
        assert!(fence > if shared { *exclusive } else { *any }, "P3: seq {seq} starts out of turn");
        (*any, *exclusive) = (fence.max(*any), if shared { *exclusive } else { fence });
        self.event_mut(seq).last_started = fence;
        self.link_started(seq, fence);
        self.group.action_started(action);
    }

    /// It gets its body or element, or for a batch an array of them.
    fn has_its_input(&self, action: &Action) -> bool {
        let input = |seq: &Seq| {
            let origin = self.event(*seq).origin.as_ref()?;
            Some(origin.element.map_or(origin.sent.body.clone(), |at| at.to_string().into()))
        };
        let seqs = [&action.seq].into_iter().chain(&self.event(action.seq).batch);
        let Some(inputs) = seqs.map(input).collect::<Option<Vec<_>>>() else { return true };
        let json = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap_or_default();
        // A report may have been rendered before the clock went back, which moves these times.
        let report = |bytes: &[u8]| {
            let mut report = Some(json(bytes)).filter(|it| it["outcome"] == "stuck")?;
            (report["received"], report["until"]) = Default::default();
            Some(report)
        };
        inputs == [action.body.clone()]
            || report(&action.body).is_some_and(|it| Some(it) == report(&inputs[0]))
            || json(&action.body) == Value::from_iter(inputs.iter().map(|input| json(input)))
    }

    /// A frozen action does no harm, so two overlap only if the older has an effect after the newer
    /// has started.
    pub fn action_has_effect(&mut self, fence: Fence) {
        if self.has_lost_writes {
            return;
        }
        let dispatch = &self.dispatches[&fence];
        let (seq, tenure, event) = (dispatch.seq, dispatch.tenure, self.event(dispatch.seq));
        let outlives = dispatch.idempotent && self.executors.has_ended(tenure);
        assert!(!outlives, "P5: seq {seq} still runs after tenure {tenure} has ended");
        let (any, exclusive) = self.executors.fences[&event.key];
        let rival =
            if event.shared == Some(true) { exclusive.max(event.last_started) } else { any };
        assert!(rival <= fence || dispatch.waived, "P3: seq {seq} overlaps fence {rival}");
    }

    pub fn action_succeeded(&mut self, action: &Action) {
        if !self.has_lost_writes {
            self.dispatches.entry(action.fence).and_modify(|it| it.succeeded = true);
            self.group.action_succeeded(action);
        }
    }

    pub(super) fn work_acked(&self, work: &Work) {
        for order in work.orders.iter().filter(|_| !self.executors.has_ended(work.tenure)) {
            let fence = match order {
                Order::Run(task) => task.fence,
                Order::Cancel { fence, .. } | Order::Recall { fence, .. } => *fence,
            };
            assert!(
                self.executors.verdict(fence).is_some(),
                "P1: acked before its result is stored"
            );
        }
    }
}
