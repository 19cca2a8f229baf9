//! What one tenure remembers of its tasks, with no I/O.
//!
//! - A number starts at most once, however often and in whatever order it arrives.
//! - A task is unfinished from its arrival until its result is *stored*.
//! - A WORK message is given back for its ack only when none of its tasks is unfinished.
//! - A chained task's result is queued after that of the success which let it start.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use dashmap::DashMap;
use keylane_model::{
    Safeguard,
    wire::{After, Order, Task, TaskResult, Verdict},
};
use tokio_util::sync::CancellationToken;

use super::chain::{ChainWait, Signals, Successes};

/// What to do about an order.
#[derive(Debug)]
pub enum Instruction {
    /// Run the task, stop it if the token is cancelled, and report it. A chained one waits first.
    Start(Box<Task>, CancellationToken, Option<ChainWait>),
    /// Report this, and run nothing.
    Report(TaskResult),
}

#[derive(Debug)]
pub struct HandledWork<M> {
    pub instructions: Vec<Instruction>,
    /// The message, if it may be acked already.
    pub ack: Option<M>,
}

/// `M` stands for a WORK message. Two deliveries of one message are equal.
pub struct Ledger<M> {
    received: Mutex<ReceivedNumbers>,
    unfinished: DashMap<u64, Unfinished<M>>,
}

#[derive(Default)]
struct ReceivedNumbers {
    below: u64,
    /// Numbers that came ahead of a gap.
    ahead: BTreeSet<u64>,
    started_below: u64,
    closed: bool,
    successes: Successes,
}

struct Unfinished<M> {
    cancel: CancellationToken,
    /// The WORK messages that named this task. A message's unfinished tasks share it, and the last
    /// of them to finish returns it to be acked.
    messages: Vec<Arc<M>>,
    signals: Signals,
}

impl ReceivedNumbers {
    /// Whether the number is new.
    fn insert(&mut self, number: u64) -> bool {
        if number != self.below {
            return number > self.below && self.ahead.insert(number);
        }
        self.below += 1;
        while self.ahead.remove(&self.below) {
            self.below += 1;
        }
        true
    }
}

impl<M> Default for Ledger<M> {
    fn default() -> Self {
        Self { received: Mutex::default(), unfinished: DashMap::new() }
    }
}

impl<M: Clone + PartialEq> Ledger<M> {
    pub fn handle_work(&self, message: M, orders: Vec<Order>) -> HandledWork<M> {
        let message = Arc::new(message);
        let mut received = self.received();
        let mut instructions = Vec::with_capacity(orders.len());
        let mut redelivered = false;
        for order in orders {
            // An order that brings no task gives the verdict for one that was never seen.
            let (number, seq, fence, task) = match order {
                Order::Run(task) => (task.number, task.seq, task.fence, Ok(task)),
                Order::Cancel { number, seq, fence } => {
                    (number, seq, fence, Err(Verdict::Cancelled))
                }
                Order::Recall { number, seq, fence } => {
                    (number, seq, fence, Err(Verdict::NotStarted))
                }
            };
            if received.insert(number) || !Safeguard::TaskDedupe.holds() {
                let (cancel, mut signals) = (CancellationToken::new(), Signals::default());
                let report =
                    |verdict| Instruction::Report(TaskResult::bare(number, seq, fence, verdict));
                instructions.push(match task {
                    Err(verdict) => report(verdict),
                    Ok(_) if received.closed => report(Verdict::NotStarted),
                    Ok(task) => {
                        received.started_below = received.started_below.max(number + 1);
                        let wait = task
                            .after
                            .map(|after| self.wait(after, &mut signals, &received.successes));
                        Instruction::Start(task, cancel.clone(), wait)
                    }
                });
                let entry = Unfinished { cancel, messages: vec![message.clone()], signals };
                self.unfinished.insert(number, entry);
            } else if let Some(mut entry) = self.unfinished.get_mut(&number) {
                if let Err(verdict) = task {
                    entry.signals.recall();
                    if verdict == Verdict::Cancelled {
                        entry.cancel.cancel();
                    }
                }
                if entry.messages.contains(&message) {
                    redelivered = true;
                } else {
                    entry.messages.push(message.clone());
                }
            }
        }
        HandledWork { instructions, ack: Arc::into_inner(message).filter(|_| !redelivered) }
    }

    fn wait(&self, after: After, own: &mut Signals, successes: &Successes) -> ChainWait {
        let entry = |number| self.unfinished.get_mut(&number);
        let success = entry(after.succeeded).map(|mut it| it.signals.success());
        let success = success.unwrap_or_else(|| successes.success(after.succeeded));
        let stored = after.stored.filter(|_| Safeguard::ChainWait.holds());
        let stored = stored.and_then(entry).map(|mut it| it.signals.stored());
        ChainWait { success, stored, recalled: own.recalled() }
    }

