//! Writes orders to WORK. Each tenure has its own writer, with one message in flight.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use keylane_core::{Address, InputRef};
use keylane_model::{
    Protocol, TenureId,
    limits::{PACK_BYTES, ROOM},
    subjects::Asset,
    wire::{Order, Work},
};
use keylane_service::broker::{Expect, Retry};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
};

use super::{work_ledger::WorkLedger, work_room::WorkRoom};
use crate::{context::Context, storage::input_loader::InputLoader};

const ORDERS_PER_FLUSH: usize = 512;
/// How often a writer that waits for room looks at WORK again.
const RECHECK: Duration = Duration::from_millis(100);

type QueuedOrder = (Order, Vec<InputRef>);

/// Asks the leader for the current place of an input that was not found at its old one.
pub type InputLookup = (InputRef, oneshot::Sender<Option<InputRef>>);

pub struct TaskWriters {
    context: Arc<Context>,
    loader: Arc<InputLoader>,
    lookups: mpsc::Sender<InputLookup>,
    room: Arc<WorkRoom>,
    /// Each writer's orders, and the number below which its executor has received every task.
    writers: BTreeMap<TenureId, (mpsc::Sender<QueuedOrder>, watch::Sender<u64>)>,
    running: JoinSet<()>,
}

impl TaskWriters {
    pub fn new(
        context: Arc<Context>,
        loader: Arc<InputLoader>,
        lookups: mpsc::Sender<InputLookup>,
    ) -> Self {
        let room = Arc::new(WorkRoom::new(context.clone()));
        Self { context, loader, lookups, room, writers: BTreeMap::new(), running: JoinSet::new() }
    }

    pub fn set_cap(&self, cap: u64) {
        self.room.set_cap(cap);
    }

    pub fn send(&mut self, to: Address, order: Order, refs: Vec<InputRef>) {
        let (writer, _) = self.writers.entry(to.tenure).or_insert_with(|| {
            let (sender, queue) = mpsc::channel(4 * ROOM as usize);
            let (receipts, received_below) = watch::channel(0);
            let writer = OrderWriter {
                context: self.context.clone(),
                loader: self.loader.clone(),
                lookups: self.lookups.clone(),
                room: self.room.clone(),
                subject: self.context.broker.subjects().work(&to.pool, to.slot),
                to,
                queue,
                received_below,
                runs: BTreeMap::new(),
                cancels: BTreeMap::new(),
                ledger: WorkLedger::default(),
            };
            self.running.spawn(writer.run());
            (sender, receipts)
        });
        // The queue fills only when orders are sent repeatedly. Dropping one is safe, because the
        // tenure's next lease renewal shows what it lacks.
        let _ = writer.try_send((order, refs));
        self.room.set_tenures(self.writers.len());
    }

    pub fn note_received(&self, tenure: TenureId, below: u64) {
        if let Some((_, receipts)) = self.writers.get(&tenure) {
            receipts.send_replace(below);
        }
    }

    pub fn end_tenure(&mut self, tenure: TenureId) {
        self.writers.remove(&tenure);
        self.room.set_tenures(self.writers.len());
        while self.running.try_join_next().is_some() {}
    }
}

struct OrderWriter {
    context: Arc<Context>,
    loader: Arc<InputLoader>,
    lookups: mpsc::Sender<InputLookup>,
    room: Arc<WorkRoom>,
    to: Address,
    subject: String,
    queue: mpsc::Receiver<QueuedOrder>,
    received_below: watch::Receiver<u64>,
    /// The orders still to write, by their task's number, so that one which is sent again while it
    /// waits is written once.
    runs: BTreeMap<u64, QueuedOrder>,
    cancels: BTreeMap<u64, Order>,
    ledger: WorkLedger,
}

impl OrderWriter {
    async fn run(mut self) {
        self.room.clear_once().await;
        let (mut retry, mut queued) = (Retry::new("cannot write to WORK"), Vec::new());
        let mut waits_for_room = false;
        while !self.queue.is_closed() {
            if waits_for_room || (self.runs.is_empty() && self.cancels.is_empty()) {
                tokio::select! {
                    biased;
                    _ = self.queue.recv_many(&mut queued, ORDERS_PER_FLUSH) => {}
                    _ = self.received_below.changed() => {}
                    () = tokio::time::sleep(RECHECK), if waits_for_room => {}
                }
            }
            queued.extend(std::iter::from_fn(|| self.queue.try_recv().ok()));
            queued.drain(..).for_each(|order| self.take(order));
            self.forget_received().await;
            waits_for_room =
                self.cancels.is_empty() && !self.runs.is_empty() && !self.has_room().await;
            if !waits_for_room && !self.queue.is_closed() {
                self.write_pack(&mut retry).await;
            }
        }
        // The tenure has ended, so purge its orders. The slot's next holder would discard them, but
        // the slot may never be held again.
        self.purge_through(self.ledger.last_seq()).await;
    }

    fn take(&mut self, (order, refs): QueuedOrder) {
        match &order {
            Order::Run(task) => drop(self.runs.entry(task.number).or_insert((order, refs))),
            // These also stand in for a task that the executor has never seen.
            Order::Cancel { number, .. } | Order::Recall { number, .. } => {
                self.runs.remove(number);
                self.cancels.insert(*number, order);
            }
        }
    }

    /// An executor acks a message only once its tasks have ended, which may take hours. It needs the
    /// message no longer than until it has received it, so the room is taken back from then on.
    async fn forget_received(&mut self) {
        let below = *self.received_below.borrow_and_update();
        while self.runs.first_key_value().is_some_and(|(&number, _)| number < below) {
            self.runs.pop_first();
        }
        self.ledger.handle_received(below);
        if let Some(seq) = self.ledger.to_purge(self.room.share())
            && self.purge_through(seq).await
        {
            self.ledger.handle_purged();
        }
    }

