//! Stores a tenure's results, one pack in flight, and only then acks their WORK messages.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use keylane_model::{
    Protocol, Safeguard, TenureId,
    limits::PACK_BYTES,
    wire::{Control, TaskResult},
};
use keylane_service::broker::{Ack, BrokerError, Expect, Receipt, Retry};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::timeout,
};

use super::ledger::Ledger;
use crate::{metrics, state::ExecutorState, tenure::Tenure};

/// The most bytes that a result takes besides its error and output.
const FIXED_BYTES: usize = 64;
/// How long acks wait to travel with the next pack. An ack that empties WORK has the broker replace
/// a file, which costs more than all the rest of a task.
const ACKS_WAIT: Duration = Duration::from_millis(20);

struct Reporter {
    executor: Weak<ExecutorState>,
    tenure: TenureId,
    leader_protocol: watch::Receiver<Protocol>,
    ledger: Arc<Ledger<Receipt>>,
    queue: mpsc::UnboundedReceiver<TaskResult>,
    stored: Arc<Notify>,
}

/// Stores the results in `queue` for as long as the tenure is remembered. That is longer than its
/// lease holds, because an action that is not idempotent may end after the lease is lost.
pub(crate) fn spawn_reporter(
    executor: &Arc<ExecutorState>,
    tenure: &Tenure,
    queue: mpsc::UnboundedReceiver<TaskResult>,
) {
    tokio::spawn(run(Reporter {
        executor: Arc::downgrade(executor),
        tenure: tenure.id,
        leader_protocol: tenure.leader_protocol.subscribe(),
        ledger: tenure.ledger.clone(),
        queue,
        stored: tenure.stored.clone(),
    }));
}

async fn run(reporter: Reporter) {
    let Reporter { executor, tenure, leader_protocol, ledger, mut queue, stored } = reporter;
    let mut retry = Retry::new("cannot store results; keeping them");
    let tasks = metrics::tasks();
    let (mut unacked, mut held_over) = (Vec::new(), None);
    loop {
        let next = match held_over.take() {
            Some(result) => Ok(Some(result)),
            None if unacked.is_empty() => Ok(queue.recv().await),
            None => timeout(ACKS_WAIT, queue.recv()).await,
        };
        let Ok(Some(first)) = next else {
            ack(&executor, &mut unacked).await;
            if next.is_ok() {
                return;
            }
            continue;
        };
        // Yield, so that tasks that are about to end can join this pack.
        tokio::task::yield_now().await;
        let results;
        (results, held_over) = pack(first, &mut queue);
        let numbers: Vec<u64> = results.iter().map(|result| result.number).collect();
        let payload = Control::encode_results(tenure, results, *leader_protocol.borrow());
        if !Safeguard::ResultBeforeAck.holds() {
            unacked.extend(ledger.in_progress());
        }
        ack(&executor, &mut unacked).await;
        loop {
            let Some(executor) = executor.upgrade() else { return };
            let broker = executor.broker.clone();
            let write_timeout = crate::lease::write_timeout(executor.service.config().lease);
            let subject = broker.subjects().results();
            // Do not send while disconnected: the client would queue each try and send them all on
            // reconnecting.
            let attempt = match broker.is_connected() {
                true => {
                    let broker = broker.with_timeout(write_timeout * 2);
                    broker.store(&subject, payload.clone(), Expect::Anything).await
                }
                false => Err(BrokerError::disconnected()),
            };
            match attempt {
                Ok(_) => break,
                Err(error) => {
                    executor.check_streams.notify_one();
                    retry.failed(&error).await;
                }
            }
        }
        retry.succeeded();
        tasks.decrement(numbers.len() as f64);
        unacked = ledger.handle_stored(numbers);
        if executor.upgrade().is_some_and(|executor| executor.service.drain.is_cancelled()) {
            ack(&executor, &mut unacked).await;
        }
        stored.notify_waiters();
    }
}

async fn ack(executor: &Weak<ExecutorState>, receipts: &mut Vec<Receipt>) {
    let Some(executor) = executor.upgrade() else { return receipts.clear() };
    for receipt in receipts.drain(..) {
        // A lost ack only leads to a redelivery, which the ledger recognises.
        let _ = executor.broker.ack(receipt, Ack::Done).await;
    }
}

/// The results for one message, and the first that did not fit.
fn pack(
    first: TaskResult,
    queue: &mut mpsc::UnboundedReceiver<TaskResult>,
) -> (Vec<TaskResult>, Option<TaskResult>) {
    let size = |TaskResult { error, output, result, .. }: &TaskResult| {
        FIXED_BYTES + error.len() + output.len() + result.as_ref().map_or(0, |it| it.size())
    };
    let mut bytes = FIXED_BYTES + size(&first);
    let mut results = vec![first];
    while let Ok(result) = queue.try_recv() {
        bytes += size(&result);
        if bytes > PACK_BYTES {
            return (results, Some(result));
        }
        results.push(result);
    }
    (results, None)
}

#[cfg(test)]
mod tests {
    use keylane_model::{
        ActionResult, Fence, Seq,
        limits::{OUTPUT_BYTES, RESULT_BYTES},
        wire::Verdict,
    };

    use super::*;

    #[test]
    fn a_pack_of_the_largest_results_fits_one_message() {
        for result in [None, Some(Arc::new(ActionResult::new(vec![0; RESULT_BYTES])))] {
            let largest = TaskResult {
                number: u64::MAX,
                seq: Seq(u64::MAX),
                fence: Fence(u64::MAX),
                verdict: Verdict::Failed { retry_after: Some(std::time::Duration::MAX) },
                error: "e".repeat(OUTPUT_BYTES),
                output: "o".repeat(OUTPUT_BYTES),
                timed_out: true,
                quick: false,
                result,
            };
            let (sender, mut queue) = mpsc::unbounded_channel();
            (0..1000).for_each(|_| sender.send(largest.clone()).unwrap());
            let (results, held_over) = pack(largest, &mut queue);
            assert_eq!(results.len() + held_over.iter().count() + queue.len(), 1001);
            let size =
                Control::encode_results(TenureId(u64::MAX), results, Protocol::CURRENT).len();
            assert!((PACK_BYTES / 2..=PACK_BYTES).contains(&size), "{size}");
        }
    }
}
