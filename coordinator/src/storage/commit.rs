//! Appends one entry to JOURNAL by compare-and-set, and retries until it is known whether it was
//! stored.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use keylane_core::journal::{Entry, JournalWrite};
use keylane_model::{Safeguard, subjects::Asset};
use keylane_service::broker::{BrokerError, Expect, Lookup, Retry, code};
use tokio::time::Instant;

use super::{lost_writes::CONFIRM_LOSS_AFTER, rescue};
use crate::{context::Context, job::RETRY_AFTER};

/// What is logged while an entry cannot be stored.
pub const JOB: &str = "cannot write to JOURNAL";
const TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for a trim that may be under way, before rescuing a full journal.
const RESCUE_AFTER: Duration = Duration::from_secs(1);

/// Why a write shows that this coordinator does not lead.
#[derive(Debug)]
pub enum Deposed {
    ByAnother,
    ByLostWrites(String),
}

/// Stores an entry of a coordinator that leads.
pub async fn write(context: Arc<Context>, write: JournalWrite) -> Result<(), Deposed> {
    let subjects = context.journal.subjects();
    let subject = if write.names_snapshot { subjects.snapshot_commits() } else { subjects.facts() };
    store(&context, &subject, &write).await?;
    let disconnects = *context.journal.disconnects().borrow();
    if context.journal_checked.load(Ordering::Relaxed) != disconnects {
        context.retry_until_ok(JOB, || follows_own_entry(&context, &write)).await?;
        context.journal_checked.store(disconnects, Ordering::Relaxed);
    }
    Ok(())
}

/// Compare-and-set sees only JOURNAL's length. While the connection was down, JOURNAL may have lost
/// its end, and another leader may have written it back to that length.
async fn follows_own_entry(
    context: &Context,
    write: &JournalWrite,
) -> Result<Result<(), Deposed>, BrokerError> {
    let stream = context.stream(Asset::Journal);
    let before = context.journal.message(&stream, Lookup::At(write.after)).await?;
    let writer = |bytes: &[u8]| Entry::decode(bytes).ok().map(|entry| entry.writer);
    Ok(match before {
        Some(before) if writer(&before.payload) != writer(&write.bytes) => Err(
            Deposed::ByLostWrites(format!("JOURNAL lost its end, entry {} included", write.after)),
        ),
        Some(_) | None => Ok(()),
    })
}

/// Stores an entry of a claim.
pub async fn claim(context: &Context, write: JournalWrite) -> Result<(), Deposed> {
    store(context, &context.journal.subjects().commits(), &write).await
}

async fn store(context: &Context, subject: &str, write: &JournalWrite) -> Result<(), Deposed> {
    let (mut retry, mut rescue_at) = (Retry::new(JOB), None);
    // After a time-out the entry may or may not be stored. Sending the same bytes again is safe,
    // because compare-and-set stores them at most once.
    loop {
        let error = match attempt(context, subject, write).await {
            Ok(verdict) => return verdict,
            Err(error) => error,
        };
        context.back_off(&mut retry, &error).await;
        if error.code() == Some(code::STREAM_FULL)
            && Safeguard::JournalRoom.holds()
            && *rescue_at.get_or_insert_with(|| Instant::now() + RESCUE_AFTER) <= Instant::now()
        {
            rescue::free_journal(context).await;
            rescue_at = Some(Instant::now() + RETRY_AFTER);
        }
    }
}

async fn attempt(
    context: &Context,
    subject: &str,
    write: &JournalWrite,
) -> Result<Result<(), Deposed>, BrokerError> {
    let (journal, stream) = (context.journal.with_timeout(TIMEOUT), context.stream(Asset::Journal));
    let expect =
        if Safeguard::CompareAndSet.holds() { Expect::Last(write.after) } else { Expect::Anything };
    let mismatch = match journal.store(subject, write.bytes.clone(), expect).await {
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
    // A broker node that is behind reports a short stream too.
    if state.last_seq < write.after && is_still_short(context, write.after).await? {
        let detail =
            format!("JOURNAL had {} entries, and now ends at {}", write.after, state.last_seq);
        return Ok(Err(Deposed::ByLostWrites(detail)));
    }
    Err(mismatch)
}

async fn is_still_short(context: &Context, entries: u64) -> Result<bool, BrokerError> {
    tokio::time::sleep(CONFIRM_LOSS_AFTER).await;
    let info = context.journal.stream_info_freshly_proved(&context.stream(Asset::Journal)).await?;
    Ok(info.state.last_seq < entries)
}
