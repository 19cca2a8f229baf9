//! A pipeline on three broker nodes, under steady load, while one thing after another breaks.

mod former_leader;
mod load;
mod site;

use std::time::{Duration, Instant, SystemTime};

use keylane_tests::{Broker, Loss, Proxy};
use load::Load;
use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use site::{Member, Site};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    Freeze,
    /// Its links close.
    Cut,
    /// Its links stay open and carry nothing.
    Stall,
    /// Of a node: it loses the other nodes and keeps its clients. Of a service: it is heard, but
    /// hears nothing.
    Deafen,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Ingest,
    ActiveCoordinator,
    /// One that is running an action.
    Executor,
    LeaderOf(&'static str),
    Node(usize),
}

#[derive(Clone, Copy, Debug)]
struct Step {
    fault: Fault,
    victim: Victim,
    /// `None`: until the pipeline has shown that it works without the victim.
    lasts: Option<Duration>,
}

const FAULTS: [Fault; 5] = [Fault::Kill, Fault::Freeze, Fault::Cut, Fault::Stall, Fault::Deafen];
const SERVICES: [Victim; 3] = [Victim::Ingest, Victim::ActiveCoordinator, Victim::Executor];

#[tokio::test]
async fn each_service_is_killed_frozen_and_cut_off() {
    let steps = SERVICES.into_iter().flat_map(|victim| {
        [Fault::Kill, Fault::Freeze, Fault::Stall].map(|fault| Step { fault, victim, lasts: None })
    });
    endure("3s", shuffled(steps, &mut ChaCha8Rng::seed_from_u64(seed().unwrap_or(1)))).await;
}

#[tokio::test]
async fn the_leaders_of_streams_are_killed_frozen_and_cut_off() {
    // On 2.10 these faults can leave the replicas with different messages, which is a real loss.
    if !Broker::start().await.is_at_least(11).await {
        return;
    }
    let steps = [(Fault::Kill, "JOURNAL"), (Fault::Freeze, "INBOX"), (Fault::Deafen, "CONTROL")]
        .map(|(fault, stream)| Step { fault, victim: Victim::LeaderOf(stream), lasts: None });
    endure("20s", steps).await;
}

#[tokio::test]
#[ignore = "takes ten minutes: make soak"]
async fn soak() {
    let seed = seed().unwrap_or_else(|| SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs());
    eprintln!("KEYLANE_SOAK_SEED={seed}");
    let seconds = std::env::var("KEYLANE_SOAK_SECONDS").map_or(600, |s| s.parse().unwrap());
    let end = Instant::now() + Duration::from_secs(seconds);

    let leaders = ["JOURNAL", "INBOX", "CONTROL", "WORK"].map(Victim::LeaderOf);
    let victims = [&SERVICES[..], &leaders, &[0, 1, 2].map(Victim::Node)].concat();
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let rounds = std::iter::repeat_with(|| {
        let pairs = victims.iter().flat_map(|&victim| FAULTS.map(|fault| (fault, victim)));
        let steps: Vec<_> = pairs
            .map(|(fault, victim)| {
                // Some end while the others are still reacting.
                let millis = rng.next_u64() % 20_000;
                Step {
                    fault,
                    victim,
                    lasts: (millis < 7000).then(|| Duration::from_millis(millis)),
                }
            })
            .collect();
        shuffled(steps, &mut rng)
    });
    endure("6s", rounds.flatten().take_while(|_| Instant::now() < end)).await;
}

fn seed() -> Option<u64> {
    std::env::var("KEYLANE_SOAK_SEED").ok().map(|seed| seed.parse().unwrap())
}

fn shuffled(steps: impl IntoIterator<Item = Step>, rng: &mut ChaCha8Rng) -> Vec<Step> {
    let mut steps = Vec::from_iter(steps);
    steps.sort_by_cached_key(|_| rng.next_u64());
    steps
}