    /// Passes the result to `queue`, and only then lets the task that is chained behind it go on.
    pub fn handle_ended(&self, result: TaskResult, queue: impl FnOnce(TaskResult)) {
        let succeeded = result.verdict == Verdict::Done;
        // Holding the entry keeps the result from being noted as stored in between.
        let entry = self.unfinished.get_mut(&result.number);
        queue(result);
        if let Some(mut entry) = entry {
            entry.signals.end(succeeded);
        }
    }

    /// The results of these tasks are stored. Returns the messages to ack.
    pub fn handle_stored(&self, numbers: impl IntoIterator<Item = u64>) -> Vec<M> {
        let mut received = self.received();
        let finished = numbers.into_iter().filter_map(|number| self.unfinished.remove(&number));
        let messages = finished.flat_map(|(number, task)| {
            received.successes.note_stored(number, &task.signals);
            task.messages
        });
        messages.filter_map(Arc::into_inner).collect()
    }

    /// From now on new tasks are handed back, as are chained ones that still wait. Returns the
    /// `started_below` of the release.
    pub fn close(&self) -> u64 {
        let mut received = self.received();
        self.unfinished.iter_mut().for_each(|mut task| task.signals.recall());
        received.closed = true;
        received.started_below
    }

    /// The messages that need an in-progress ack, in the order of their tasks.
    pub fn in_progress(&self) -> Vec<M> {
        let mut listed = HashSet::new();
        let mut by_number = BTreeMap::new();
        for task in &self.unfinished {
            let copies = task.messages.iter().map(|own| (Arc::as_ptr(own), M::clone(own)));
            by_number.insert(*task.key(), copies.collect::<Vec<_>>());
        }
        let all = by_number.into_values().flatten();
        all.filter_map(|(identity, message)| listed.insert(identity).then_some(message)).collect()
    }

    pub fn received_below(&self) -> u64 {
        self.received().below
    }

    pub fn reported_below(&self) -> u64 {
        // Read this first, so that every task below it is either in the map or finished.
        let received = self.received_below();
        self.unfinished.iter().map(|task| *task.key()).fold(received, u64::min)
    }

    pub fn is_unfinished(&self, number: u64) -> bool {
        self.unfinished.contains_key(&number)
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished.len()
    }

    fn received(&self) -> MutexGuard<'_, ReceivedNumbers> {
        self.received.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use keylane_model::{Cause, Fence, Seq};
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn run(number: u64) -> Order {
        Order::Run(Box::new(Task {
            number,
            route: "r".into(),
            key: "k".into(),
            id: "i".into(),
            seq: Seq(number + 1),
            attempt: 1,
            fence: Fence(number + 100),
            idempotent: true,
            cause: Cause { root: 1, path: vec!["r".into()] },
            member: None,
            tenant: None,
            grace: None,
            previous: None,
            keeps_result: false,
            after: None,
            batch: false,
            batch_ids: None,
            id_scope: None,
            inputs: Vec::new(),
        }))
    }

    fn cancel(number: u64) -> Order {
        Order::Cancel { number, seq: Seq(number + 1), fence: Fence(number + 100) }
    }

    #[test]
    fn a_message_is_acked_only_after_its_last_result_is_stored() {
        let ledger = Ledger::default();
        assert_eq!(ledger.handle_work("a", vec![run(0), run(1)]).ack, None);
        assert!(ledger.handle_stored([1]).is_empty());
        let again = ledger.handle_work("a", vec![run(0), run(1)]);
        assert!(again.instructions.is_empty() && again.ack.is_none());
        assert_eq!((ledger.in_progress(), ledger.reported_below()), (vec!["a"], 0));
        assert_eq!(ledger.handle_stored([0]), ["a"]);
        assert_eq!(ledger.handle_work("b", vec![run(0)]).ack, Some("b"));
        assert_eq!(ledger.reported_below(), 2);
    }

    #[test]
    fn a_cancel_stops_its_task_or_takes_its_place() {
        let ledger = Ledger::default();
        let instructions = ledger.handle_work("a", vec![run(0), cancel(1), run(1)]).instructions;
        let [Instruction::Start(_, token, _), Instruction::Report(result)] = &instructions[..]
        else {
            panic!("{instructions:?}")
        };
        assert_eq!(*result, TaskResult::bare(1, Seq(2), Fence(101), Verdict::Cancelled));
        assert!(!token.is_cancelled());
        assert!(ledger.handle_work("b", vec![cancel(0)]).instructions.is_empty());
        assert!(token.is_cancelled());
    }

