//! Applies the journal as it grows, and claims it once the leader has been silent for too long.

use std::{sync::Arc, time::Duration};

use keylane_core::{
    Position,
    journal::{Committed, Follower, JournalSize, Leader},
};
use keylane_model::{Time, stall::STALLED_AFTER, subjects::Asset};
use keylane_service::{
    broker::{BrokerError, Reader, Retry, StoredMessage},
    random::nonce,
};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::index_loader::IndexLoader;
use crate::{
    context::Context,
    rules_file::RulesFile,
    stalls,
    storage::{
        commit::{self, Deposed},
        lost_writes,
        recover::{RecoverError, recover},
    },
};

pub async fn follow(
    context: &Arc<Context>,
    file: &mut RulesFile,
) -> Result<(Leader, Committed), RecoverError> {
    let stream = context.stream(Asset::Journal);
    let info = context.journal.stream_info(&stream).await?;
    let mut follower = recover(context, info.state.first_seq).await?;
    let mut position =
        Position { created: info.created, seq: follower.last(), time: Time(0), item: None };
    let (mut entries, _reading) = read(context, follower.last() + 1);
    let (mut retry, mut announced) = (Retry::new("cannot read JOURNAL"), false);
    let indexes = IndexLoader::start(context.clone());
    // A new leader first asks where CONTROL ends, and should not have to wait for the proof.
    let proving = context.broker.clone().keep_leader_proved(context.stream(Asset::Control));
    let _proving = AbortOnDropHandle::new(tokio::spawn(proving));
    loop {
        let current = follower.last() >= info.state.last_seq;
        if current && !announced && !follower.state().leadership().is_vacant() {
            tracing::info!(active = &**follower.state().leadership().coordinator(), "standing by");
            announced = true;
        }
        if current {
            context.service.health.ready("coordinator");
            file.observe(follower.state());
            indexes.follow(follower.state());
        }
        let silence = follower
            .claim_at(context.service.config().takeover)
            .saturating_sub(context.now().elapsed);
        let read = tokio::select! {
            biased;
            Some(read) = entries.recv() => read,
            () = file.reloaded(), if current => {
                file.send_to_leader(follower.state(), follower.leader_protocol());
                continue;
            }
            () = tokio::time::sleep(silence), if current => match reporting_stall(context, claim(context, &follower, position)).await {
                Ok(won) => return Ok(won),
                Err(Deposed::ByLostWrites(detail)) => return Err(RecoverError::WritesLost(detail)),
                Err(Deposed::ByAnother) => {
                    follower.restart_timer(context.now().elapsed + Duration::from_millis(100));
                    continue;
                }
            },
        };
        match read {
            Ok(messages) => {
                for StoredMessage { seq, time, payload, .. } in messages {
                    follower.handle_entry(seq, &payload, context.now().elapsed)?;
                    (position.seq, position.time) = (seq, time);
                }
            }
            Err(error) => {
                context.service.health.not_ready("coordinator", error.to_string());
                context.back_off(&mut retry, &error).await;
                let check =
                    || lost_writes::confirmed_loss(&context.journal, Asset::Journal, position);
                if let Some(detail) = context.retry_until_ok("cannot read JOURNAL", check).await {
                    return Err(RecoverError::WritesLost(detail));
                }
                if !current {
                    // The entries that it still had to read may be lost, so start again.
                    return Err(error.into());
                }
                follower.restart_timer(context.now().elapsed);
            }
        }
    }
}

type Entries = mpsc::Receiver<Result<Vec<StoredMessage>, BrokerError>>;

/// Reads in a task of its own, because a read is not safe to cancel when the takeover timer fires.
fn read(context: &Context, from: u64) -> (Entries, AbortOnDropHandle<()>) {
    let mut reader = Reader::new(
        context.journal.clone(),
        context.journal.clone(),
        context.stream(Asset::Journal),
        from,
    );
    let (sender, entries) = mpsc::channel(1);
    let reading =
        tokio::spawn(async move { while sender.send(reader.next().await).await.is_ok() {} });
    (entries, AbortOnDropHandle::new(reading))
}

/// While a claim waits nobody leads, so only `/readyz` can say why.
async fn reporting_stall<T>(context: &Context, claim: impl Future<Output = T>) -> T {
    let (since, mut claim) = (context.now().wall, std::pin::pin!(claim));
    loop {
        if let Ok(result) = tokio::time::timeout(STALLED_AFTER, &mut claim).await {
            return result;
        }
        stalls::report_health(context, Some(&stalls::commit(context, since)));
    }
}

async fn claim(
    context: &Arc<Context>,
    follower: &Follower,
    read: Position,
) -> Result<(Leader, Committed), Deposed> {
    // Compare-and-set sees only JOURNAL's length. While this process was frozen, JOURNAL may have
    // lost its end, and another leader may have written it back to that length.
    let check = || lost_writes::confirmed_loss(&context.journal, Asset::Journal, read);
    if let Some(detail) = context.retry_until_ok(commit::JOB, check).await {
        return Err(Deposed::ByLostWrites(detail));
    }
    let (takeover, stream) = (context.service.config().takeover, context.stream(Asset::Journal));
    let info = context.retry_until_ok(commit::JOB, || context.journal.stream_info(&stream)).await;
    let mut leader =
        Leader::claim(follower, context.name.clone(), nonce(), takeover, context.now());
    let cap = info.cap().unwrap_or(u64::MAX);
    leader.handle_measured(JournalSize { bytes: info.state.bytes, cap, written: 0 });
    loop {
        let write = leader.poll_write(context.now()).expect("a claim is written at once");
        commit::claim(context, write).await?;
        if let Some(committed) = leader.handle_stored() {
            return Ok((leader, committed));
        }
    }
}
