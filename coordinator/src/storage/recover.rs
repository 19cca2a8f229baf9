//! Loads the newest snapshot that can be read, and from which JOURNAL goes on.

use keylane_core::{
    State,
    journal::{Entry, FollowError, Follower, Snapshots},
};
use keylane_model::{codec::CodecError, subjects::Asset};
use keylane_service::broker::{BrokerError, Lookup};

use super::{rescue_object, snapshots};
use crate::context::Context;

/// Why following the journal has to start again from a snapshot.
#[derive(Debug, thiserror::Error)]
pub enum RecoverError {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Follow(#[from] FollowError),
    #[error("cannot read any snapshot: {0}")]
    Snapshot(CodecError),
    #[error("{0}")]
    WritesLost(String),
}

/// The snapshots that JOURNAL named last.
pub async fn named_snapshots(context: &Context) -> Result<Option<Snapshots>, RecoverError> {
    let subject = context.broker.subjects().snapshot_commits();
    let named =
        context.journal.message(&context.stream(Asset::Journal), Lookup::LastOn(&subject)).await?;
    let named = named.map(|message| {
        Entry::decode(&message.payload).map_err(|error| FollowError::Unreadable(message.seq, error))
    });
    Ok(named.transpose()?.and_then(|entry| entry.snapshots))
}

/// `first` is the journal's first entry. If it was never trimmed, no snapshot is needed.
pub async fn recover(context: &Context, first: u64) -> Result<Follower, RecoverError> {
    let named = named_snapshots(context).await?.into_iter().flat_map(Snapshots::iter);
    let mut candidates = Vec::from_iter(named.filter(|snapshot| snapshot.covers + 1 >= first));
    if first > 1 {
        candidates.extend(rescue_object::find(context, first).await?);
    }
    let mut damage = None;
    for snapshot in candidates {
        match snapshots::load(context, snapshot).await? {
            Ok(state) => return Ok(Follower::new(state, snapshot.covers, context.now().elapsed)),
            Err(error @ CodecError::Newer(_)) => return Err(RecoverError::Snapshot(error)),
            Err(error) => {
                tracing::warn!(%error, "cannot load a snapshot; trying what came before it");
                damage = Some(error);
            }
        }
    }
    if first <= 1 {
        return Ok(Follower::new(State::default(), 0, context.now().elapsed));
    }
    Err(damage.map_or(FollowError::Gap(first - 1).into(), RecoverError::Snapshot))
}
