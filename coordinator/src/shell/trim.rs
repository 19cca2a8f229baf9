//! Trimming the streams behind what is committed, and measuring them.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use keylane_model::{ObjectRef, subjects::Asset};
use keylane_service::broker::{BrokerError, Lookup, Retry, StreamInfo};
use tokio::sync::{mpsc, watch};

use super::{Shell, stream};
use crate::{core::Position, journal::Snapshots};

const EVERY: Duration = Duration::from_secs(1);
/// Old entries that a lease may gather before they are worth two more requests.
const LEASE_ENTRIES: u64 = 16;

/// What the last commit left unneeded.
#[derive(Clone, Copy, Default)]
pub struct Floors {
    pub inbox: Position,
    pub inbox_floor: u64,
    pub control: Position,
    pub snapshots: Option<Snapshots>,
}

/// The streams as they last were. Empty until the first look.
#[derive(Default)]
pub struct Storage(pub Vec<(Asset, StreamInfo)>);

impl Storage {
    pub fn of(&self, asset: Asset) -> Option<&StreamInfo> {
        self.0.iter().find(|(own, _)| *own == asset).map(|(_, info)| info)
    }
}

pub async fn keep_trimming(
    shell: Arc<Shell>,
    floors: watch::Receiver<Floors>,
    storage: watch::Sender<Storage>,
) {
    let mut retry = Retry::new("cannot trim the streams");
    loop {
        let floors = *floors.borrow();
        if let Err(error) = trim(&shell, floors, &storage).await {
            shell.failed(&mut retry, &error).await;
        }
        tokio::time::sleep(EVERY).await;
    }
}

async fn trim(
    shell: &Shell,
    floors: Floors,
    storage: &watch::Sender<Storage>,
) -> Result<(), BrokerError> {
    let broker = &shell.broker;
    let info = |asset| async move {
        Ok::<_, BrokerError>((asset, broker.stream_info(&shell.stream(asset)).await?))
    };
    let streams = Storage(try_join_all(Asset::ALL.map(info)).await?);
    // A purge past a stream's end erases all of it, so each floor is checked against the stream.
    let has_below = |asset, floor| {
        streams.of(asset).is_some_and(|it| it.state.first_seq < floor && floor <= it.state.last_seq)
    };
    let trim_inbox = has_below(Asset::Inbox, floors.inbox_floor);
    let trim_control = has_below(Asset::Control, floors.control.seq);
    let previous = floors.snapshots.and_then(|snapshots| snapshots.previous);
    let journal_floor =
        previous.map(|it| it.covers + 1).filter(|&floor| has_below(Asset::Journal, floor));
    storage.send_replace(streams);

    if trim_inbox && stream::loss(broker, Asset::Inbox, floors.inbox).await?.is_none() {
        broker.purge_below(&shell.stream(Asset::Inbox), floors.inbox_floor, None).await?;
    }
    if trim_control && stream::loss(broker, Asset::Control, floors.control).await?.is_none() {
        trim_control_below(shell, floors.control.seq).await?;
    }
    if let Some(floor) = journal_floor
        && names(shell, floors.snapshots).await?
    {
        broker.purge_below(&shell.stream(Asset::Journal), floor, None).await?;
    }
    Ok(())
}

/// Whether the journal that is there now still names these snapshots.
async fn names(shell: &Shell, snapshots: Option<Snapshots>) -> Result<bool, BrokerError> {
    let subject = shell.broker.subjects().snapshot_commits();
    let last =
        shell.broker.message(&shell.stream(Asset::Journal), Lookup::LastOn(&subject)).await?;
    let entry =
        last.and_then(|it| keylane_model::codec::decode::<crate::journal::Entry>(&it.payload).ok());
    Ok(entry.is_some_and(|entry| entry.snapshots == snapshots))
}

/// Each lease keeps its last entry, which the next compare-and-set is made against.
async fn trim_control_below(shell: &Shell, read: u64) -> Result<(), BrokerError> {
    let (broker, stream) = (&shell.broker, shell.stream(Asset::Control));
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

pub async fn delete_objects(shell: Arc<Shell>, mut objects: mpsc::Receiver<ObjectRef>) {
    while let Some(object) = objects.recv().await {
        shell.persist("cannot delete an object", || shell.broker.delete_object(object)).await;
    }
}
