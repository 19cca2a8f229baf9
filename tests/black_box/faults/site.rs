//! Three broker nodes and the services, each of which reaches each node by a link of its own.

use std::{
    cell::{Cell, RefCell},
    time::Instant,
};

use futures_util::future::join_all;
use keylane_tests::{Cluster, Loss, Pipeline, Process, Proxy, RECORDED, eventually};

pub struct Site {
    pub pipeline: Pipeline,
    pub ingest: Member,
    pub coordinators: [Member; 2],
    /// By slot.
    pub executors: [Member; 3],
    pub cluster: Cluster,
    own_links: Vec<Proxy>,
}

pub struct Member {
    /// By node.
    pub links: Vec<Proxy>,
    args: Vec<String>,
    process: RefCell<Option<Process>>,
    lapses_noted: Cell<usize>,
}

fn links(cluster: &Cluster) -> Vec<Proxy> {
    cluster.nodes.iter().map(|node| Proxy::to(node.addr())).collect()
}

fn urls(links: &[Proxy]) -> String {
    links.iter().map(Proxy::url).collect::<Vec<_>>().join(",")
}

impl Site {
    pub async fn start(lease: &str) -> Self {
        let cluster = Cluster::start().await;
        let own_links = links(&cluster);
        let config = format!("lease = '{lease}'\ntakeover = '2s'\nnats.replicas = 3\n{RECORDED}");
        let site = Self {
            pipeline: Pipeline::new(&urls(&own_links), &config).await,
            ingest: Member::new(&cluster, &["ingest", "--data", "spool"]),
            coordinators: [(); 2].map(|()| Member::new(&cluster, &["coordinator"])),
            executors: ["0", "1", "2"]
                .map(|slot| Member::new(&cluster, &["executor", "--name", slot, "--slot", slot])),
            cluster,
            own_links,
        };
        // Failing attempts would crowd all else out of the logs that a failed test shows.
        site.pipeline.set_env("KEYLANE_LOG", "info,keylane_executor::action=error");
        join_all(site.members().map(async |member| {
            member.start(&site.pipeline).await;
            member.process().ready().await;
        }))
        .await;
        for label in ["JOURNAL", "INBOX", "CONTROL", "WORK", "HISTORY"] {
            assert_eq!(site.pipeline.stream(label).await.cached_info().config.num_replicas, 3);
        }
        site
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        self.coordinators.iter().chain(&self.executors).chain([&self.ingest])
    }

    /// Every link of a broker node: to the other nodes, and to its clients.
    pub fn links_to(&self, node: usize) -> impl Iterator<Item = &Proxy> {
        self.links_but_services(node).chain(self.members().map(move |member| &member.links[node]))
    }

    /// Its links to the other nodes, and to the test's own client.
    pub fn links_but_services(&self, node: usize) -> impl Iterator<Item = &Proxy> {
        self.cluster.routes_of(node).chain([&self.own_links[node]])
    }

    pub async fn active_coordinator(&self) -> &Member {
        let active = || async { self.coordinators.iter().find(|it| it.process().is_active()) };
        eventually("an active coordinator", active).await
    }

    /// Two of the three nodes always stay whole, so any such report is false.
    pub fn assert_no_writes_lost(&self) {
        let alarms = self.coordinators.iter().flat_map(|it| it.process().logs("lost writes"));
        assert_eq!(Vec::from_iter(alarms.map(|log| log.line)), [""; 0]);
    }

    /// An election or an overloaded machine may cost any executor its lease. It must say so, and
    /// only then is a repeat of its work excused.
    pub fn note_lapses_since(&self, from: Instant) {
        for (slot, executor) in (0..).zip(&self.executors) {
            let lapses = executor.process().logs("lease lost").len();
            for _ in executor.lapses_noted.replace(lapses)..lapses {
                self.pipeline.note_loss(Loss { from, ..Loss::of(Some(slot)) });
            }
        }
    }
}

impl Member {
    fn new(cluster: &Cluster, args: &[&str]) -> Self {
        let links = links(cluster);
        let args =
            args.iter().map(|&arg| arg.into()).chain(["--nats".into(), urls(&links)]).collect();
        Self { links, args, process: RefCell::default(), lapses_noted: Cell::new(0) }
    }

    pub async fn start(&self, pipeline: &Pipeline) {
        let args: Vec<_> = self.args.iter().map(String::as_str).collect();
        let process = pipeline.spawn(&args);
        if args[0] == "ingest" {
            pipeline.send_to(&process).await;
        }
        self.process.replace(Some(process));
        self.lapses_noted.set(0);
    }

    pub fn process(&self) -> Process {
        self.process.borrow().clone().unwrap()
    }
}
