//! Looks arrivals' ids up in the segments, so that the core can decide without reading anything.
//!
//! Nearly all ids pass every filter and are admitted at once. A batch with a hit waits here for
//! those blocks, and is then screened again from the start, since segments and rules may have changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use keylane_core::{
    Arrival, Position, Segment, SegmentEntry, State, Table, id_horizon,
    journal::{Leader, Now},
};
use keylane_model::{Safeguard, Time};
use tokio::task::JoinError;

use super::{follow_ups::RenderedFollowUps, replay::Replayed};
use crate::{
    context::Context,
    job::Job,
    storage::segments::{READ_JOB, read},
};

const READS_IN_FLIGHT: usize = 32;
/// How often a segment that is lost is looked for again.
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(500);

pub enum Admission {
    /// The position is that after the last of them.
    Inbox(Vec<Arrival>, Position),
    FollowUps(RenderedFollowUps),
    Replays(Replayed),
}

impl Admission {
    fn arrivals(&self) -> Box<dyn Iterator<Item = &Arrival> + '_> {
        match self {
            Self::Inbox(arrivals, _) => Box::new(arrivals.iter()),
            Self::FollowUps(rendered) => Box::new(rendered.arrivals()),
            Self::Replays(replayed) => Box::new(replayed.arrivals()),
        }
    }

    fn admit(self, leader: &mut Leader, now: Now) {
        match self {
            Self::Inbox(arrivals, position) => leader.handle_arrivals(arrivals, position, now),
            Self::FollowUps(rendered) => leader.decide(now, |core| rendered.admit(core)),
            Self::Replays(replayed) => leader.decide(now, |core| replayed.admit(core)),
        }
    }
}

/// What was read for the batch that waits.
#[derive(Default)]
pub struct BlockReads {
    /// By segment and key: the entry, if the block has one.
    entries: BTreeMap<(u64, u128), Option<SegmentEntry>>,
    /// The segments that the last read did not find.
    lost: BTreeSet<u64>,
}

/// What must be read before a batch can be admitted.
#[derive(Default)]
struct Wanted {
    indexes: Vec<Segment>,
    /// By segment and block: the keys to look for.
    blocks: BTreeMap<(u64, usize), (Segment, Vec<u128>)>,
}

/// It holds one batch at a time, which keeps each kind in its order.
pub struct Screener {
    context: Arc<Context>,
    waiting: Option<Admission>,
    job: Job<BlockReads>,
}

impl Screener {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, waiting: None, job: Job::default() }
    }

    pub fn is_free(&self) -> bool {
        self.waiting.is_none()
    }

    pub fn waiting(&self) -> Option<&Admission> {
        self.waiting.as_ref()
    }

    /// Admits the batch, or keeps it until [`Self::finished`].
    pub fn admit(&mut self, admission: Admission, leader: &mut Leader) {
        self.waiting = Some(admission);
        self.resume(BlockReads::default(), leader);
    }

    pub async fn finished(&mut self) -> Result<BlockReads, JoinError> {
        self.job.finished().await
    }

    pub fn resume(&mut self, mut reads: BlockReads, leader: &mut Leader) {
        let Some(admission) = self.waiting.take() else { return };
        let now = self.context.now();
        // A segment that was merged away during the read is not lost.
        reads.lost.retain(|&name| leader.state().segments().has(name));
        leader.core(now).note_lost_segments(reads.lost.clone());
        match self.screen(&admission, &reads, leader.state(), now.wall) {
            Ok(found) => {
                found.into_iter().for_each(|entry| leader.core(now).load_id(entry));
                admission.admit(leader, now);
            }
            Err(wanted) => {
                self.job.start(fetch(self.context.clone(), wanted, reads));
                self.waiting = Some(admission);
            }
        }
    }

    /// The batch's ids that only a segment has.
    fn screen(
        &self,
        admission: &Admission,
        reads: &BlockReads,
        state: &State,
        now: Time,
    ) -> Result<Vec<SegmentEntry>, Wanted> {
        let (mut wanted, mut indexed, mut found) = (Wanted::default(), Vec::new(), Vec::new());
        for &segment in state.segments().of(Table::Ids).iter().rev() {
            match self.context.indexes.get(segment.name) {
                Some(index) => indexed.push((segment, index)),
                None => wanted.indexes.push(segment),
            }
        }
        let arrivals =
            admission.arrivals().filter(|_| !indexed.is_empty() && Safeguard::SealedIds.holds());
        let digests = Vec::from_iter(arrivals.flat_map(|arrival| state.digests_of(arrival)));
        for digest in digests {
            let hits =
                indexed.iter().filter_map(|(it, index)| Some((it, index.block_of(digest.0)?)));
            for (segment, block) in
                hits.take_while(|_| state.dedupe().original(digest, now).is_none())
            {
                let Some(read) = reads.entries.get(&(segment.name, digest.0)) else {
                    let keys = wanted.blocks.entry((segment.name, block));
                    keys.or_insert((*segment, Vec::new())).1.push(digest.0);
                    break;
                };
                if let Some(entry) = read.and_then(|it| segment.live(it, id_horizon(now))) {
                    found.push(entry);
                    break;
                }
            }
        }
        if wanted.indexes.is_empty() && wanted.blocks.is_empty() { Ok(found) } else { Err(wanted) }
    }
}

async fn fetch(context: Arc<Context>, wanted: Wanted, mut reads: BlockReads) -> BlockReads {
    let context = &*context;
    if !std::mem::take(&mut reads.lost).is_empty() {
        tokio::time::sleep(LOOK_AGAIN_AFTER).await;
    }
    for segment in wanted.indexes {
        if context.retry_until_ok(READ_JOB, || read::index(context, segment)).await.is_none() {
            reads.lost.insert(segment.name);
        }
    }
    let read = |((_, block), (segment, keys)): ((u64, usize), (Segment, Vec<u128>))| async move {
        let read = || read::entries(context, Table::Ids, segment, block);
        (segment.name, keys, context.retry_until_ok(READ_JOB, read).await)
    };
    let mut blocks = stream::iter(wanted.blocks).map(read).buffer_unordered(READS_IN_FLIGHT);
    while let Some((name, keys, entries)) = blocks.next().await {
        let Some(entries) = entries else {
            reads.lost.insert(name);
            continue;
        };
        for key in keys {
            let at = entries.binary_search_by_key(&key, |entry| entry.key);
            reads.entries.insert((name, key), at.ok().map(|at| entries[at]));
        }
    }
    reads
}
