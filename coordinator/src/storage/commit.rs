//! Appends one entry to JOURNAL by compare-and-set, and retries until it is known whether it was
//! stored.

use std::{sync::Arc, time::Duration};

use keylane_core::journal::JournalWrite;
use keylane_model::{Safeguard, subjects::Asset};
use keylane_service::broker::{BrokerError, Expect, Lookup};

use super::lost_writes::CONFIRM_LOSS_AFTER;
use crate::context::Context;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Why a write shows that this coordinator does not lead.
#[derive(Debug)]
pub enum Deposed {
    ByAnother,
    ByLostWrites(String),
}

pub async fn write(context: Arc<Context>, write: JournalWrite) -> Result<(), Deposed> {
    // After a time-out the entry may or may not be stored. Sending the same bytes again is safe,
    // because compare-and-set stores them at most once.
    context.retry_until_ok("cannot write to JOURNAL", || attempt(&context, &write)).await
}

async fn attempt(
    context: &Context,
    write: &JournalWrite,
) -> Result<Result<(), Deposed>, BrokerError> {
    let (journal, stream) = (context.journal.with_timeout(TIMEOUT), context.stream(Asset::Journal));
    let subjects = journal.subjects();
    let subject =
        if write.names_snapshot { subjects.snapshot_commits() } else { subjects.commits() };
    let expect =
        if Safeguard::CompareAndSet.holds() { Expect::Last(write.after) } else { Expect::Anything };
    let mismatch = match journal.store(&subject, write.bytes.clone(), expect).await {
        Ok(_) => return Ok(Ok(())),
        Err(error) if error.is_mismatch() => error,
        Err(error) => return Err(error),
    };
    if let Some(entry) = journal.message(&stream, Lookup::At(write.after + 1)).await? {
        return Ok(if entry.payload == write.bytes { Ok(()) } else { Err(Deposed::ByAnother) });
    }
    let state = journal.stream_info(&stream).await?.state;
    if state.first_seq > write.after + 1 {
        return Ok(Err(Deposed::ByAnother));
    }
    // A newly elected broker node reports a short stream too, until it has applied its whole log.
    // So look a second time before calling the writes lost.
    if state.last_seq < write.after && is_still_short(context, write.after).await? {
        let detail =
            format!("JOURNAL had {} entries, and now ends at {}", write.after, state.last_seq);
        return Ok(Err(Deposed::ByLostWrites(detail)));
    }
    Err(mismatch)
}

async fn is_still_short(context: &Context, entries: u64) -> Result<bool, BrokerError> {
    tokio::time::sleep(CONFIRM_LOSS_AFTER).await;
    Ok(context.journal.stream_info(&context.stream(Asset::Journal)).await?.state.last_seq < entries)
}
