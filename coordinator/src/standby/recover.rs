//! Loads the newest snapshot that can be read.

use keylane_core::{
    State,
    journal::{Entry, FollowError, Follower},
};
use keylane_model::{codec::CodecError, subjects::Asset};
use keylane_service::broker::Lookup;

use super::error::StandbyError;
use crate::{context::Context, storage::snapshots};

/// `first` is the journal's first entry. If it was never trimmed, no snapshot is needed.
pub async fn recover(context: &Context, first: u64) -> Result<Follower, StandbyError> {
    let subject = context.broker.subjects().snapshot_commits();
    let named =
        context.journal.message(&context.stream(Asset::Journal), Lookup::LastOn(&subject)).await?;
    let named = named.map(|message| {
        Entry::decode(&message.payload).map_err(|error| FollowError::Unreadable(message.seq, error))
    });
    let mut damage = None;
    for snapshot in
        named.transpose()?.and_then(|entry| entry.snapshots).into_iter().flat_map(|it| it.iter())
    {
        match snapshots::load(context, snapshot).await? {
            Ok(state) => return Ok(Follower::new(state, snapshot.covers, context.now().elapsed)),
            Err(error @ CodecError::Newer(_)) => return Err(StandbyError::Snapshot(error)),
            Err(error) => {
                tracing::warn!(%error, "cannot load a snapshot; trying what came before it");
                damage = Some(error);
            }
        }
    }
    match damage {
        Some(error) if first > 1 => Err(StandbyError::Snapshot(error)),
        _ => Ok(Follower::new(State::default(), 0, context.now().elapsed)),
    }
}
