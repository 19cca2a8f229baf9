//! Sends this coordinator's rules through CONTROL. The rules that were sent last are in force.

use std::sync::{Arc, atomic::Ordering};

use anyhow::{Context as _, ensure};
use keylane_core::journal::Entry;
use keylane_model::{
    ObjectStore, Protocol,
    codec::CodecError,
    subjects::Asset,
    wire::{Capacity, Control},
};
use keylane_service::broker::Lookup;

use crate::context::Context;

const DEAD_LETTERS: u64 = 250_000;
/// The bytes that one remembered id and one key take in a snapshot.
const ID_BYTES: u64 = 32;
const KEY_BYTES: u64 = 80;

/// Divides the room for one snapshot among the parts of the state. That room is a third of the
/// store, which holds two snapshots and the one being written.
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

/// What the last leader reads. With an empty journal, the first release may yet be elected.
async fn leader_protocol(context: &Context) -> anyhow::Result<Protocol> {
    let (stream, subject) = (context.stream(Asset::Journal), context.broker.subjects().commits());
    let last = || context.broker.message(&stream, Lookup::LastOn(&subject));
    let last = context.retry_until_ok("cannot send the rules", last).await;
    match last.map(|message| Entry::decode(&message.payload)) {
        Some(Ok(entry)) => Ok(entry.protocol),
        Some(Err(error @ CodecError::Newer(_))) => Err(error).context("cannot read JOURNAL"),
        // The standby reports a damaged journal.
        Some(Err(CodecError::Damaged(_))) | None => Ok(Protocol::FIRST),
    }
}

pub async fn send(context: &Context) -> anyhow::Result<()> {
    let (config, store) =
        (context.service.config(), context.stream(Asset::Objects(ObjectStore::Snapshots)));
    let info = context
        .retry_until_ok("cannot send the rules", || context.broker.stream_info(&store))
        .await;
    let capacity = capacity(info.cap().unwrap_or(u64::MAX));
    let rules = Control::Rules { rules: config.rules.clone(), capacity };
    let encoded = rules.encode_for(leader_protocol(context).await?);
    context.rules_withheld.store(encoded.is_err(), Ordering::SeqCst);
    let Ok(message) = encoded else {
        tracing::info!("these rules need a newer leader, so they apply once this one leads");
        return Ok(());
    };
    let most = context.broker.client().max_payload();
    ensure!(
        message.len() <= most,
        "the routes and groups take {} bytes, past the broker's max_payload of {most}; \
         raise that, or split the pipeline",
        message.len()
    );
    context.store("cannot send the rules", &context.broker.subjects().commands(), message).await;
    Ok(())
}

pub async fn apply(context: &Context) -> anyhow::Result<()> {
    send(context).await?;
    if let Err(error) = context.broker.tune(&context.service.config()).await {
        tracing::error!(%error, "cannot apply the config to the streams");
    }
    Ok(())
}

pub async fn apply_on_reload(context: Arc<Context>) {
    let mut config = context.service.config.clone();
    while config.changed().await.is_ok() {
        if let Err(error) = apply(&context).await {
            tracing::error!(%error, "the old rules stay in force");
        }
    }
}
