//! Measures the streams, and trims them up to what is committed.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use keylane_core::{
    Position,
    journal::{Entry, Snapshots},
};
use keylane_model::subjects::Asset;
use keylane_service::broker::{BrokerError, Lookup, Retry};
use tokio::{sync::watch, time::timeout};

use super::{lost_writes, usage::StreamUsage};
use crate::context::Context;

/// What is logged while a stream cannot be measured or trimmed.
pub const JOB: &str = "cannot trim the streams";
const EVERY: Duration = Duration::from_secs(1);
const WHILE_CROWDED: Duration = Duration::from_millis(100);
/// While CONTROL has room, a lease is trimmed only once it has more entries than this, since that
/// costs two requests.
const LEASE_ENTRIES: u64 = 16;

/// How far each stream may be trimmed, as of the last commit.
#[derive(Clone, Copy, Default)]
pub struct TrimPoints {
    pub inbox: Position,
    pub inbox_floor: u64,
    pub control: Position,
    pub snapshots: Option<Snapshots>,
    /// The bytes that the leader had written to JOURNAL.
    pub written: u64,
}

pub async fn keep_trimming(
    context: Arc<Context>,
    mut points: watch::Receiver<TrimPoints>,
    usage: watch::Sender<StreamUsage>,
) {
    let mut retry = Retry::new(JOB);
    loop {
        let now = *points.borrow_and_update();
        // A stream that fails keeps no other from being measured and trimmed.
        let results =
            join_all(Asset::ALL.map(|asset| measure_and_trim(&context, asset, now, &usage))).await;
        if let Some(error) = results.into_iter().find_map(Result::err) {
            context.back_off(&mut retry, &error).await;
        }
        let pause = if usage.borrow().control_is_crowded() { WHILE_CROWDED } else { EVERY };
        let _ = timeout(pause, points.wait_for(|next| next.snapshots != now.snapshots)).await;
    }
}

/// Measures a stream, and trims it if that is due.
async fn measure_and_trim(
    context: &Context,
    asset: Asset,
    points: TrimPoints,
    usage: &watch::Sender<StreamUsage>,
) -> Result<(), BrokerError> {
    let (broker, stream) = (&context.broker, context.stream(asset));
    let measure = || async {
        let info = broker.stream_info(&stream).await?;
        let ends = (info.state.first_seq, info.state.last_seq);
        usage.send_modify(|usage| usage.note(asset, info, points.written));
        Ok::<_, BrokerError>(ends)
    };
    let (first, last) = measure().await?;
    // A purge past a stream's end erases all of it, so each floor is checked against the stream.
    let has_below = |floor| first < floor && floor <= last;
    let is_intact = |position| lost_writes::is_intact(broker, asset, position);
    match asset {
        Asset::Inbox => {
            if has_below(points.inbox_floor) && is_intact(points.inbox).await? {
                broker.purge_below(&stream, points.inbox_floor, None).await?;
            }
        }
        Asset::Control => {
            if has_below(points.control.seq) && is_intact(points.control).await? {
                let kept = if usage.borrow().control_is_crowded() { 1 } else { LEASE_ENTRIES };
                trim_control_below(context, points.control.seq, kept).await?;
            }
        }
        Asset::Journal => {
            let previous = points.snapshots.and_then(|snapshots| snapshots.previous);
            if let Some(floor) = previous.map(|it| it.covers + 1).filter(|&floor| has_below(floor))
                && journal_names(context, points.snapshots).await?
            {
                broker.purge_below(&stream, floor, None).await?;
                // New work may be waiting for this room.
                measure().await?;
            }
        }
        Asset::Work | Asset::History | Asset::Objects(_) => {}
    }
    Ok(())
}

/// Whether JOURNAL still names these snapshots. After lost writes it may not.
async fn journal_names(
    context: &Context,
    snapshots: Option<Snapshots>,
) -> Result<bool, BrokerError> {
    let subject = context.broker.subjects().snapshot_commits();
    let last =
        context.broker.message(&context.stream(Asset::Journal), Lookup::LastOn(&subject)).await?;
    let entry = last.and_then(|it| Entry::decode(&it.payload).ok());
    Ok(entry.is_some_and(|entry| entry.snapshots == snapshots))
}

/// Keeps each lease's last entry, because its next compare-and-set is made against that entry.
async fn trim_control_below(context: &Context, read: u64, kept: u64) -> Result<(), BrokerError> {
    let (broker, stream) = (&context.broker, context.stream(Asset::Control));
    let queues = [broker.subjects().results(), broker.subjects().commands()];
    for (subject, count) in broker.stored_subjects(&stream, ">").await? {
        let floor = match queues.contains(&subject) {
            true => Some(read).filter(|_| count > 1),
            false if count <= kept => None,
            false => broker
                .message(&stream, Lookup::LastOn(&subject))
                .await?
                .map(|last| last.seq.min(read)),
        };
        if let Some(floor) = floor {
            broker.purge_below(&stream, floor, Some(&subject)).await?;
        }
    }
    Ok(())
}
