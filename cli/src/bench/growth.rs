//! What a large state costs, and whether a steady load levels off.

use std::time::{Duration, Instant};

use anyhow::Result;
use keylane_model::subjects::Asset;

use super::{
    check::History,
    flags::Load,
    load::EventRange,
    report::Row,
    rig::Rig,
    roles::Role,
    workload,
    workload::{NOTHING, PROBE},
};

const MIB: f64 = (1 << 20) as f64;
/// After this long, the coordinator has offloaded its inputs and returned freed memory.
const SETTLE: Duration = Duration::from_secs(6);
const STEADY_RATE: u64 = 2000;
const STEADY_SAMPLES: u32 = 10;

/// Events of `r0` keep waiting, because no executor serves its pool.
const STATE_ROUTES: &str = r#"
[routes.r0]
pool = "none"
handler = "nothing"
"#;

pub async fn state(rig: &mut Rig, load: &Load) -> Result<Vec<Row>> {
    rig.configure(&format!("{STATE_ROUTES}{PROBE}"))?;
    let services = [
        ("coordinator", Role::Coordinator),
        ("ingest", Role::Ingest),
        ("executor", Role::Executor { concurrency: 32 }),
    ];
    for (_, role) in services {
        rig.start(role).await?;
    }
    workload::probe(rig).await?;
    let memory = settled_memory(rig).await?;
    let mut rows = Vec::new();
    for ((name, _), process) in services.iter().zip(&rig.processes) {
        rows.push(Row::new(format!("Idle {name}"), "MiB", process.memory()? / MIB));
    }

    let events = EventRange { ids: 0..load.events(100_000), keys: load.keys.into(), routes: 1 };
    workload::publish(&rig.broker, &events).await?;
    workload::admitted(rig, 1 + events.count()).await?;
    let each = (settled_memory(rig).await? - memory) / events.count() as f64;
    rows.push(Row::new(format!("Each of {} waiting events", events.count()), "bytes", each));
    rows.extend(longest_stall(rig));
    let start = Instant::now();
    rig.start(Role::Coordinator).await?;
    rows.push(Row::new("Cold start, until standing by", "s", start.elapsed().as_secs_f64()));
    let start = Instant::now();
    rig.processes[0].kill().await?;
    workload::probe(rig).await?;
    rows.push(Row::new("Crash to next action (takeover = 3s)", "s", start.elapsed().as_secs_f64()));
    Ok(rows)
}

pub fn longest_stall(rig: &mut Rig) -> Option<Row> {
    let stalls = rig.processes[0].log().into_iter().filter_map(|line| line["stall_ms"].as_f64());
    stalls.reduce(f64::max).map(|stall| Row::new("Longest stall for a snapshot", "ms", stall))
}

pub async fn settled_memory(rig: &Rig) -> Result<f64> {
    tokio::time::sleep(SETTLE).await;
    rig.processes[0].memory()
}

/// The dedupe window and the history are each a fifth of the run.
pub async fn steady(rig: &mut Rig, load: &Load) -> Result<Vec<Row>> {
    let window = (load.duration / 5).as_secs().max(1);
    let mut events = EventRange { ids: 0..0, keys: load.keys.into(), routes: load.routes.into() };
    rig.configure(&format!(
        "dedupe_window = \"{window}s\"\nhistory = \"{window}s\"\n{}",
        workload::routes(&events, NOTHING)
    ))?;
    rig.start(Role::Coordinator).await?;
    rig.start_executors(load.executors, load.concurrency).await?;
    let (mut history, mut rows) = (History::follow(&rig.broker).await?, Vec::new());
    let (start, mut tenths) = (Instant::now(), tokio::time::interval(Duration::from_millis(100)));
    for sample in 1..=STEADY_SAMPLES {
        let until = load.duration * sample / STEADY_SAMPLES;
        while start.elapsed() < until {
            tenths.tick().await;
            events.ids = events.ids.end..events.ids.end + load.events(STEADY_RATE / 10);
            tokio::try_join!(workload::publish(&rig.broker, &events), history.expect(&events))?;
        }
        let mut disk = 0;
        for asset in Asset::ALL {
            disk += rig.broker.stream_info(&rig.broker.subjects().stream(asset)).await?.state.bytes;
        }
        let memory = rig.processes.iter().map(|process| process.memory()).sum::<Result<f64>>()?;
        let at = format!("after {} s and {} events", until.as_secs(), events.ids.end);
        rows.extend([
            Row::new(format!("Memory {at}"), "MiB", memory / MIB),
            Row::new(format!("Streams {at}"), "MiB", disk as f64 / MIB),
        ]);
    }
    Ok(rows)
}
