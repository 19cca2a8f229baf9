//! From a WORK message to its ack: deliveries, actions under their guards, and results.

use std::time::Duration;

use keylane_executor::ledger::{Instruction, Ledger};
use keylane_model::{
    Fence, TenureId,
    wire::{Control, Task, TaskResult, Verdict, Work},
};
use keylane_service::broker::Expect;
use tokio_util::sync::CancellationToken;

use crate::{
    Sabotage,
    broker::Slot,
    world::{Process, World},
};

/// Nothing is marked as in progress, so a long task's message comes again and again.
const ACK_WAIT: Duration = Duration::from_millis(1000);
/// How long an action takes to die after its deadline.
const DYING: Duration = Duration::from_millis(100);

pub struct Action {
    pub(super) owner: Process,
    pub(super) tenure: TenureId,
    pub(super) task: Box<Task>,
    cancel: CancellationToken,
}

impl World {
    pub fn store_work(&mut self, slot: Slot, work: Work) {
        let message = self.append(|broker| &mut broker.work, (slot, work));
        self.deliver(message);
    }

    /// To any that pulls from the slot, which may be a holder that has yet to learn of its loss.
    fn deliver(&mut self, message: u64) {
        let Some((slot, work)) = self.broker.work.messages.get(&message).cloned() else { return };
        self.after(ACK_WAIT, move |world| world.deliver(message));
        let pullers = self.tenures.iter().filter(|(_, it)| it.pulling && it.slot == slot);
        if let Some((id, me)) = self.dice.any(pullers.map(|(id, tenure)| (*id, tenure.owner)))
            && !self.drops(me.machine)
        {
            let pause = self.latency();
            self.sleep(me, pause, move |world| world.receive(me, id, message, work));
        }
    }

    fn receive(&mut self, me: Process, puller: TenureId, message: u64, work: Work) {
        let id = work.tenure;
        if !self.tenures[&puller].pulling {
            return;
        }
        if self.tenures[&id].owner != me {
            if self.now < self.tenures[&puller].deadline {
                self.ack(me, message);
            }
            return;
        }
        let forgetful = self.sabotages(Sabotage::TaskDedupe).then(Ledger::default);
        let mut handled = self.tenures[&id].ledger.handle_work(message, work.orders.clone());
        if let Some(ledger) = forgetful {
            handled.instructions = ledger.handle_work(message, work.orders).instructions;
        }
        for instruction in handled.instructions {
            match instruction {
                Instruction::Start(task, cancel) => {
                    self.start(Action { owner: me, tenure: id, task, cancel })
                }
                Instruction::Report(result) => self.report(id, result),
            }
        }
        self.stop_actions(Verdict::Cancelled, |action| action.cancel.is_cancelled());
        handled.ack.into_iter().for_each(|message| self.ack(me, message));
    }

    fn ack(&mut self, me: Process, message: u64) {
        let remove = move |world: &mut Self| {
            if let Some((_, work)) = world.broker.work.messages.remove(&message) {
                world.check.work_acked(&work);
            }
        };
        self.call(me, remove, |_, _| {});
    }

    fn start(&mut self, action: Action) {
        let (id, task) = (action.tenure, &action.task);
        if self.now >= self.tenures[&id].deadline
            || !self.executor(action.owner).routes.contains(&task.route)
        {
            return self.report(id, result(task, Verdict::NotStarted));
        }
        let Task { seq, fence, ref key, ref route, .. } = **task;
        trace!(self, "tenure {id} starts seq {seq} of {route} on {key}, fence {fence}");
        self.check.action_started(id, task);
        self.tenure(id).unleased += u32::from(!task.idempotent);
        self.actions.insert(fence, action);
        let slow = self.is_stormy() && self.dice.percent(self.workload.slow);
        let end = self.now + self.dice.millis(if slow { 300..6000 } else { 0..60 });
        self.guard(fence, end);
    }

    /// A guard is a process of its own, so it goes on while its executor is frozen.
    fn guard(&mut self, fence: Fence, end: Duration) {
        let Some(action) = self.actions.get(&fence) else { return };
        let leased = action.task.idempotent && !self.sabotages(Sabotage::LeaseDeadline);
        let dead_by = if leased { self.tenures[&action.tenure].deadline + DYING } else { end };
        if self.now < end.min(dead_by) {
            return self.after(end.min(dead_by) - self.now, move |world| world.guard(fence, end));
        }
        let failures = [
            Verdict::Failed { retry_after: None },
            Verdict::Failed { retry_after: None },
            Verdict::Failed { retry_after: Some(Duration::from_secs(1)) },
            Verdict::FailedForGood,
            Verdict::Invalid,
        ];
        let verdict = match self.is_stormy() && self.dice.percent(self.workload.failing) {
            _ if self.now < end => Verdict::Interrupted,
            true => self.dice.pick(&failures),
            false => Verdict::Done,
        };
        self.end_action(fence, verdict);
    }

    pub(super) fn stop_actions(&mut self, verdict: Verdict, picks: impl Fn(&Action) -> bool) {
        let picked = self.actions.iter().filter(|(_, action)| picks(action));
        for fence in Vec::from_iter(picked.map(|(fence, _)| *fence)) {
            self.end_action(fence, verdict);
        }
    }

    fn end_action(&mut self, fence: Fence, verdict: Verdict) {
        let Action { owner, tenure, task, .. } = self.actions.remove(&fence).expect("it runs");
        trace!(self, "tenure {tenure} ends seq {}, fence {fence}: {verdict:?}", task.seq);
        self.check.action_ended(&task, verdict);
        if verdict == Verdict::Done {
            self.echo(&task);
        }
        self.sleep(owner, Duration::ZERO, move |world| {
            world.tenure(tenure).unleased -= u32::from(!task.idempotent);
            world.report(tenure, result(&task, verdict));
        });
    }

    fn report(&mut self, id: TenureId, result: TaskResult) {
        self.tenure(id).results.push(result);
        self.store_results(id);
    }

    fn store_results(&mut self, id: TenureId) {
        let tenure = self.tenure(id);
        if tenure.reporting || tenure.results.is_empty() {
            return;
        }
        tenure.reporting = true;
        let (me, results) = (tenure.owner, std::mem::take(&mut tenure.results));
        let numbers = Vec::from_iter(results.iter().map(|result| result.number));
        if self.sabotages(Sabotage::ResultBeforeAck) {
            self.ack_stored(me, id, numbers.clone());
        }
        let control = Control::Results { tenure: id, results };
        self.persist(
            me,
            |world| world.store_control(control, Expect::Anything),
            move |world, _| {
                world.ack_stored(me, id, numbers);
                world.tenure(id).reporting = false;
                world.store_results(id);
            },
        );
    }

    fn ack_stored(&mut self, me: Process, id: TenureId, numbers: Vec<u64>) {
        for message in self.tenure(id).ledger.handle_stored(numbers) {
            self.ack(me, message);
        }
    }
}

fn result(task: &Task, verdict: Verdict) -> TaskResult {
    let (error, output) = Default::default();
    TaskResult { number: task.number, seq: task.seq, fence: task.fence, verdict, error, output }
}
