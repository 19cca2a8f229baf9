//! What one tenure remembers of its tasks, with no I/O.
//!
//! - A number starts at most once, however often and in whatever order it arrives.
//! - A task is unfinished from its arrival until its result is *stored*.
//! - A WORK message is given back for its ack only when none of its tasks is unfinished.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use dashmap::DashMap;
use keylane_model::{
    Safeguard,
    wire::{Order, Task, TaskResult, Verdict},
};
use tokio_util::sync::CancellationToken;

/// What to do about an order.
#[derive(Debug)]
pub enum Instruction {
    /// Run the task, stop it if the token is cancelled, and report it.
    Start(Box<Task>, CancellationToken),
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
}

struct Unfinished<M> {
    cancel: CancellationToken,
    /// The WORK messages that named this task. A message's unfinished tasks share it, and the last
    /// of them to finish returns it to be acked.
    messages: Vec<Arc<M>>,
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
            let (number, seq, fence, task) = match order {
                Order::Run(task) => (task.number, task.seq, task.fence, Some(task)),
                Order::Cancel { number, seq, fence } => (number, seq, fence, None),
            };
            if received.insert(number) || !Safeguard::TaskDedupe.holds() {
                let cancel = CancellationToken::new();
                let entry = Unfinished { cancel: cancel.clone(), messages: vec![message.clone()] };
                self.unfinished.insert(number, entry);
                instructions.push(match task {
                    None => Instruction::Report(TaskResult::bare(
                        number,
                        seq,
                        fence,
                        Verdict::Cancelled,
                    )),
                    Some(_) if received.closed => Instruction::Report(TaskResult::bare(
                        number,
                        seq,
                        fence,
                        Verdict::NotStarted,
                    )),
                    Some(task) => {
                        received.started_below = received.started_below.max(number + 1);
                        Instruction::Start(task, cancel)
                    }
                });
            } else if let Some(mut entry) = self.unfinished.get_mut(&number) {
                if task.is_none() {
                    entry.cancel.cancel();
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

    /// The results of these tasks are stored. Returns the messages to ack.
    pub fn handle_stored(&self, numbers: impl IntoIterator<Item = u64>) -> Vec<M> {
        let finished = numbers.into_iter().filter_map(|number| self.unfinished.remove(&number));
        finished.flat_map(|(_, task)| task.messages).filter_map(Arc::into_inner).collect()
    }

    /// From now on new tasks are handed back. Returns the `started_below` of the release.
    pub fn close(&self) -> u64 {
        let mut received = self.received();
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
        let [Instruction::Start(_, token), Instruction::Report(result)] = &instructions[..] else {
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
                    let Instruction::Start(task, _) = instruction else { panic!("{instruction:?}") };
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
