//! Where an accepted event goes: to INBOX, or through the spool when the broker cannot take it.
//!
//! One writer keeps one flush in flight. While the spool holds anything, new events queue behind
//! it, so each key's reach INBOX in the order in which they were accepted.

mod drain;
mod held_keys;
mod inbox;
mod shared_spool;
mod stall;
mod writer;

use std::{sync::Arc, time::Duration};

use drain::Drain;
pub(crate) use inbox::Inbox;
use keylane_model::{Event, stall::Stall};
use keylane_service::service::Service;
use shared_spool::SharedSpool;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
    time::{Instant, timeout},
};
use writer::{FlushWriter, Submission};

use crate::{pack, spool::Spool};

const QUEUE: usize = 4096;
/// How long a drain goes on emptying the spool into a broker that is taking it.
const FINAL_DRAIN_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
#[error("neither the broker nor the spool has room")]
pub(crate) struct NoRoom;

#[derive(Clone)]
pub(crate) struct Store {
    pub inbox: Inbox,
    /// Set while the spool does not drain.
    pub stall: watch::Receiver<Option<Stall>>,
    queue: mpsc::Sender<Submission>,
    spool: Arc<SharedSpool>,
}

impl Store {
    /// Starts the writer and the drain, which run until `tasks` is dropped.
    pub fn start(spool: Spool, service: &Service, tasks: &mut JoinSet<()>) -> Self {
        let (inbox, spool) = (Inbox::new(), SharedSpool::new(spool));
        let (queue, submissions) = mpsc::channel(QUEUE);
        tasks.spawn(
            FlushWriter::new(inbox.clone(), spool.clone(), service.clone()).run(submissions),
        );
        tasks.spawn(Drain::new(spool.clone(), inbox.clone(), service.clone()).run());
        let (found, stall) = watch::channel(None);
        tasks.spawn(stall::watch(spool.clone(), inbox.clone(), found));
        Self { inbox, stall, queue, spool }
    }

    /// Returns once the broker has the events, or the spool has them on disk.
    pub async fn accept(&self, events: Vec<Event>) -> Result<(), NoRoom> {
        let (stored, answer) = oneshot::channel();
        let weight = events.iter().map(pack::weight).sum();
        let submission = Submission { events, weight, arrived: Instant::now(), stored };
        self.queue.send(submission).await.map_err(|_| NoRoom)?;
        answer.await.map_err(|_| NoRoom)
    }

    /// Tries to drain the spool before the process exits, because this ingest may never be started
    /// again.
    pub async fn finish(&self) {
        let mut level = self.spool.level.subscribe();
        if !self.spool.level().empty && self.inbox.connected().await.is_ok() {
            self.spool.set_flowing(true);
            drop(
                timeout(FINAL_DRAIN_TIMEOUT, level.wait_for(|now| now.empty || !now.flowing)).await,
            );
        }
        let left = self.spool.level();
        if !left.empty {
            tracing::warn!(
                bytes = left.bytes,
                "events remain in the spool; they will run once an ingest starts with the same --data"
            );
        }
    }
}
