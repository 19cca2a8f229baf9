//! The cases. Each run measures the baseline, then Keylane, on a broker emptied in between.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use keylane_model::subjects::Asset;

use super::{
    baseline::{self, SPAWNS_AT_ONCE},
    check::History,
    flags::Load,
    flow,
    github::{self, Push},
    growth, ids,
    load::{self, EventRange},
    process::CLOCK_TICK,
    python,
    report::Row,
    rig::Rig,
    roles::{Role, SLOW_ACTION},
    workload::{NOTHING, PROBE, probe, publish, publish_bundles, publish_pushes, routes},
};
use crate::services::CONCURRENCY;

const CONNECTIONS: u64 = 64;
const PARTITIONS: u64 = 16;
/// Long enough for every process to have gone back to sleep.
const IDLE: Duration = Duration::from_millis(3);
const PER_SECOND: &str = "/s";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Case {
    /// NATS in, to outcome
    Nats,
    /// HTTP in, to outcome
    Http,
    /// The same, with a broker that syncs before it acks
    HttpFsync,
    /// Requests accepted
    Ingest,
    /// The same, with a broker that syncs before it acks
    IngestFsync,
    /// The same, with the broker down
    Spool,
    /// An action that takes 10 ms
    Slow,
    /// From publish to the action's start, when idle
    Latency,
    /// exec = ["true"]
    Exec,
    /// Every event on one key
    HotKey,
    /// The same, with run_ahead = 100
    RunAhead,
    /// NATS in, 100 events a message
    Bundles,
    /// NATS in, default flags, an http action
    HttpAction,
    /// NATS in, default flags, a publish action
    PublishAction,
    /// HTTP in, default flags, a publish action, with a broker that syncs before it acks
    PublishFsync,
    /// A `when` and a templated key on a 10 KB body like GitHub's
    Github,
    /// Events for each second of the coordinator's CPU
    Ceiling,
    /// A Python worker with tasks = 32, beside a Rust handler
    Worker,
    /// A Python worker with tasks = 1, beside starting a process for each event
    WorkerSerial,
    /// The CPU for an event, with 100,000 tenants
    Tenants,
    /// The CPU for an event, beside many that limits hold back
    Limits,
    /// A small tenant's wait beside a flood
    Flood,
    /// Memory, snapshots, takeover and cold start with a large state
    State,
    /// Memory, disk, speed and cold start with 10 million ids
    Ids,
    /// Memory and disk under a steady load
    Steady,
}

impl Case {
    pub const USUAL: [Self; 10] = {
        use Case::*;
        [Nats, Http, HttpFsync, Ingest, IngestFsync, Spool, Slow, Latency, Exec, HotKey]
    };

