//! Sending this coordinator's rules through CONTROL, where the last to come wins.

use std::sync::Arc;

use anyhow::ensure;
use keylane_model::{
    ObjectStore, codec,
    subjects::Asset,
    wire::{Capacity, Control},
};

use super::Shell;

const DEAD_LETTERS: u64 = 250_000;
/// What an id and a key take in a snapshot.
const ID_BYTES: u64 = 32;
const KEY_BYTES: u64 = 80;

/// Shares out a snapshot's room. The store holds two snapshots and the one being written.
fn capacity(store: u64) -> Capacity {
    let percent = store / 3 / 100;
    Capacity {
        ids: 45 * percent / ID_BYTES,
        keys: 8 * percent / KEY_BYTES,
        waiting_bytes: 30 * percent,
        dead_letters: DEAD_LETTERS,
        dead_bytes: 12 * percent,
    }
}

pub async fn send(shell: &Shell) -> anyhow::Result<()> {
    let (config, store) =
        (shell.service.config(), shell.stream(Asset::Objects(ObjectStore::Snapshots)));
    let info = shell.persist("cannot send the rules", || shell.broker.stream_info(&store)).await;
    let capacity = capacity(info.cap().unwrap_or(u64::MAX));
    let message = codec::encode(&Control::Rules { rules: config.rules.clone(), capacity });
    let most = shell.broker.client().max_payload();
    ensure!(
        message.len() <= most,
        "the routes and groups take {} bytes, past the broker's max_payload of {most}; \
         raise that, or split the pipeline",
        message.len()
    );
    shell.store("cannot send the rules", &shell.broker.subjects().commands(), message).await;
    Ok(())
}

pub async fn apply(shell: &Shell) -> anyhow::Result<()> {
    send(shell).await?;
    if let Err(error) = shell.broker.tune(&shell.service.config()).await {
        tracing::error!(%error, "cannot apply the config to the streams");
    }
    Ok(())
}

pub async fn apply_on_reload(shell: Arc<Shell>) {
    let mut config = shell.service.config.clone();
    while config.changed().await.is_ok() {
        if let Err(error) = apply(&shell).await {
            tracing::error!(%error, "the old rules stay in force");
        }
    }
}
