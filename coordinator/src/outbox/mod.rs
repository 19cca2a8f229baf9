//! What a commit sends out: tasks, outcomes, replies and deletions.
//!
//! No method of [`Outbox`] waits. Each hands its work to a task that performs it.

mod answers;
mod deletions;
mod outcomes;
pub mod publish;
mod tasks;
mod work_ledger;
mod work_room;

use std::sync::Arc;

use futures_util::FutureExt;
use keylane_core::{Address, InputRef};
use keylane_model::{ObjectRef, TenureId, view::Reply, wire::Order};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use self::tasks::TaskWriters;
use crate::{context::Context, storage::input_loader::InputLoader};

pub use self::{outcomes::Outgoing, tasks::InputLookup};

/// Deletions that do not fit in the queue are left to the sweep for orphans.
const DELETIONS_QUEUED: usize = 1 << 16;

pub struct Outbox {
    context: Arc<Context>,
    tasks: TaskWriters,
    outcomes: mpsc::UnboundedSender<Outgoing>,
    published: watch::Receiver<(u64, u64)>,
    deletions: mpsc::Sender<ObjectRef>,
}

impl Outbox {
    pub fn new(
        context: &Arc<Context>,
        loader: &Arc<InputLoader>,
        lookups: mpsc::Sender<InputLookup>,
        published: u64,
        workers: &mut JoinSet<anyhow::Result<()>>,
    ) -> Self {
        let (outcomes, queue) = mpsc::unbounded_channel();
        let (progress, published) = watch::channel((published, 0));
        workers.spawn(outcomes::publish(context.clone(), queue, progress).map(Ok));
        let (deletions, objects) = mpsc::channel(DELETIONS_QUEUED);
        workers.spawn(deletions::delete_objects(context.clone(), objects).map(Ok));
        Self {
            context: context.clone(),
            tasks: TaskWriters::new(context.clone(), loader.clone(), lookups),
            outcomes,
            published,
            deletions,
        }
    }

    pub fn send_order(&mut self, to: Address, order: Order, refs: Vec<InputRef>) {
        self.tasks.send(to, order, refs);
    }

    /// The tenure's lease says that it has received every task numbered below this.
    pub fn note_received(&self, tenure: TenureId, below: u64) {
        self.tasks.note_received(tenure, below);
    }

    pub fn set_work_cap(&self, cap: u64) {
        self.tasks.set_cap(cap);
    }

    pub fn end_tenure(&mut self, tenure: TenureId) {
        self.tasks.end_tenure(tenure);
    }

    pub fn publish_outcome(&self, outgoing: Outgoing) {
        // Sending fails only if the publisher has ended, and then the leader is about to stop too.
        let _ = self.outcomes.send(outgoing);
    }

    pub fn reply(&self, token: u64, reply: &Reply) {
        let (context, json) =
            (self.context.clone(), serde_json::to_vec(reply).expect("plain data"));
        tokio::spawn(async move {
            publish::best_effort(&context, context.broker.subjects().reply(token), json.into())
                .await
        });
    }

    pub fn delete(&self, object: ObjectRef) {
        let _ = self.deletions.try_send(object);
    }

    /// How many outcomes have ever been published, and the sequence of the last in HISTORY.
    pub fn published(&self) -> watch::Receiver<(u64, u64)> {
        self.published.clone()
    }

    pub fn has_deleted_all(&self) -> bool {
        self.deletions.capacity() == DELETIONS_QUEUED
    }
}
