//! Writing orders to WORK: one writer for each tenure, one message in flight each.

use std::{collections::BTreeMap, sync::Arc};

use keylane_model::{
    TenureId, codec,
    limits::{PACK_BYTES, ROOM},
    subjects::Asset,
    wire::{Order, Work},
};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use super::{Shell, inputs::Loader};
use crate::core::{Address, Source};

const ORDERS_PER_FLUSH: usize = 512;

type Queued = (Order, Vec<Source>);

/// Asks the leader where an input is that was not at its place.
pub type Search = (Source, oneshot::Sender<Option<Source>>);

pub struct Tasks {
    shell: Arc<Shell>,
    loader: Arc<Loader>,
    searches: mpsc::Sender<Search>,
    writers: BTreeMap<TenureId, mpsc::Sender<Queued>>,
    running: JoinSet<()>,
}

impl Tasks {
    pub fn new(shell: Arc<Shell>, loader: Arc<Loader>, searches: mpsc::Sender<Search>) -> Self {
        Self { shell, loader, searches, writers: BTreeMap::new(), running: JoinSet::new() }
    }

    pub fn send(&mut self, to: Address, order: Order, sources: Vec<Source>) {
        let writer = self.writers.entry(to.tenure).or_insert_with(|| {
            let (sender, orders) = mpsc::channel(4 * ROOM as usize);
            let (shell, loader, searches) =
                (self.shell.clone(), self.loader.clone(), self.searches.clone());
            self.running.spawn(Writer { shell, loader, searches, to }.run(orders));
            sender
        });
        // Only repeats can fill it, and the tenure's next renewal asks for what it lacks.
        let _ = writer.try_send((order, sources));
    }

    pub fn left(&mut self, tenure: TenureId) {
        self.writers.remove(&tenure);
        while self.running.try_join_next().is_some() {}
    }
}

struct Writer {
    shell: Arc<Shell>,
    loader: Arc<Loader>,
    searches: mpsc::Sender<Search>,
    to: Address,
}

impl Writer {
    async fn run(self, mut queue: mpsc::Receiver<Queued>) {
        let subject = self.shell.broker.subjects().work(&self.to.pool, self.to.slot);
        let (mut queued, mut last_seq) = (Vec::new(), 0);
        while queue.recv_many(&mut queued, ORDERS_PER_FLUSH).await > 0 && !queue.is_closed() {
            self.loader.fill(queued.iter_mut().flat_map(|(_, sources)| sources).collect()).await;
            let (mut packs, mut bytes) = (Vec::<Vec<Order>>::new(), usize::MAX);
            for (order, sources) in queued.drain(..) {
                let order = self.complete(order, sources).await;
                bytes = bytes.saturating_add(size(&order));
                if bytes > PACK_BYTES {
                    bytes = size(&order);
                    packs.push(Vec::new());
                }
                packs.last_mut().expect("just made").push(order);
            }
            for orders in packs {
                let bytes = 32 + orders.iter().map(size).sum::<usize>();
                let work = codec::encode_sized(&Work { tenure: self.to.tenure, orders }, bytes);
                last_seq = self.shell.store("cannot write to WORK", &subject, work).await;
            }
        }
        // The slot's next holder would ack these unrun, but there may never be one.
        let stream = self.shell.stream(Asset::Work);
        if self
            .shell
            .broker
            .stream_info(&stream)
            .await
            .is_ok_and(|info| info.state.last_seq >= last_seq)
        {
            let _ = self.shell.broker.purge_below(&stream, last_seq + 1, Some(&subject)).await;
        }
    }

    /// A task whose input is gone is cancelled instead, since its number must still arrive.
    async fn complete(&self, order: Order, sources: Vec<Source>) -> Order {
        let Order::Run(mut task) = order else { return order };
        for mut source in sources {
            while source.input.is_none() {
                let (reply, found) = oneshot::channel();
                self.searches.send((source, reply)).await.ok();
                let Ok(Some(moved)) = found.await else {
                    return Order::Cancel { number: task.number, seq: task.seq, fence: task.fence };
                };
                source = moved;
                self.loader.fill(vec![&mut source]).await;
            }
            task.inputs.extend(source.input);
        }
        Order::Run(task)
    }
}

/// No less than its encoding.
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
