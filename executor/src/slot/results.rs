//! Stores a tenure's results, one pack in flight, and only then acks their WORK messages.

use std::sync::{Arc, Weak};

use keylane_common::{
    broker::{Expect, Retry},
    codec,
    limits::{OUTPUT_BYTES, PACK_BYTES},
    model::TenureId,
    wire::{Control, TaskResult},
};
use tokio::sync::{Notify, mpsc};

use super::{Context, intake::Receipt};
use crate::{ledger::Ledger, meters};

/// The most that a result's numbers and lengths take.
const FIXED_BYTES: usize = 64;

pub(super) struct Reporter {
    pub executor: Weak<Context>,
    pub tenure: TenureId,
    pub ledger: Arc<Ledger<Receipt>>,
    pub queue: mpsc::UnboundedReceiver<TaskResult>,
    pub stored: Arc<Notify>,
}

/// Outlasts the lease, for late results.
pub(super) async fn run(reporter: Reporter) {
    let Reporter { executor, tenure, ledger, mut queue, stored } = reporter;
    let mut retry = Retry::new("cannot store results; keeping them");
    let tasks = metrics::gauge!(meters::TASKS);
    while let Some(first) = queue.recv().await {
        // Tasks that are ready to end join this pack.
        tokio::task::yield_now().await;
        let results = pack(first, &mut queue);
        let numbers: Vec<u64> = results.iter().map(|result| result.number).collect();
        let payload = codec::encode(&Control::Results { tenure, results });
        let broker = loop {
            let Some(executor) = executor.upgrade() else { return };
            let broker = executor.broker.clone();
            let timeout = keylane_common::lease::write_timeout(executor.service.config().lease);
            let subject = broker.subjects().results();
            // Copies would pile up in the client, to be stored all at once on reconnecting.
            let attempt = match broker.is_connected() {
                true => {
                    let broker = broker.with_timeout(timeout * 2);
                    broker.store(&subject, payload.clone(), Expect::Anything).await
                }
                false => Err(super::lease::disconnected()),
            };
            match attempt {
                Ok(_) => break broker,
                Err(error) => {
                    executor.doubt_streams.notify_one();
                    retry.failed(&error).await;
                }
            }
        };
        retry.succeeded();
        tasks.decrement(numbers.len() as f64);
        for receipt in ledger.handle_stored(numbers) {
            receipt.ack(&broker).await;
        }
        stored.notify_waiters();
    }
}

fn pack(first: TaskResult, queue: &mut mpsc::UnboundedReceiver<TaskResult>) -> Vec<TaskResult> {
    let size = |result: &TaskResult| FIXED_BYTES + result.error.len() + result.output.len();
    let mut bytes = size(&first);
    let mut results = vec![first];
    while bytes + 2 * (OUTPUT_BYTES + FIXED_BYTES) <= PACK_BYTES
        && let Ok(result) = queue.try_recv()
    {
        bytes += size(&result);
        results.push(result);
    }
    results
}

#[cfg(test)]
mod tests {
    use keylane_common::wire::Verdict;

    use super::*;

    #[test]
    fn a_pack_of_the_largest_results_fits_one_message() {
        let largest = TaskResult {
            number: u64::MAX,
            seq: u64::MAX,
            fence: u64::MAX,
            verdict: Verdict::Failed { retry_after: Some(std::time::Duration::MAX) },
            error: "e".repeat(OUTPUT_BYTES),
            output: "o".repeat(OUTPUT_BYTES),
        };
        let (sender, mut queue) = mpsc::unbounded_channel();
        (0..1000).for_each(|_| sender.send(largest.clone()).unwrap());
        let results = pack(largest, &mut queue);
        assert_eq!(results.len() + queue.len(), 1001);
        let size = codec::encode(&Control::Results { tenure: u64::MAX, results }).len();
        assert!((PACK_BYTES / 2..=PACK_BYTES).contains(&size), "{size}");
    }
}
