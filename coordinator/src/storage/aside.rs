//! Every write to ASIDE, and the room that each kind of write may use.
//!
//! A write is made only if all of it fits, so a refused one leaves nothing behind. The last
//! sixteenth of the stream is kept for the writes that lead to its being emptied.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use keylane_core::InputLocation;
use keylane_model::{ObjectStore, limits::PACK_BYTES, subjects::Asset};
use keylane_service::broker::{BrokerError, Retry, code};
use tokio::time::Instant;

use crate::context::Context;

/// At least what the broker adds to a chunk: its subject and a header.
const CHUNK_OVERHEAD: u64 = 160;
const CHUNKS_IN_FLIGHT: usize = 16;
/// While the stream is less than half full, a measurement of it is used for this long.
const MEASUREMENT_LASTS: Duration = Duration::from_secs(1);
/// A write that was refused counts as waiting for this long, which outlasts its pause.
const WAITS_FOR: Duration = Duration::from_secs(4);

/// The room that an object of this size takes in its stream.
pub fn stored_size(bytes: u64) -> u64 {
    bytes + CHUNK_OVERHEAD * bytes.div_ceil(PACK_BYTES as u64)
}

/// The room that only replays and repacking may use.
pub fn reserve(cap: u64) -> u64 {
    cap / 16
}

/// The name of an object, and its content.
pub type NewObject = (u64, Bytes);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// The parts of a new event that INBOX does not hold as they are needed.
    Intake,
    /// Inputs that leave INBOX or the journal, or come back from KEPT.
    Offload,
    /// The elements of a dead letter that its route now splits.
    Replay,
    /// Inputs that leave packs which are no longer full.
    Repack,
}

impl Purpose {
    fn reserve(self, cap: u64) -> u64 {
        match self {
            Self::Intake | Self::Offload => reserve(cap),
            Self::Replay | Self::Repack => 0,
        }
    }

    /// Whether its write goes on through an outage. The others are given up, and planned anew.
    fn outlasts_outages(self) -> bool {
        match self {
            Self::Intake | Self::Replay => true,
            Self::Offload | Self::Repack => false,
        }
    }
}

pub struct Aside {
    context: Arc<Context>,
    /// Held from measuring the room until it is written to, so that no two writes count on it.
    turn: tokio::sync::Mutex<()>,
    accounts: Mutex<Accounts>,
}

#[derive(Default)]
struct Accounts {
    usage: Option<Measurement>,
    /// The free room that intake and a replay last lacked, and when.
    intake_needs: Option<(u64, Instant)>,
    replay_needs: Option<(u64, Instant)>,
    /// The objects that this leader has written, until the first sweep for orphans takes them.
    first_written: Option<BTreeSet<u64>>,
}

#[derive(Clone, Copy)]
struct Measurement {
    cap: u64,
    /// As measured, and what was written since.
    bytes: u64,
    measured: Instant,
}

/// The error of a write that does not fit.
pub fn no_room() -> BrokerError {
    BrokerError::Api { code: code::STREAM_FULL, description: "ASIDE has too little room".into() }
}

impl Aside {
    pub fn new(context: Arc<Context>) -> Self {
        let accounts = Accounts { first_written: Some(BTreeSet::new()), ..Accounts::default() };
        Self { context, turn: tokio::sync::Mutex::default(), accounts: accounts.into() }
    }

    fn accounts(&self) -> MutexGuard<'_, Accounts> {
        self.accounts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The last measurement if it is recent and `is_enough`, or else a new one.
    async fn usage(
        &self,
        is_enough: impl Fn(&Measurement) -> bool,
    ) -> Result<Measurement, BrokerError> {
        let recent = self.accounts().usage.filter(|it| it.measured.elapsed() < MEASUREMENT_LASTS);
        if let Some(usage) = recent.filter(is_enough) {
            return Ok(usage);
        }
        let stream = self.context.stream(Asset::Objects(ObjectStore::Aside));
        let info = self.context.broker.stream_info(&stream).await?;
        let cap = info.cap().unwrap_or(u64::MAX / 2);
        Ok(*self.accounts().usage.insert(Measurement {
            cap,
            bytes: info.state.bytes,
            measured: Instant::now(),
        }))
    }

