//! Frees a JOURNAL that is completely full, without writing to it.
//!
//! A leader keeps room for the commits that trimming needs, so this is for what that cannot
//! foresee: a journal that release 0.1 filled, a cap that was lowered, or snapshots that failed for
//! days. The state follows from what is stored, so any coordinator may do it, and several at once.

use keylane_core::journal::Follower;
use keylane_model::subjects::Asset;
use keylane_service::broker::Reader;

use super::{
    recover::{RecoverError, named_snapshots, recover},
    rescue_object, snapshots,
};
use crate::context::Context;

/// Tries once to write a snapshot of all that is committed, and to trim the journal behind it.
pub async fn free_journal(context: &Context) {
    if let Err(error) = try_to_free(context).await {
        tracing::warn!(%error, "cannot free the full JOURNAL");
    }
}

async fn try_to_free(context: &Context) -> Result<(), RecoverError> {
    let (broker, stream) = (&context.broker, context.stream(Asset::Journal));
    let journal = broker.stream_info(&stream).await?;
    let named = named_snapshots(context).await?;
    let mut follower = recover(context, journal.state.first_seq).await?;
    // The snapshot before the newest can be spared, if the newest has just proved to be whole.
    let spare = named.filter(|it| it.newest.covers == follower.last()).and_then(|it| it.previous);
    read_to(context, &mut follower, journal.state.last_seq).await?;
    let covers = follower.committed();
    if covers <= journal.state.first_seq {
        return Ok(());
    }
    let (object, state) = (rescue_object::new(covers), follower.state().clone());
    if let Err(error) = snapshots::write(context, object, state, covers).await {
        context.failures.note(snapshots::JOB, &error);
        if let Some(spare) = spare.filter(|_| error.is_full()) {
            broker.delete_object(snapshots::object(spare)).await?;
        }
        return Err(error.into());
    }
    // If the journal was trimmed or replaced meanwhile, it needs no rescue any more.
    let now = broker.stream_info(&stream).await?;
    if (now.created, now.state.first_seq) != (journal.created, journal.state.first_seq)
        || now.state.last_seq < covers
    {
        return Ok(broker.delete_object(object).await?);
    }
    // The entry that the snapshot covers stays, because recovery finds the snapshot by it.
    broker.purge_below(&stream, covers, None).await?;
    tracing::warn!(covers, "JOURNAL was full, and is trimmed behind a new snapshot");
    Ok(())
}

async fn read_to(context: &Context, follower: &mut Follower, end: u64) -> Result<(), RecoverError> {
    let (broker, stream) = (&context.broker, context.stream(Asset::Journal));
    let mut reader = Reader::new(broker.clone(), broker.clone(), stream, follower.last() + 1);
    while follower.last() < end {
        for message in reader.next().await? {
            follower.handle_entry(message.seq, &message.payload, context.now().elapsed)?;
        }
    }
    Ok(())
}
