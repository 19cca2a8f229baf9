//! Trims the streams up to what is committed, measures them, and deletes released objects.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use keylane_core::{
    Position,
    journal::{Entry, Snapshots},
};
use keylane_model::{ObjectRef, subjects::Asset};
use keylane_service::broker::{BrokerError, Lookup, Retry};
use tokio::sync::{mpsc, watch};

use super::{lost_writes, usage::StreamUsage};
use crate::context::Context;

const EVERY: Duration = Duration::from_secs(1);
/// A lease is trimmed only once it has more entries than this, since that costs two requests.
const LEASE_ENTRIES: u64 = 16;

/// How far each stream may be trimmed, as of the last commit.
#[derive(Clone, Copy, Default)]
pub struct TrimPoints {
    pub inbox: Position,
    pub inbox_floor: u64,
    pub control: Position,
    pub snapshots: Option<Snapshots>,
}

pub async fn keep_trimming(
    context: Arc<Context>,
    points: watch::Receiver<TrimPoints>,
    storage: watch::Sender<StreamUsage>,
) {
    let mut retry = Retry::new("cannot trim the streams");
    loop {
        let points = *points.borrow();
        if let Err(error) = trim(&context, points, &storage).await {
            context.back_off(&mut retry, &error).await;
        }
        tokio::time::sleep(EVERY).await;
    }
}

async fn trim(
    context: &Context,
    points: TrimPoints,
    storage: &watch::Sender<StreamUsage>,
) -> Result<(), BrokerError> {
    let broker = &context.broker;
    let info = |asset| async move {
        Ok::<_, BrokerError>((asset, broker.stream_info(&context.stream(asset)).await?))
    };
    let streams = StreamUsage(try_join_all(Asset::ALL.map(info)).await?);
    // A purge past a stream's end erases all of it, so each floor is checked against the stream.
    let has_below = |asset, floor| {
        streams.of(asset).is_some_and(|it| it.state.first_seq < floor && floor <= it.state.last_seq)
    };
    let trim_inbox = has_below(Asset::Inbox, points.inbox_floor);
    let trim_control = has_below(Asset::Control, points.control.seq);
    let previous = points.snapshots.and_then(|snapshots| snapshots.previous);
    let journal_floor =
        previous.map(|it| it.covers + 1).filter(|&floor| has_below(Asset::Journal, floor));
    storage.send_replace(streams);

    if trim_inbox && lost_writes::loss(broker, Asset::Inbox, points.inbox).await?.is_none() {
        broker.purge_below(&context.stream(Asset::Inbox), points.inbox_floor, None).await?;
    }
    if trim_control && lost_writes::loss(broker, Asset::Control, points.control).await?.is_none() {
        trim_control_below(context, points.control.seq).await?;
    }
    if let Some(floor) = journal_floor
        && journal_names(context, points.snapshots).await?
    {
        broker.purge_below(&context.stream(Asset::Journal), floor, None).await?;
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
async fn trim_control_below(context: &Context, read: u64) -> Result<(), BrokerError> {
    let (broker, stream) = (&context.broker, context.stream(Asset::Control));
    let queues = [broker.subjects().results(), broker.subjects().commands()];
    for (subject, count) in broker.stored_subjects(&stream, ">").await? {
        let floor = match queues.contains(&subject) {
            true => Some(read).filter(|_| count > 1),
            false if count <= LEASE_ENTRIES => None,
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

pub async fn delete_objects(context: Arc<Context>, mut objects: mpsc::Receiver<ObjectRef>) {
    while let Some(object) = objects.recv().await {
        context
            .retry_until_ok("cannot delete an object", || context.broker.delete_object(object))
            .await;
    }
}