    /// The stream's cap. It is measured anew if `wanted` bytes come near it, as it may be raised.
    pub async fn cap(&self, wanted: u64) -> Result<u64, BrokerError> {
        Ok(self.usage(|it| wanted < it.cap / 2).await?.cap)
    }

    /// The room that a write for this purpose could use now. It is exact if below `wanted`.
    pub async fn free(&self, purpose: Purpose, wanted: u64) -> Result<u64, BrokerError> {
        let Measurement { cap, bytes, .. } =
            self.usage(|it| it.bytes + wanted < it.cap / 2).await?;
        Ok(cap.saturating_sub(bytes + purpose.reserve(cap)))
    }

    /// The free room that a write of intake or of a replay is waiting for, if one is.
    pub fn needed(&self) -> Option<u64> {
        let accounts = self.accounts();
        let needs = [accounts.intake_needs, accounts.replay_needs].into_iter().flatten();
        needs.filter(|(_, at)| at.elapsed() < WAITS_FOR).map(|(bytes, _)| bytes).max()
    }

    /// The first call returns all objects that this leader has written. Later ones return `None`.
    pub fn take_first_written(&self) -> Option<BTreeSet<u64>> {
        self.accounts().first_written.take()
    }

    /// Stores all of the objects or none.
    pub async fn write(&self, purpose: Purpose, objects: &[NewObject]) -> Result<(), BrokerError> {
        let bytes = objects.iter().map(|(_, content)| stored_size(content.len() as u64)).sum();
        let _turn = self.turn.lock().await;
        let fits = bytes <= self.free(purpose, bytes).await?;
        self.note_attempt(purpose, objects, bytes, fits);
        if !fits {
            return Err(no_room());
        }
        let chunks = objects.iter().flat_map(|(name, content)| {
            content.chunks(PACK_BYTES).enumerate().map(move |(index, chunk)| {
                self.put_chunk(purpose, *name, index, content.slice_ref(chunk))
            })
        });
        let puts = stream::iter(Vec::from_iter(chunks)).buffer_unordered(CHUNKS_IN_FLIGHT);
        let stored = puts.try_collect::<()>().await;
        for &(name, _) in objects.iter().take_while(|_| stored.is_err()) {
            // What cannot be deleted now is left to the sweep for orphans.
            if self.context.broker.delete_object(InputLocation::aside(name)).await.is_err() {
                break;
            }
        }
        stored
    }

    fn note_attempt(&self, purpose: Purpose, objects: &[NewObject], bytes: u64, fits: bool) {
        let Accounts { usage, intake_needs, replay_needs, first_written } = &mut *self.accounts();
        let Some(usage) = usage else { return };
        let needs = (!fits).then(|| (bytes + purpose.reserve(usage.cap), Instant::now()));
        match purpose {
            Purpose::Intake => *intake_needs = needs,
            // One replay that fits says nothing of another that was put off.
            Purpose::Replay => *replay_needs = needs.or(*replay_needs),
            Purpose::Offload | Purpose::Repack => {}
        }
        if fits {
            usage.bytes += bytes;
            first_written.iter_mut().for_each(|it| it.extend(objects.iter().map(|(name, _)| name)));
        }
    }

    async fn put_chunk(
        &self,
        purpose: Purpose,
        name: u64,
        index: usize,
        chunk: Bytes,
    ) -> Result<(), BrokerError> {
        let (object, mut retry) = (InputLocation::aside(name), Retry::new("cannot write to ASIDE"));
        loop {
            match self.context.broker.put_chunk(object, index, chunk.clone()).await {
                Err(error) if purpose.outlasts_outages() && !error.is_full() => {
                    self.context.back_off(&mut retry, &error).await;
                }
                settled => return settled,
            }
        }
    }
}
