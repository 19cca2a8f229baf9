//! What many remembered ids cost: memory, disk, speed, and the time to start.

use std::time::Instant;

use anyhow::{Result, ensure};
use keylane_model::{ObjectStore, subjects::Asset};
use keylane_service::broker::Broker;
use serde_json::Value;

use super::{
    check::History,
    flags::Load,
    growth::{longest_stall, settled_memory},
    load::{self, EventRange},
    report::{Row, median},
    rig::Rig,
    roles::Role,
    workload::{self, NOTHING, PROBE},
};

const IDS_PER_MESSAGE: u64 = 1000;
/// Ids are sent in waves of this many messages, so that INBOX never fills.
const WAVE: u64 = 1000;
/// The cap that SNAPSHOTS needs for each id, with some to spare.
const CAP_PER_ID: u64 = 140;
/// A prime, with which a counter steps through the old ids in no order.
const STRIDE: u64 = 2_654_435_761;

/// Its events all have the same value, so they end at once and leave only their ids.
const IDS_ROUTE: &str = "[routes.ids]\nchanged = 'same'\nhandler = 'nothing'\n";

pub async fn many(rig: &mut Rig, load: &Load) -> Result<Vec<Row>> {
    let messages = load.events(10_000_000).div_ceil(IDS_PER_MESSAGE);
    let ids = messages * IDS_PER_MESSAGE;
    let mut events = EventRange { ids: 0..0, keys: load.keys.into(), routes: 1 };
    rig.configure(&format!("{IDS_ROUTE}{PROBE}{}", workload::routes(&events, NOTHING)))?;
    rig.start(Role::Coordinator).await?;
    rig.start_executors(load.executors, load.concurrency).await?;
    let snapshots = rig.broker.subjects().stream(Asset::Objects(ObjectStore::Snapshots));
    raise_cap(&rig.broker, &snapshots, ids * CAP_PER_ID).await?;
    let run = load.events(100_000).min(100_000);
    let empty = speed(rig, &mut events, run).await?;
    let memory = settled_memory(rig).await?;

    let (lines, began) = ("{}\n".repeat(IDS_PER_MESSAGE as usize), Instant::now());
    for first in (0..messages).step_by(WAVE as usize) {
        let wave = first..messages.min(first + WAVE);
        let admitted = events.ids.end + wave.end * IDS_PER_MESSAGE;
        load::publish_all(&rig.broker, wave.map(|id| to_ids(rig, id, lines.clone()))).await?;
        workload::admitted(rig, admitted).await?;
    }
    let filled = ids as f64 / began.elapsed().as_secs_f64();
    let memory = settled_memory(rig).await? - memory;
    let stored = rig.broker.stream_info(&snapshots).await?.state.bytes;
    let mut rows = vec![
        Row::new(format!("Taking in {ids} ids"), "/s", filled),
        Row::new("Memory for each", "bytes", memory / ids as f64),
        Row::new("SNAPSHOTS for each", "bytes", stored as f64 / ids as f64),
        Row::new("NATS in, to outcome, beside them", "/s", speed(rig, &mut events, run).await?)
            .beside("the empty pipeline", empty),
        Row::new("Old duplicates, in no order", "/s", duplicates(rig, ids, run.min(ids)).await?),
    ];
    rows.extend(longest_stall(rig));

    rig.start(Role::Coordinator).await?;
    // The standby loads its filters meanwhile.
    settled_memory(rig).await?;
    let began = Instant::now();
    rig.processes.remove(0).kill().await?;
    workload::probe(rig).await?;
    rows.push(Row::new("Crash to next action (takeover = 3s)", "s", began.elapsed().as_secs_f64()));
    rig.processes.pop().expect("the standby came last").kill().await?;
    let began = Instant::now();
    rig.start(Role::Coordinator).await?;
    workload::probe(rig).await?;
    rows.push(Row::new(
        "Cold start to next action, with that takeover",
        "s",
        began.elapsed().as_secs_f64(),
    ));
    Ok(rows)
}

async fn raise_cap(broker: &Broker, stream: &str, cap: u64) -> Result<()> {
    let mut info = broker.stream_info(stream).await?;
    if info.cap().is_some_and(|own| own < cap) {
        info.config["max_bytes"] = cap.into();
        broker.api::<Value>(&format!("STREAM.UPDATE.{stream}"), info.config).await?;
    }
    Ok(())
}

fn to_ids(rig: &Rig, id: u64, lines: String) -> load::Message {
    load::bundle(load::message(rig.broker.subjects().direct("ids"), id, lines.into()))
}

/// The median of three runs, each of `count` more events.
async fn speed(rig: &Rig, events: &mut EventRange, count: u64) -> Result<f64> {
    let mut speeds = Vec::new();
    for _ in 0..3 {
        events.ids = events.ids.end..events.ids.end + count;
        let (mut history, began) = (History::follow(&rig.broker).await?, Instant::now());
        tokio::try_join!(workload::publish(&rig.broker, events), history.expect(events))?;
        speeds.push(count as f64 / began.elapsed().as_secs_f64());
    }
    Ok(median(speeds).expect("there are three"))
}

/// Sends `count` of the `ids` again, and fails unless each ends as a duplicate.
async fn duplicates(rig: &Rig, ids: u64, count: u64) -> Result<f64> {
    let old = Vec::from_iter((0..count).map(|number| number * STRIDE % ids));
    let line =
        |id: &u64| format!("{{\"id\":\"{}#{}\"}}\n", id / IDS_PER_MESSAGE, id % IDS_PER_MESSAGE);
    let messages = old.chunks(100).map(|some| to_ids(rig, 0, some.iter().map(line).collect()));
    let (mut history, began) = (History::follow(&rig.broker).await?, Instant::now());
    let check = |line: &[u8]| {
        let outcome: Value = serde_json::from_slice(line)?;
        ensure!(outcome["reason"] == "duplicate", "the id {} was forgotten", outcome["id"]);
        Ok(())
    };
    tokio::try_join!(load::publish_all(&rig.broker, messages), history.read(count, check))?;
    Ok(count as f64 / began.elapsed().as_secs_f64())
}