    pub fn title(self) -> &'static str {
        match self {
            Self::Nats => "NATS in, to outcome",
            Self::Http => "HTTP in, to outcome",
            Self::HttpFsync => "HTTP in, to outcome, fsync",
            Self::Ingest => "Ingest alone",
            Self::IngestFsync => "Ingest alone, fsync",
            Self::Spool => "Ingest alone, broker down",
            Self::Slow => "10 ms action",
            Self::Latency => "Idle latency",
            Self::Exec => "exec true",
            Self::HotKey => "One hot key",
            Self::RunAhead => "One hot key, run_ahead = 100",
            Self::HttpAction => "NATS in, http action, default flags",
            Self::PublishAction => "NATS in, publish action, default flags",
            Self::PublishFsync => "HTTP in, publish action, default flags, fsync",
            Self::Github => "10 KB body, when and key",
            Self::Ceiling => "The coordinator's ceiling",
            Self::Worker => "Python worker, tasks = 32",
            Self::WorkerSerial => "Python worker, tasks = 1",
            Self::Tenants => "Many tenants",
            Self::Limits => "Many blocked events",
            Self::Flood => "Beside a flood",
            Self::State => "Large state",
            Self::Bundles => "NATS in, 100 events a message",
            Self::Ids => "Many ids",
            Self::Steady => "Steady load",
        }
    }

    pub fn syncs(self) -> bool {
        matches!(self, Self::HttpFsync | Self::IngestFsync | Self::PublishFsync)
    }

    pub fn needs_own_broker(self) -> bool {
        self.syncs() || self == Self::Spool
    }

    pub async fn run(self, rig: &mut Rig, load: &Load) -> Result<Vec<Row>> {
        let events = |usual| EventRange {
            ids: 0..load.events(usual),
            keys: load.keys.into(),
            routes: load.routes.into(),
        };
        let relay = async |rig: &Rig, usual| {
            baseline::relay(rig, &events(usual), 1, false, Duration::ZERO).await
        };
        let row = match self {
            Self::Nats | Self::Http | Self::HttpFsync => {
                let relay = relay(rig, if self.syncs() { 5_000 } else { 100_000 }).await?;
                let events = events(if self.syncs() { 40_000 } else { 100_000 });
                self.pipeline(rig, load, &events, NOTHING).await?.beside("relay", relay)
            }
            Self::Ingest | Self::IngestFsync | Self::Spool => {
                let bare = events(if self.syncs() { 6_000 } else { 50_000 });
                let bare = baseline::bare_ingest(rig, &bare, CONNECTIONS).await?;
                self.ingest(rig, &events(50_000)).await?.beside("one acked publish a request", bare)
            }
            Self::Slow => {
                let partitioned =
                    baseline::relay(rig, &events(3_000), PARTITIONS, true, SLOW_ACTION).await?;
                let row = self.pipeline(rig, load, &events(50_000), r#"handler = "slow""#).await?;
                row.beside("16 partitions, max_ack_pending = 1", partitioned)
            }
            Self::HotKey | Self::RunAhead => {
                let events = |usual| EventRange { keys: 1, ..events(usual) };
                let consumer =
                    baseline::relay(rig, &events(8_000), 1, true, Duration::ZERO).await?;
                let (usual, rule) =
                    if self == Self::HotKey { (10_000, "") } else { (60_000, "run_ahead = 100") };
                let row =
                    self.pipeline(rig, load, &events(usual), &format!("{NOTHING}\n{rule}")).await?;
                row.beside("one consumer, max_ack_pending = 1", consumer)
            }
            Self::HttpAction | Self::PublishAction | Self::PublishFsync => {
                let relay = relay(rig, if self.syncs() { 5_000 } else { 100_000 }).await?;
                rig.reset().await?;
                let action = if self == Self::HttpAction {
                    let addr = rig.start(Role::Target).await?.address()?;
                    format!("http = {{ url = 'http://{addr}/' }}")
                } else {
                    format!("publish = {{ subject = '{}' }}", baseline::memory_stream(rig).await?)
                };
                let load = Load { concurrency: CONCURRENCY, ..*load };
                let events = events(if self.syncs() { 20_000 } else { 50_000 });
                self.measure(rig, &load, &events, &action).await?.beside("relay", relay)
            }
            Self::Bundles => {
                let relay = relay(rig, 100_000).await?;
                self.pipeline(rig, load, &events(200_000), NOTHING).await?.beside("relay", relay)
            }
            Self::Github => {
                let (events, push) = (events(15_000), Push::new());
                let body = |id| push.body(events.key(id));
                let relay =
                    baseline::relay_bodies(rig, &events, 1, false, Duration::ZERO, body).await?;
                let route = format!("{NOTHING}{}", github::RULES);
                self.pipeline(rig, load, &events, &route).await?.beside("relay", relay)
            }
            Self::Ceiling => {
                let events = events(200_000);
                self.pipeline(rig, load, &events, NOTHING).await?;
                let cpu = rig.cpu_of(|role| role == Role::Coordinator);
                let cpu = cpu.context("CPU time can be measured only on Linux")?.max(CLOCK_TICK);
                Row::new(self.title(), "/CPU s", events.count() as f64 / cpu.as_secs_f64())
            }
            Self::Exec => {
                let events = events(4_000);
                let (bare, webhook) = (
                    baseline::spawning(events.count()).await?,
                    baseline::webhook(rig, &events).await?,
                );
                let load = Load { concurrency: SPAWNS_AT_ONCE.div_ceil(load.executors), ..*load };
                let row = self.pipeline(rig, &load, &events, r#"exec = ["true"]"#).await?;
                // The commands and their guards are not counted.
                let row = Row { cpu_us_per_event: None, ..row };
                let beside_webhook =
                    webhook.map(|webhook| row.clone().beside("the program webhook", webhook));
                return Ok([row.beside("bare spawning, 32 at once", bare)]
                    .into_iter()
                    .chain(beside_webhook)
                    .collect());
            }
            Self::Worker => {
                let (events, action) = (events(200_000), python::action(rig, 32).await?);
                let handler = self.pipeline(rig, load, &events, NOTHING).await?.keylane;
                let row = self.pipeline(rig, load, &events, &action).await?;
                // Its processes are not counted.
                Row { cpu_us_per_event: None, ..row }.beside("a Rust handler", handler)
            }
            Self::WorkerSerial => {
                let action = python::action(rig, 1).await?;
                let bare = baseline::spawning(events(4_000).count()).await?;
                let load = Load { concurrency: SPAWNS_AT_ONCE.div_ceil(load.executors), ..*load };
                let row = self.pipeline(rig, &load, &events(100_000), &action).await?;
                Row { cpu_us_per_event: None, ..row }.beside("bare spawning, 32 at once", bare)
            }
            Self::Latency => return latency(rig, load).await,
            Self::Tenants => return flow::tenants(rig, load).await,
            Self::Limits => return flow::limits(rig, load).await,
            Self::Flood => return flow::flood(rig, load).await,
            Self::State => return growth::state(rig, load).await,
            Self::Ids => return ids::many(rig, load).await,
            Self::Steady => return growth::steady(rig, load).await,
        };
        Ok(vec![row])
    }

    async fn pipeline(
        self,
        rig: &mut Rig,
        load: &Load,
        events: &EventRange,
        action: &str,
    ) -> Result<Row> {
        rig.reset().await?;
        self.measure(rig, load, events, action).await
    }

    /// Starts the services, sends the events, and waits for their outcomes.
    async fn measure(
        self,
        rig: &mut Rig,
        load: &Load,
        events: &EventRange,
        action: &str,
    ) -> Result<Row> {
        rig.configure(&routes(events, action))?;
        rig.start(Role::Coordinator).await?;
        let ingest = match self {
            Self::Http | Self::HttpFsync | Self::PublishFsync => {
                Some(rig.start(Role::Ingest).await?.address()?)
            }
            _ => None,
        };
        let (broker, mut history) = (rig.broker.clone(), History::follow(&rig.broker).await?);
        let send = async || match ingest {
            Some(addr) => load::post(addr, CONNECTIONS, events, path).await,
            None if self == Self::Github => publish_pushes(&broker, events).await,
            None if self == Self::Bundles => publish_bundles(&broker, events).await,
            None => publish(&broker, events).await,
        };
        let start_executors =
            async |rig: &mut Rig| rig.start_executors(load.executors, load.concurrency).await;
        if !load.backlog {
            start_executors(rig).await?;
        }
        let meter = Meter::start(rig);
        if load.backlog {
            send().await?;
            tokio::try_join!(start_executors(rig), history.expect(events))?;
        } else {
            tokio::try_join!(send(), history.expect(events))?;
        }
        Ok(meter.stop(rig, self, events))
    }

    async fn ingest(self, rig: &mut Rig, events: &EventRange) -> Result<Row> {
        rig.reset().await?;
        rig.configure(&routes(events, NOTHING))?;
        // Bound but never listening, so that connections to it are refused.
        let nowhere = tokio::net::TcpSocket::new_v4()?;
        nowhere.bind(([127, 0, 0, 1], 0).into())?;
        let url = (self == Self::Spool)
            .then_some(nowhere.local_addr()?)
            .map(|addr| rig.swap_url(format!("nats://{addr}").into()));
        let addr = rig.start(Role::Ingest).await?.address()?;
        let inbox = rig.broker.subjects().stream(Asset::Inbox);
        match url {
            Some(url) => drop(rig.swap_url(url)),
            // Wait until the ingest has connected, or the run would measure the spool.
            None => {
                load::post(addr, 1, &EventRange { ids: 0..1, ..events.clone() }, path).await?;
                let start = Instant::now();
                while !rig
                    .broker
                    .stream_info(&inbox)
                    .await
                    .is_ok_and(|info| info.state.messages > 0)
                {
                    ensure!(start.elapsed() < super::process::TIMEOUT, "the ingest stores nothing");
                    tokio::time::sleep(IDLE).await;
                }
            }
        }
        let meter = Meter::start(rig);
        load::post(addr, CONNECTIONS, events, path).await?;
        Ok(meter.stop(rig, self, events))
    }
}

fn path(events: &EventRange, id: u64) -> String {
    format!("/in/{}/k{}", events.source(id), events.key(id))
}

struct Meter(Instant, Option<Duration>);

impl Meter {
    fn start(rig: &Rig) -> Self {
        Self(Instant::now(), rig.cpu())
    }

    fn stop(self, rig: &Rig, case: Case, events: &EventRange) -> Row {
        let (count, Self(start, cpu)) = (events.count() as f64, self);
        let row = Row::new(case.title(), PER_SECOND, count / start.elapsed().as_secs_f64());
        let cpu =
            rig.cpu().zip(cpu).map(|(after, before)| (after - before).as_secs_f64() * 1e6 / count);
        Row { cpu_us_per_event: cpu, ..row }
    }
}

async fn latency(rig: &mut Rig, load: &Load) -> Result<Vec<Row>> {
    let count = load.events(500);
    let mut relay = baseline::relay_latencies(rig, count, IDLE).await?;
    rig.reset().await?;
    rig.configure(PROBE)?;
    rig.start(Role::Coordinator).await?;
    rig.start_executors(load.executors, load.concurrency).await?;
    let mut own = Vec::new();
    for _ in 0..count {
        tokio::time::sleep(IDLE).await;
        own.push(probe(rig).await?);
    }
    relay.sort();
    own.sort();
    Ok(Vec::from([50, 99].map(|percent| {
        let millis = |sorted: &[Duration]| sorted[sorted.len() * percent / 100].as_secs_f64() * 1e3;
        Row::new(format!("Idle latency, p{percent}"), "ms", millis(&own))
            .beside("relay", millis(&relay))
    })))
}
