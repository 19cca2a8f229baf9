//! The baselines: what a user would build on plain JetStream without Keylane.

use std::{
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::{
    self,
    consumer::{PullConsumer, pull},
    stream::{self, StorageType},
};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future::try_join_all};
use keylane_service::broker::Expect;
use tokio::{net::TcpStream, process::Command, sync::mpsc, task::JoinSet};

use super::{
    baseline_names::{stream_name, subject},
    load::{self, EventRange},
    process::TIMEOUT,
    rig::Rig,
    roles::Role,
};

pub const SPAWNS_AT_ONCE: u32 = 32;

/// A plain stream, with one pull consumer for each partition.
async fn consumers(
    rig: &Rig,
    storage: StorageType,
    partitions: u64,
    max_ack_pending: i64,
) -> Result<Vec<PullConsumer>> {
    let link = rig.broker.fork("bench").await?;
    let context = jetstream::with_prefix(
        link.client().nats().clone(),
        link.api_subject("").trim_end_matches('.'),
    );
    let config = stream::Config {
        name: stream_name(&link),
        subjects: vec![subject(&link, "*")],
        max_bytes: 256 << 20,
        storage,
        num_replicas: rig.replicas().into(),
        ..Default::default()
    };
    let stream = context.create_stream(config).await?;
    let consumers = (0..partitions).map(|partition| {
        stream.create_consumer(pull::Config {
            durable_name: Some(format!("p{partition}")),
            filter_subject: if partitions > 1 { subject(&link, partition) } else { String::new() },
            max_ack_pending,
            ..Default::default()
        })
    });
    Ok(try_join_all(consumers).await?)
}

/// Makes a stream for actions to publish to, and returns a subject of it. It is in memory, since on
/// a broker that syncs, a sync for each action would be all that is measured.
pub async fn memory_stream(rig: &Rig) -> Result<String> {
    consumers(rig, StorageType::Memory, 0, 0).await?;
    Ok(subject(&rig.broker, 0))
}

/// Events a second from a pipelined acked publish into consumers that ack each. With `ordered`
/// each consumer has one message out at a time, which is how JetStream alone keeps order.
pub async fn relay(
    rig: &Rig,
    events: &EventRange,
    partitions: u64,
    ordered: bool,
    work: Duration,
) -> Result<f64> {
    let body = load::body("");
    relay_bodies(rig, events, partitions, ordered, work, |_| body.clone()).await
}

/// As [`relay`], with the body that `body` gives for each id.
pub async fn relay_bodies(
    rig: &Rig,
    events: &EventRange,
    partitions: u64,
    ordered: bool,
    work: Duration,
    body: impl Fn(u64) -> Bytes,
) -> Result<f64> {
    let (done, mut finished) = mpsc::channel(1);
    let (left, mut consuming) = (Arc::new(AtomicU64::new(events.count())), JoinSet::new());
    for consumer in
        consumers(rig, StorageType::File, partitions, if ordered { 1 } else { 10_000 }).await?
    {
        let mut messages = consumer.stream().max_messages_per_batch(2000).messages().await?;
        let (left, done) = (left.clone(), done.clone());
        consuming.spawn(async move {
            while let Some(message) = messages.try_next().await? {
                if !work.is_zero() {
                    tokio::time::sleep(work).await;
                }
                message.ack().await.map_err(anyhow::Error::from_boxed)?;
                if left.fetch_sub(1, Ordering::Relaxed) == 1 {
                    done.send(()).await?;
                }
            }
            anyhow::Ok(())
        });
    }
    let start = Instant::now();
    let to = |id| subject(&rig.broker, events.key(id) % partitions);
    let messages = events.ids.clone().map(|id| load::message(to(id), id, body(id)));
    load::publish_all(&rig.broker, messages).await?;
    tokio::select! {
        _ = finished.recv() => Ok(events.count() as f64 / start.elapsed().as_secs_f64()),
        Some(ended) = consuming.join_next() => Err(ended?.err().context("a consumer ended early")?),
    }
}

/// The times from publish to delivery, of events sent one at a time.
pub async fn relay_latencies(rig: &Rig, count: u64, pause: Duration) -> Result<Vec<Duration>> {
    let mut messages =
        consumers(rig, StorageType::File, 1, 10_000).await?.remove(0).messages().await?;
    let (to, mut latencies) = (subject(&rig.broker, 0), Vec::new());
    for _ in 0..count {
        tokio::time::sleep(pause).await;
        let start = Instant::now();
        let delivery = async {
            let message = tokio::time::timeout(TIMEOUT, messages.try_next())
                .await??
                .context("no delivery")?;
            latencies.push(start.elapsed());
            message.ack().await.map_err(anyhow::Error::from_boxed)
        };
        let (stored, delivered) =
            tokio::join!(rig.broker.store(&to, load::body(""), Expect::Anything), delivery);
        stored?;
        delivered?;
    }
    Ok(latencies)
}

/// Requests a second through an HTTP server that makes one acked publish for each.
pub async fn bare_ingest(rig: &mut Rig, events: &EventRange, connections: u64) -> Result<f64> {
    consumers(rig, StorageType::File, 0, 0).await?;
    let addr = rig.start(Role::BareIngest).await?.address()?;
    let start = Instant::now();
    load::post(addr, connections, events, |_, _| "/".into()).await?;
    Ok(events.count() as f64 / start.elapsed().as_secs_f64())
}

pub async fn spawning(count: u64) -> Result<f64> {
    let start = Instant::now();
    let spawns = futures_util::stream::iter(0..count)
        .map(|_| tokio::spawn(async { Command::new("true").status().await }));
    let mut spawns = spawns.buffer_unordered(SPAWNS_AT_ONCE as usize);
    while let Some(status) = spawns.try_next().await? {
        ensure!(status?.success(), "`true` failed");
    }
    Ok(count as f64 / start.elapsed().as_secs_f64())
}

/// Commands a second through the program `webhook`, if it is installed.
pub async fn webhook(rig: &Rig, events: &EventRange) -> Result<Option<f64>> {
    let hooks = rig.folder().join("hooks.json");
    let hook =
        r#"[{"id":"run","execute-command":"true","include-command-output-in-response":true}]"#;
    std::fs::write(&hooks, hook)?;
    let addr = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut command = Command::new("webhook");
    command.args(["-ip", "127.0.0.1", "-port", &addr.port().to_string(), "-hooks"]).arg(hooks);
    let Ok(mut server) =
        command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn()
    else {
        return Ok(None);
    };
    while TcpStream::connect(addr).await.is_err() {
        ensure!(server.try_wait()?.is_none(), "`webhook` exited at start");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let start = Instant::now();
    load::post(addr, SPAWNS_AT_ONCE.into(), events, |_, _| "/hooks/run".into()).await?;
    Ok(Some(events.count() as f64 / start.elapsed().as_secs_f64()))
}
