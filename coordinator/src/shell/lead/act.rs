//! Acting on a commit. Nothing here waits: each effect goes to the task that performs it.

use std::sync::Arc;

use keylane_model::ObjectRef;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::Term;
use crate::{
    core::{Effect, IncidentKind},
    journal::Committed,
    shell::{
        Shell,
        inputs::Loader,
        metrics,
        outcomes::{self, Outgoing},
        tasks::{Search, Tasks},
        trim::{self, Floors},
    },
};

/// What does not fit is left to the sweep for orphans.
const DELETIONS_QUEUED: usize = 1 << 16;

pub struct Outbox {
    tasks: Tasks,
    outcomes: mpsc::UnboundedSender<Outgoing>,
    published: watch::Receiver<(u64, u64)>,
    deletions: mpsc::Sender<ObjectRef>,
}

impl Outbox {
    pub fn new(
        shell: &Arc<Shell>,
        loader: &Arc<Loader>,
        searches: mpsc::Sender<Search>,
        published: u64,
        workers: &mut JoinSet<anyhow::Result<()>>,
    ) -> Self {
        use futures_util::FutureExt;
        let (outcomes, queue) = mpsc::unbounded_channel();
        let (progress, published) = watch::channel((published, 0));
        workers.spawn(outcomes::publish(shell.clone(), queue, progress).map(Ok));
        let (deletions, objects) = mpsc::channel(DELETIONS_QUEUED);
        workers.spawn(trim::delete_objects(shell.clone(), objects).map(Ok));
        Self {
            tasks: Tasks::new(shell.clone(), loader.clone(), searches),
            outcomes,
            published,
            deletions,
        }
    }

    pub fn published(&self) -> watch::Receiver<(u64, u64)> {
        self.published.clone()
    }

    pub fn has_deleted_all(&self) -> bool {
        self.deletions.capacity() == DELETIONS_QUEUED
    }
}

impl Term {
    pub(super) fn act(&mut self, committed: Committed) {
        let Committed { effects, inbox, inbox_floor, control, snapshots, to_snapshot, .. } =
            committed;
        let mut arrived = 0;
        for effect in effects {
            arrived += u64::from(matches!(effect, Effect::Arrived { .. }));
            self.perform(effect);
        }
        self.queries.arrived += arrived;
        self.chores.arrivals.increment(arrived);
        self.chores.floors.send_replace(Floors { inbox, inbox_floor, control, snapshots });
        if let Some((state, covers)) = to_snapshot {
            self.write_snapshot(state, covers);
        }
        self.start_chores();
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Arrived { seq, input } => {
                input.into_iter().for_each(|input| self.fresh.keep(seq, input))
            }
            Effect::Order { to, order, mut sources } => {
                sources.iter_mut().for_each(|source| self.fresh.fill(source));
                self.outbox.tasks.send(to, order, sources);
            }
            Effect::Left(tenure) => self.outbox.tasks.left(tenure),
            Effect::Finished { finished, place } => {
                let input =
                    self.fresh.take(finished.outcome.seq).or_else(|| self.loader.cached(place));
                self.queries.note_outcome(&finished);
                if finished.outcome.started.is_some() {
                    self.pace.note_run();
                }
                // If the publisher has ended, so is this term about to.
                let _ = self.outbox.outcomes.send((finished, input));
            }
            Effect::Reply { token, reply } => {
                let (shell, json) =
                    (self.shell.clone(), serde_json::to_vec(&reply).expect("plain data"));
                tokio::spawn(async move {
                    outcomes::send(&shell, shell.broker.subjects().reply(token), json.into()).await
                });
            }
            Effect::Delete(object) => drop(self.outbox.deletions.try_send(object)),
            Effect::Noticed { kind, detail } => {
                metrics::incidents(kind).increment(1);
                if kind == IncidentKind::WritesLost && std::mem::take(&mut self.rules_in_doubt) {
                    self.send_rules();
                }
                match kind {
                    IncidentKind::WritesLost => tracing::error!(detail, "the broker lost writes"),
                    IncidentKind::LeaseLost => tracing::warn!(detail, "lease revoked"),
                    IncidentKind::StaleResult => tracing::warn!(detail, "stale result"),
                    IncidentKind::Unreadable => tracing::warn!(detail, "unreadable message"),
                    IncidentKind::Cap => tracing::warn!(detail, "cap reached"),
                }
            }
        }
    }
}
