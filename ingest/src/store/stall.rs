//! Notices that the spool does not drain, and finds out why.

use std::{sync::Arc, time::Duration};

use keylane_model::{
    ObjectStore, Time,
    limits::PACK_BYTES,
    stall::{STALLED_AFTER, Stall, StallKind, StallReason},
    subjects::Asset,
};
use keylane_service::{broker::BrokerError, clock::wall_clock};
use tokio::{sync::watch, time::Instant};

use super::{
    inbox::Inbox,
    shared_spool::{SharedSpool, SpoolLevel},
};
use crate::metrics;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Keeps `stall` and its metric current, for ever.
pub(super) async fn watch(
    spool: Arc<SharedSpool>,
    inbox: Inbox,
    stall: watch::Sender<Option<Stall>>,
) {
    // What the spool held when it was last seen to shrink, and when that was.
    let mut low: Option<(u64, Instant, Time)> = None;
    metrics::spool_stalled(&StallReason::BrokerError.name(), false);
    loop {
        let level = spool.level();
        low.take_if(|(bytes, ..)| level.empty || level.bytes < *bytes);
        let mut found = None;
        if !level.empty {
            let (_, at, since) = *low.get_or_insert((level.bytes, Instant::now(), wall_clock()));
            if at.elapsed() >= STALLED_AFTER {
                let (reason, cause, cure) = diagnose(level, &inbox).await;
                let cause = format!("its spool of {} bytes does not drain: {cause}", level.bytes);
                found = Some(Stall::new(StallKind::Spool, reason, cause, cure, since));
            }
        }
        let reason = found.as_ref().map(|now| now.reason.clone());
        reason.iter().for_each(|reason| metrics::spool_stalled(reason, true));
        let ended = stall.send_replace(found).filter(|it| Some(&it.reason) != reason.as_ref());
        ended.iter().for_each(|ended| metrics::spool_stalled(&ended.reason, false));
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

async fn diagnose(level: SpoolLevel, inbox: &Inbox) -> (StallReason, String, String) {
    match full_stream(level, inbox).await {
        Ok(Some((asset, stream))) => {
            let free = match asset {
                Asset::Inbox => "cure whatever stops the coordinator's intake",
                _ => "let events with large bodies run or cancel them",
            };
            let cure = format!("{free}, or raise the cap of the stream {stream}");
            (StallReason::Full(asset), format!("{} is full", asset.label()), cure)
        }
        Ok(None) if level.flowing => (
            StallReason::Slow,
            "events come faster than the broker takes them".into(),
            "check the broker's disk, and the link to it".into(),
        ),
        Ok(None) => (
            StallReason::BrokerError,
            "its events cannot be stored".into(),
            "see that ingest's log".into(),
        ),
        Err(error) => (StallReason::BrokerError, error.to_string(), "check the broker".into()),
    }
}

/// The stream that the spool's events wait for, with its name.
async fn full_stream(
    level: SpoolLevel,
    inbox: &Inbox,
) -> Result<Option<(Asset, String)>, BrokerError> {
    let broker = inbox.connected().await?;
    let info = broker.stream_info(&broker.subjects().stream(Asset::Inbox)).await?;
    let lacks_room = info.cap().is_some_and(|cap| info.state.bytes + PACK_BYTES as u64 > cap);
    let asset = if lacks_room && !level.flowing {
        Some(Asset::Inbox)
    } else {
        level.has_parked.then_some(Asset::Objects(ObjectStore::Bodies))
    };
    Ok(asset.map(|asset| (asset, broker.subjects().stream(asset))))
}
