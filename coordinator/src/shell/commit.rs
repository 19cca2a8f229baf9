//! One write to JOURNAL, until it is known whether it was stored.

use std::{sync::Arc, time::Duration};

use keylane_model::subjects::Asset;
use keylane_service::broker::{BrokerError, Expect, Lookup};

use super::Shell;
use crate::journal::Write;

const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub enum Deposed {
    ByAnother,
    ByLostWrites(String),
}

pub async fn write(shell: Arc<Shell>, write: Write) -> Result<(), Deposed> {
    // A time-out means unknown, and the same bytes settle it: they are stored at most once.
    shell.persist("cannot write to JOURNAL", || attempt(&shell, &write)).await
}

async fn attempt(shell: &Shell, write: &Write) -> Result<Result<(), Deposed>, BrokerError> {
    let (journal, stream) = (shell.journal.with_timeout(TIMEOUT), shell.stream(Asset::Journal));
    let subjects = journal.subjects();
    let subject =
        if write.names_snapshot { subjects.snapshot_commits() } else { subjects.commits() };
    let mismatch =
        match journal.store(&subject, write.bytes.clone(), Expect::Last(write.after)).await {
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
    // A cluster's new leader may not have applied its whole log yet, and then says the same.
    if state.last_seq < write.after && is_still_short(shell, write.after).await? {
        let detail =
            format!("JOURNAL had {} entries, and now ends at {}", write.after, state.last_seq);
        return Ok(Err(Deposed::ByLostWrites(detail)));
    }
    Err(mismatch)
}

async fn is_still_short(shell: &Shell, entries: u64) -> Result<bool, BrokerError> {
    tokio::time::sleep(super::stream::SECOND_LOOK_AFTER).await;
    Ok(shell.journal.stream_info(&shell.stream(Asset::Journal)).await?.state.last_seq < entries)
}
