//! Standing by: load a snapshot, apply the journal, and claim when the leader goes silent.

use std::{sync::Arc, time::Duration};

use keylane_model::{Time, codec, codec::CodecError, subjects::Asset};
use keylane_service::{
    broker::{BrokerError, Lookup, Reader, Retry, StoredMessage},
    random::nonce,
};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Shell,
    commit::{self, Deposed},
    snapshots, stream,
};
use crate::{
    core::{Position, State},
    journal::{Committed, Entry, FollowError, Follower, Leader},
};

/// Returns a leader whose claim is committed. `lost_writes` is what it must then report.
pub async fn until_won(
    shell: &Arc<Shell>,
    lost_writes: &mut Option<String>,
) -> anyhow::Result<(Leader, Committed)> {
    let mut retry = Retry::new("cannot recover the pipeline's state");
    let mut failures = 0;
    loop {
        shell.service.health.not_ready("coordinator", "loading the pipeline's state");
        let setback = match follow(shell).await {
            Ok(won) => return Ok(won),
            Err(setback) => setback,
        };
        match setback {
            Setback::Broker(error) => shell.failed(&mut retry, &error).await,
            Setback::Follow(error @ FollowError::Unreadable(_, CodecError::Newer(_))) => {
                return Err(error.into());
            }
            Setback::Snapshot(error @ CodecError::Newer(_)) => {
                return Err(
                    anyhow::Error::new(error).context("cannot read the pipeline's snapshot")
                );
            }
            Setback::Lost(detail) => {
                tracing::error!(detail, "the broker lost writes");
                *lost_writes = Some(detail);
            }
            // A standby that lags meets a trimmed journal now and then; only a repeat is damage.
            Setback::Follow(_) | Setback::Snapshot(_) if failures == 0 => failures += 1,
            damage => {
                let error = format!(
                    "{damage}; restore the streams from a backup, or start afresh with `keylane destroy`"
                );
                shell.service.health.not_ready("coordinator", &error);
                retry.failed(&error).await;
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Follow(#[from] FollowError),
    #[error("cannot read any snapshot: {0}")]
    Snapshot(CodecError),
    #[error("{0}")]
    Lost(String),
}

async fn follow(shell: &Arc<Shell>) -> Result<(Leader, Committed), Setback> {
    let stream = shell.stream(Asset::Journal);
    let info = shell.journal.stream_info(&stream).await?;
    let mut follower = recover(shell, info.state.first_seq).await?;
    let mut position =
        Position { created: info.created, seq: follower.last(), time: Time(0), item: None };
    if follower.last() + 1 < info.state.first_seq {
        return Err(FollowError::Gap(follower.last() + 1).into());
    }
    let (mut entries, _reading) = read(shell, follower.last() + 1);
    let (mut retry, mut announced) = (Retry::new("cannot read JOURNAL"), false);
    loop {
        let current = follower.last() >= info.state.last_seq;
        if current && !announced && !follower.state().resigned {
            tracing::info!(active = &*follower.state().coordinator, "standing by");
            announced = true;
        }
        if current {
            shell.service.health.ready("coordinator");
        }
        let silence =
            follower.claim_at(shell.service.config().takeover).saturating_sub(shell.now().elapsed);
        let read = tokio::select! {
            biased;
            Some(read) = entries.recv() => read,
            () = tokio::time::sleep(silence), if current => match claim(shell, &follower).await {
                Ok(won) => return Ok(won),
                Err(Deposed::ByLostWrites(detail)) => return Err(Setback::Lost(detail)),
                Err(Deposed::ByAnother) => {
                    follower.restart_timer(shell.now().elapsed + Duration::from_millis(100));
                    continue;
                }
            },
        };
        match read {
            Ok(messages) => {
                for StoredMessage { seq, time, payload, .. } in messages {
                    follower.handle_entry(seq, &payload, shell.now().elapsed)?;
                    (position.seq, position.time) = (seq, time);
                }
            }
            Err(error) => {
                shell.service.health.not_ready("coordinator", error.to_string());
                shell.failed(&mut retry, &error).await;
                let check = || stream::confirmed_loss(&shell.journal, Asset::Journal, position);
                if let Some(detail) = shell.persist("cannot read JOURNAL", check).await {
                    return Err(Setback::Lost(detail));
                }
                if !current {
                    // The end that it was reading up to may be gone.
                    return Err(error.into());
                }
                follower.restart_timer(shell.now().elapsed);
            }
        }
    }
}

type Entries = mpsc::Receiver<Result<Vec<StoredMessage>, BrokerError>>;

/// In a task of its own, since a read cannot be cancelled for a timer.
fn read(shell: &Shell, from: u64) -> (Entries, AbortOnDropHandle<()>) {
    let mut reader = Reader::new(
        shell.journal.clone(),
        shell.journal.clone(),
        shell.stream(Asset::Journal),
        from,
    );
    let (sender, entries) = mpsc::channel(1);
    let reading =
        tokio::spawn(async move { while sender.send(reader.next().await).await.is_ok() {} });
    (entries, AbortOnDropHandle::new(reading))
}

/// The newest state that can be loaded. `first` is the journal's first entry.
async fn recover(shell: &Shell, first: u64) -> Result<Follower, Setback> {
    let subject = shell.broker.subjects().snapshot_commits();
    let named =
        shell.journal.message(&shell.stream(Asset::Journal), Lookup::LastOn(&subject)).await?;
    let named = named.map(|message| {
        codec::decode::<Entry>(&message.payload)
            .map_err(|error| FollowError::Unreadable(message.seq, error))
    });
    let mut damage = None;
    for snapshot in
        named.transpose()?.and_then(|entry| entry.snapshots).into_iter().flat_map(|it| it.iter())
    {
        match snapshots::load(shell, snapshot).await? {
            Ok(state) => return Ok(Follower::new(state, snapshot.covers, shell.now().elapsed)),
            Err(error @ CodecError::Newer(_)) => return Err(Setback::Snapshot(error)),
            Err(error) => {
                tracing::warn!(%error, "cannot load a snapshot; trying what came before it");
                damage = Some(error);
            }
        }
    }
    match damage {
        Some(error) if first > 1 => Err(Setback::Snapshot(error)),
        _ => Ok(Follower::new(State::default(), 0, shell.now().elapsed)),
    }
}

async fn claim(shell: &Arc<Shell>, follower: &Follower) -> Result<(Leader, Committed), Deposed> {
    let takeover = shell.service.config().takeover;
    let mut leader = Leader::claim(follower, shell.name.clone(), nonce(), takeover, shell.now());
    loop {
        let write = leader.poll_write(shell.now()).expect("a claim is never unhurried");
        commit::write(shell.clone(), write).await?;
        if let Some(committed) = leader.handle_stored() {
            return Ok((leader, committed));
        }
    }
}