    async fn has_room(&mut self) -> bool {
        let share = self.room.share();
        if self.ledger.is_within(share) {
            return true;
        }
        let has_room = self.room.is_half_empty().await;
        if has_room {
            self.ledger.allow_more(share);
        }
        has_room
    }

    /// Returns whether the messages are gone.
    async fn purge_through(&self, seq: u64) -> bool {
        let (broker, stream) = (&self.context.broker, self.context.stream(Asset::Work));
        match broker.stream_info(&stream).await {
            // The stream lost its end, and a purge past the end would erase all of it.
            Ok(info) if info.state.last_seq < seq => true,
            Ok(_) => broker.purge_below(&stream, seq + 1, Some(&self.subject)).await.is_ok(),
            Err(_) => false,
        }
    }

    /// Tries once to write the cancellations and recalls, or else the next tasks.
    async fn write_pack(&mut self, retry: &mut Retry) {
        let orders = match self.cancels.is_empty() {
            true => self.next_runs().await,
            false => std::iter::from_fn(|| Some(self.cancels.pop_first()?.1))
                .take(ORDERS_PER_FLUSH)
                .collect(),
        };
        let runs = orders.iter().filter_map(|order| match order {
            Order::Run(task) => Some(task.number + 1),
            Order::Cancel { .. } | Order::Recall { .. } => None,
        });
        let (received_at, bytes) = (runs.max(), 32 + orders.iter().map(size).sum::<usize>());
        if orders.is_empty() {
            return;
        }
        let work = Work { tenure: self.to.tenure, protocol: Protocol::CURRENT, orders };
        let message = work.encode_for(self.to.protocol, bytes);
        match self.context.broker.store(&self.subject, message, Expect::Anything).await {
            Ok(seq) => {
                retry.succeeded();
                self.ledger.handle_stored(seq, received_at.unwrap_or(0), bytes as u64);
            }
            Err(error) => {
                work.orders.into_iter().for_each(|order| self.take((order, Vec::new())));
                self.context.back_off(retry, &error).await;
            }
        }
    }

    /// Takes as many tasks as fit in one message, with their inputs.
    async fn next_runs(&mut self) -> Vec<Order> {
        let next = self.runs.values_mut().take(ORDERS_PER_FLUSH);
        self.loader.fill(next.flat_map(|(_, refs)| refs).collect()).await;
        let (mut orders, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = self.runs.first_entry()
            && orders.len() < ORDERS_PER_FLUSH
        {
            let (order, refs) = entry.remove();
            let order = self.attach_inputs(order, refs).await;
            bytes += size(&order);
            if bytes > PACK_BYTES && !orders.is_empty() {
                self.take((order, Vec::new()));
                break;
            }
            orders.push(order);
        }
        orders
    }

    /// If an input is gone, the task becomes a cancellation, because the executor must still
    /// receive every task number.
    async fn attach_inputs(&self, order: Order, refs: Vec<InputRef>) -> Order {
        let Order::Run(mut task) = order else { return order };
        for mut input_ref in refs {
            while input_ref.input.is_none() {
                let (reply, found) = oneshot::channel();
                self.lookups.send((input_ref, reply)).await.ok();
                let Ok(Some(moved)) = found.await else {
                    return Order::Cancel { number: task.number, seq: task.seq, fence: task.fence };
                };
                input_ref = moved;
                self.loader.fill(vec![&mut input_ref]).await;
            }
            task.inputs.extend(input_ref.input);
        }
        Order::Run(task)
    }
}

/// An upper bound on the order's encoded size.
fn size(order: &Order) -> usize {
    let Order::Run(task) = order else { return 32 };
    let member = task
        .member
        .iter()
        .map(|it| it.group.len() + it.version.len() + it.host.as_ref().map_or(0, |it| it.len()));
    let texts = [&task.route, &task.key, &task.id]
        .into_iter()
        .chain(&task.tenant)
        .chain(&task.cause.path)
        .map(|text| text.len() + 3);
    160 + texts.chain(member).chain(task.inputs.iter().map(|input| input.len() + 5)).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use keylane_model::{
        Cause, Digest, Fence, Member, Seq, Text,
        wire::{After, Previous, Task},
    };

    use super::*;

    #[test]
    fn no_order_is_larger_than_its_reckoned_size() {
        let text = Text::from("x".repeat(1024));
        let (group, version, host) = (text.clone(), text.clone(), Some(text.clone()));
        let order = Order::Run(Box::new(Task {
            number: u64::MAX,
            route: text.clone(),
            key: text.clone(),
            id: text.clone(),
            seq: Seq::MAX,
            attempt: u32::MAX,
            fence: Fence(u64::MAX),
            idempotent: true,
            cause: Cause { root: u64::MAX, path: vec![text.clone()] },
            member: Some(Member { group, index: u32::MAX, version, host }),
            batch: true,
            batch_ids: Some(Digest(u128::MAX)),
            id_scope: Some(u64::MAX),
            inputs: vec![vec![0; 70_000].into()],
            tenant: Some(text),
            grace: Some(Duration::MAX),
            previous: Some(Previous::Lost),
            keeps_result: true,
            after: Some(After { succeeded: u64::MAX, stored: Some(u64::MAX) }),
        }));
        let reckoned = size(&order);
        let work = Work { tenure: TenureId(0), protocol: Protocol::CURRENT, orders: vec![order] };
        assert!(work.encode_for(Protocol::CURRENT, 0).len() <= reckoned);
    }
}