    #[test]
    fn a_closed_ledger_hands_back_only_what_it_never_saw() {
        let ledger = Ledger::default();
        ledger.handle_work("a", vec![run(0)]);
        assert_eq!(ledger.close(), 1);
        let instructions = ledger.handle_work("b", vec![run(0), run(1)]).instructions;
        let [Instruction::Report(result)] = &instructions[..] else { panic!("{instructions:?}") };
        assert_eq!(*result, TaskResult::bare(1, Seq(2), Fence(101), Verdict::NotStarted));
        assert_eq!(ledger.close(), 1);
    }

    /// Gives the ledger a chained task, and returns a way to ask whether that may start yet.
    fn chain(
        ledger: &Ledger<u64>,
        number: u64,
        stored: Option<u64>,
    ) -> impl FnMut() -> Option<bool> + use<> {
        let Order::Run(mut task) = run(number) else { unreachable!() };
        task.after = Some(After { succeeded: number - 1, stored });
        let instruction = ledger.handle_work(number, vec![Order::Run(task)]).instructions.pop();
        let Some(Instruction::Start(_, _, Some(wait))) = instruction else {
            panic!("{instruction:?}")
        };
        let mut passes = Box::pin(wait.passes());
        move || passes.as_mut().now_or_never()
    }

    fn end(ledger: &Ledger<u64>, number: u64, verdict: Verdict) {
        ledger.handle_ended(TaskResult::bare(number, Seq(0), Fence(0), verdict), drop);
    }

    #[test]
    fn a_chained_task_waits_for_a_success_and_for_the_stored_result_that_it_names() {
        let ledger = Ledger::default();
        ledger.handle_work(0, vec![run(0)]);
        let (mut ahead, mut behind) = (chain(&ledger, 1, None), chain(&ledger, 2, Some(0)));
        assert_eq!(ahead(), None);
        end(&ledger, 0, Verdict::Done);
        assert_eq!(ahead(), Some(true));
        end(&ledger, 1, Verdict::Done);
        assert_eq!(behind(), None);
        ledger.handle_stored([0]);
        assert_eq!(behind(), Some(true));

        end(&ledger, 2, Verdict::Done);
        ledger.handle_stored([1, 2]);
        assert_eq!(chain(&ledger, 3, Some(2))(), Some(true), "it came after that was stored");
    }

    #[test]
    fn a_chained_task_is_handed_back_after_a_failure_a_gap_a_recall_or_the_close() {
        let ledger = Ledger::default();
        ledger.handle_work(0, vec![run(0), run(2), run(6), run(8)]);
        let mut waiting = chain(&ledger, 1, Some(0));
        [0, 2].into_iter().for_each(|number| end(&ledger, number, Verdict::FailedForGood));
        assert_eq!(waiting(), Some(false));
        ledger.handle_stored([2]);
        assert_eq!(chain(&ledger, 3, Some(2))(), Some(false));
        assert_eq!(chain(&ledger, 5, None)(), Some(false));

        let (mut recalled, mut closed) = (chain(&ledger, 7, None), chain(&ledger, 9, None));
        ledger.handle_work(10, vec![Order::Recall { number: 7, seq: Seq(8), fence: Fence(107) }]);
        assert_eq!((recalled(), closed()), (Some(false), None));
        ledger.close();
        assert_eq!(closed(), Some(false));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_order_of_deliveries_starts_each_task_once(
            messages in vec(vec(0..12u64, 1..5), 8),
            script in vec((0..8usize, 0..12u64), 0..40),
        ) {
            let ledger = Ledger::default();
            let (mut started, mut stored) = (BTreeSet::new(), BTreeSet::new());
            for (message, finish) in script {
                let orders = messages[message].iter().copied().map(run).collect();
                let handled = ledger.handle_work(message, orders);
                for instruction in handled.instructions {
                    let Instruction::Start(task, ..) = instruction else { panic!("{instruction:?}") };
                    prop_assert!(started.insert(task.number));
                }
                let mut acked = Vec::from_iter(handled.ack);
                if started.contains(&finish) && stored.insert(finish) {
                    acked.extend(ledger.handle_stored([finish]));
                }
                for message in acked {
                    prop_assert!(messages[message].iter().all(|number| stored.contains(number)));
                }
                let first_gap = |set: &BTreeSet<u64>| (0..).find(|number| !set.contains(number));
                prop_assert_eq!(Some(ledger.received_below()), first_gap(&started));
                prop_assert_eq!(Some(ledger.reported_below()), first_gap(&stored));
            }
        }
    }
}