async fn endure(lease: &str, steps: impl IntoIterator<Item = Step>) {
    let site = Site::start(lease).await;
    let load = Load::new(&site.pipeline);
    let schedule = async {
        load.flows(true).await;
        for step in steps {
            let began = Instant::now();
            suffer(&site, &load, step).await;
            load.flows(true).await;
            site.note_lapses_since(began);
            site.pipeline.note_recovery();
            eprintln!("{step:?} took {:.1?}", began.elapsed());
        }
    };
    tokio::select! {
        () = schedule => {}
        () = load.run() => unreachable!("the load is endless"),
    }
    let history = site.pipeline.check_all_done().await;
    site.assert_no_writes_lost();
    eprintln!("{} events were sent, and {} runs checked", history.sent.len(), history.runs.len());
}

/// Causes one fault, and mends it.
async fn suffer(site: &Site, load: &Load<'_>, step: Step) {
    eprintln!("{step:?}");
    let meanwhile = async {
        match step.lasts {
            Some(time) => tokio::time::sleep(time).await,
            None => load.flows(step.victim != Victim::Ingest).await,
        }
    };
    match step.victim {
        Victim::Ingest => harm_service(site, &site.ingest, step.fault, meanwhile).await,
        Victim::ActiveCoordinator => {
            harm_service(site, site.active_coordinator().await, step.fault, meanwhile).await;
        }
        Victim::Executor => {
            // A call is held until its executor is gone, so its result is never reported.
            let (receiver, since) = (site.pipeline.receiver(), Instant::now());
            let gate = receiver.hold(|_| true);
            let slot = receiver.wait_for(1, |call| call.started > since).await[0].slot;
            let frozen = step.fault == Fault::Freeze;
            site.pipeline.note_loss(Loss { frozen, ..Loss::of(Some(slot)) });
            let meanwhile = async {
                gate.open();
                meanwhile.await;
            };
            harm_service(site, &site.executors[slot as usize], step.fault, meanwhile).await;
        }
        Victim::LeaderOf(label) => {
            let node = site.cluster.leader_of(&format!("keylane_{label}")).await;
            harm_node(site, node, step.fault, meanwhile).await;
        }
        Victim::Node(node) => harm_node(site, node, step.fault, meanwhile).await,
    }
}

async fn harm_service(site: &Site, member: &Member, fault: Fault, meanwhile: impl Future) {
    match fault {
        Fault::Kill => member.process().kill().await,
        Fault::Freeze => member.process().freeze(),
        Fault::Cut => member.links.iter().for_each(Proxy::cut),
        Fault::Stall => member.links.iter().for_each(Proxy::stall),
        Fault::Deafen => member.links.iter().for_each(Proxy::stall_replies),
    }
    meanwhile.await;
    match fault {
        Fault::Kill => member.start(&site.pipeline).await,
        Fault::Freeze => member.process().thaw(),
        Fault::Cut | Fault::Stall | Fault::Deafen => member.links.iter().for_each(Proxy::mend),
    }
    member.process().ready().await;
}

async fn harm_node(site: &Site, node: usize, fault: Fault, meanwhile: impl Future) {
    let broker = &site.cluster.nodes[node];
    match fault {
        Fault::Kill => broker.kill().await,
        Fault::Freeze => broker.freeze(),
        Fault::Cut => site.links_to(node).for_each(Proxy::cut),
        Fault::Stall => site.links_to(node).for_each(Proxy::stall),
        Fault::Deafen => site.links_but_services(node).for_each(Proxy::cut),
    }
    meanwhile.await;
    match fault {
        Fault::Kill => broker.up().await,
        Fault::Freeze => broker.thaw(),
        Fault::Cut | Fault::Stall | Fault::Deafen => site.links_to(node).for_each(Proxy::mend),
    }
    // A second fault before it has caught up would be two at once, which no quorum survives.
    for label in ["JOURNAL", "INBOX", "CONTROL", "WORK", "HISTORY"] {
        site.cluster.leader_of(&format!("keylane_{label}")).await;
    }
}
