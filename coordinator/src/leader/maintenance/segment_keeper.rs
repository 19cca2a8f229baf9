//! Writes frozen entries as segments, merges segments, and drops those that are no longer needed.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use keylane_core::{
    Core, Segment, Table, id_horizon,
    journal::{Leader, Now},
};
use keylane_model::{ObjectRef, ObjectStore, subjects::Asset};
use keylane_service::random::new_object;
use tokio::task::JoinError;

use crate::{
    context::Context,
    job::{Job, RETRY_AFTER},
    storage::{
        segments::{
            WRITE_JOB,
            merge::{MergeError, merge},
            write::seal,
        },
        usage::StreamUsage,
    },
};

/// Intake soon waits for a seal, so that is tried again sooner than a merge.
const SEAL_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub struct Written {
    table: Table,
    /// The segments that were merged. A seal has none.
    sources: Vec<u64>,
    result: Result<Option<Segment>, MergeError>,
}

/// A job, and the object that it is writing.
#[derive(Default)]
struct Writing {
    job: Job<Written>,
    object: Option<ObjectRef>,
}

/// A seal never waits for a merge, which can take minutes.
pub struct SegmentKeeper {
    context: Arc<Context>,
    sealing: Writing,
    merging: Writing,
    /// Segments that a merge could not read. They stay until they expire or are forgotten.
    unreadable: BTreeSet<u64>,
    history_start: u64,
}

impl SegmentKeeper {
    pub fn new(context: Arc<Context>) -> Self {
        let (sealing, merging, unreadable) = Default::default();
        Self { context, sealing, merging, unreadable, history_start: 0 }
    }

    pub fn is_writing(&self, object: ObjectRef) -> bool {
        [self.sealing.object, self.merging.object].contains(&Some(object))
    }

    fn horizon(&self, table: Table, now: Now) -> u64 {
        match table {
            Table::Ids => id_horizon(now.wall),
            Table::Outcomes => self.history_start,
        }
    }

    pub fn handle_measured(&mut self, leader: &mut Leader, usage: &StreamUsage, now: Now) {
        self.history_start = usage.of(Asset::History).map_or(0, |info| info.state.first_seq);
        if leader.takes_control() {
            self.tidy(leader.core(now), now);
        }
        self.seal_if_due(leader, now);
    }

    pub fn seal_if_due(&mut self, leader: &Leader, now: Now) {
        if !self.sealing.job.may_start(now.elapsed) {
            return;
        }
        let frozen = |table| Some((table, leader.state().frozen(table)?));
        // Ids could otherwise be frozen again before the outcomes have had their turn.
        let Some((table, frozen)) = frozen(Table::Outcomes).or_else(|| frozen(Table::Ids)) else {
            return;
        };
        let (context, horizon) = (self.context.clone(), self.horizon(table, now));
        let name = self.sealing.object.insert(new_object(ObjectStore::Snapshots)).name;
        self.sealing.job.start(async move {
            let result = seal(&context, table, name, frozen, horizon).await.map_err(Into::into);
            Written { table, sources: Vec::new(), result }
        });
    }

    fn tidy(&mut self, core: &mut Core, now: Now) {
        for table in Table::ALL {
            core.trim_segments(table, self.horizon(table, now));
        }
        let segments = core.state().segments();
        self.unreadable.retain(|&name| segments.has(name));
        let is_written = |name| self.is_writing(ObjectRef { store: ObjectStore::Snapshots, name });
        self.context.indexes.retain(|name| segments.has(name) || is_written(name));
        self.merge_if_due(core, now);
    }

    fn merge_if_due(&mut self, core: &Core, now: Now) {
        if !self.merging.job.may_start(now.elapsed) {
            return;
        }
        let due = Table::ALL.into_iter().filter_map(|table| {
            Some((table, core.next_merge(table, self.horizon(table, now), &self.unreadable)?))
        });
        let longest = due.max_by_key(|(table, _)| core.state().segments().of(*table).len());
        let Some((table, sources)) = longest.map(|(table, it)| (table, it.to_vec())) else {
            return;
        };
        let (context, horizon) = (self.context.clone(), self.horizon(table, now));
        let name = self.merging.object.insert(new_object(ObjectStore::Snapshots)).name;
        self.merging.job.start(async move {
            let result = merge(&context, table, name, &sources, horizon).await;
            Written { table, sources: sources.iter().map(|it| it.name).collect(), result }
        });
    }

    pub async fn finished(&mut self) -> Result<Written, JoinError> {
        tokio::select! {
            biased;
            sealed = self.sealing.job.finished() => sealed,
            merged = self.merging.job.finished() => merged,
        }
    }

    pub fn finish(
        &mut self,
        Written { table, sources, result }: Written,
        core: &mut Core,
        now: Now,
    ) {
        let is_seal = sources.is_empty();
        let writing = if is_seal { &mut self.sealing } else { &mut self.merging };
        let object = writing.object.take();
        match result {
            Ok(segment) if is_seal => core.handle_sealed(table, segment),
            Ok(segment) => core.handle_merged(table, sources, segment),
            Err(error) => {
                object.into_iter().for_each(|object| core.release(object));
                writing.job.delay_until(
                    now.elapsed + if is_seal { SEAL_AGAIN_AFTER } else { RETRY_AFTER },
                );
                match &error {
                    // It was dropped during the merge.
                    MergeError::Unreadable(name) if !core.state().segments().has(*name) => return,
                    MergeError::Unreadable(name) => drop(self.unreadable.insert(*name)),
                    MergeError::Broker(error) => self.context.failures.note(WRITE_JOB, error),
                }
                tracing::warn!(%error, "cannot write a segment of ids");
            }
        }
        self.tidy(core, now);
    }
}
