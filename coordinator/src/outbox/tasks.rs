//! Writes orders to WORK. Each tenure has its own writer, with one message in flight.

use std::{collections::BTreeMap, sync::Arc};

use keylane_core::{Address, InputRef};
use keylane_model::{
    Protocol, TenureId,
    limits::{PACK_BYTES, ROOM},
    subjects::Asset,
    wire::{Order, Work},
};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use crate::{context::Context, storage::input_loader::InputLoader};

const ORDERS_PER_FLUSH: usize = 512;

type Queued = (Order, Vec<InputRef>);

/// Asks the leader for the current place of an input that was not found at its old one.
pub type InputLookup = (InputRef, oneshot::Sender<Option<InputRef>>);

pub struct TaskWriters {
    context: Arc<Context>,
    loader: Arc<InputLoader>,
    lookups: mpsc::Sender<InputLookup>,
    writers: BTreeMap<TenureId, mpsc::Sender<Queued>>,
    running: JoinSet<()>,
}

impl TaskWriters {
    pub fn new(
        context: Arc<Context>,
        loader: Arc<InputLoader>,
        lookups: mpsc::Sender<InputLookup>,
    ) -> Self {
        Self { context, loader, lookups, writers: BTreeMap::new(), running: JoinSet::new() }
    }

    pub fn send(&mut self, to: Address, order: Order, refs: Vec<InputRef>) {
        let writer = self.writers.entry(to.tenure).or_insert_with(|| {
            let (sender, orders) = mpsc::channel(4 * ROOM as usize);
            let (context, loader, lookups) =
                (self.context.clone(), self.loader.clone(), self.lookups.clone());
            self.running.spawn(Writer { context, loader, lookups, to }.run(orders));
            sender
        });
        // The queue fills only when orders are sent repeatedly. Dropping one is safe, because the
        // tenure's next lease renewal shows what it lacks.
        let _ = writer.try_send((order, refs));
    }

    pub fn end_tenure(&mut self, tenure: TenureId) {
        self.writers.remove(&tenure);
        while self.running.try_join_next().is_some() {}
    }
}

struct Writer {
    context: Arc<Context>,
    loader: Arc<InputLoader>,
    lookups: mpsc::Sender<InputLookup>,
    to: Address,
}

impl Writer {
    async fn run(self, mut queue: mpsc::Receiver<Queued>) {
        let subject = self.context.broker.subjects().work(&self.to.pool, self.to.slot);
        let (mut queued, mut last_seq) = (Vec::new(), 0);
        while queue.recv_many(&mut queued, ORDERS_PER_FLUSH).await > 0 && !queue.is_closed() {
            self.loader.fill(queued.iter_mut().flat_map(|(_, refs)| refs).collect()).await;
            let (mut packs, mut bytes) = (Vec::<Vec<Order>>::new(), usize::MAX);
            for (order, refs) in queued.drain(..) {
                let order = self.attach_inputs(order, refs).await;
                bytes = bytes.saturating_add(size(&order));
                if bytes > PACK_BYTES {
                    bytes = size(&order);
                    packs.push(Vec::new());
                }
                packs.last_mut().expect("just made").push(order);
            }
            for orders in packs {
                let bytes = 32 + orders.iter().map(size).sum::<usize>();
                let work = Work { tenure: self.to.tenure, protocol: Protocol::CURRENT, orders };
                let work = work.encode_for(self.to.protocol, bytes);
                last_seq = self.context.store("cannot write to WORK", &subject, work).await;
            }
        }
        // The tenure has ended, so purge its orders. The slot's next holder would discard them, but
        // the slot may never be held again.
        let stream = self.context.stream(Asset::Work);
        if self
            .context
            .broker
            .stream_info(&stream)
            .await
            .is_ok_and(|info| info.state.last_seq >= last_seq)
        {
            let _ = self.context.broker.purge_below(&stream, last_seq + 1, Some(&subject)).await;
        }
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
        .chain(&task.cause.path)
        .map(|text| text.len() + 3);
    96 + texts.chain(member).chain(task.inputs.iter().map(|input| input.len() + 5)).sum::<usize>()
}
