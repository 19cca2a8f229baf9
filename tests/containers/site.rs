//! A pipeline in containers: three broker nodes, an ingest and two coordinators.
//!
//! Clients reach the nodes over one network, and the nodes reach each other over a second. So a
//! node that leaves the second still has its clients, as on the small side of a real partition.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use keylane_tests::{History, Pipeline, RECORDED, eventually, http, repository};
use testcontainers::{
    ContainerRequest, GenericImage, ImageExt,
    core::{AccessMode, Mount},
};

use crate::docker::{Container, Images, Network};

/// The keys of a [`round`](Site::round).
pub const KEYS: usize = 12;

const CONFIG: &str = r#"
nats.replicas = 3
ingest.open = true
routes.whoami.exec = ["id", "-u"]
"#;

/// Fields are dropped in order, so containers go before their networks and images.
pub struct Site {
    services: Vec<Container>,
    nodes: Vec<Container>,
    /// The config, the receiver and the history. It starts no process.
    pub pipeline: Pipeline,
    ingest: String,
    clients: Network,
    routes: Network,
    images: Images,
}

impl Site {
    pub async fn start() -> Self {
        let (images, clients, routes) = (Images::build(), Network::create(), Network::create());
        let config = repository().join("deploy/compose/nats.conf");
        let mut nodes = Vec::new();
        for name in (0..3).map(node_name) {
            let advertise = format!("--cluster_advertise={name}:6222");
            let request = images
                .get("nats")
                .with_network(&clients.0)
                .with_copy_to("/nats.conf", config.clone())
                .with_cmd(["--config=/nats.conf", "--name", &name, &advertise]);
            let node = Container::start(&name, request).await;
            routes.connect(&node, &name);
            nodes.push(node);
        }

        let urls = urls(&clients, &nodes, &[0, 1, 2]);
        let pipeline = Pipeline::new(&urls, &[CONFIG, RECORDED].concat()).await;
        for path in [pipeline.dir().into(), pipeline.path("keylane.toml")] {
            fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }
        let (services, ingest) = Default::default();
        let mut site = Self { services, nodes, pipeline, ingest, clients, routes, images };
        for name in ["ingest", "coordinator", "coordinator"] {
            let request = site.service(&[name], &[0, 1, 2]).with_network(&site.clients.0);
            // The others write nothing, while this one needs room for its spool.
            let request = request.with_readonly_rootfs(name != "ingest");
            site.services.push(Container::start(name, request).await);
        }
        for service in &site.services {
            let url = format!("http://{}:7071/readyz", site.clients.address_of(service));
            eventually(&url, || async { http().get(&url).send().await?.error_for_status() }).await;
        }
        site.ingest = site.clients.address_of(&site.services[0]);
        site
    }

    fn service(&self, args: &[&str], nodes: &[usize]) -> ContainerRequest<GenericImage> {
        let config = Mount::bind_mount(self.pipeline.dir().to_str().unwrap(), "/etc/keylane");
        self.images
            .get("keylane")
            .with_cmd(args.iter().copied())
            .with_env_var("NATS_URL", urls(&self.clients, &self.nodes, nodes))
            .with_mount(config.with_access_mode(AccessMode::ReadOnly))
            .with_cap_drop("ALL")
    }

    /// Starts an executor that knows only these nodes, and waits until it holds a slot.
    pub async fn executor(&self, name: &str, nodes: &[usize]) -> Container {
        let request = self.service(&["executor", "--name", name, "--admin", "127.0.0.1:0"], nodes);
        // The receiver is on the host's loopback.
        let request = request.with_network("host").with_readonly_rootfs(true);
        let executor = Container::start(name, request).await;
        executor.logged("holding slot").await;
        executor
    }

    pub async fn post(&self, source: &str, key: &str, id: &str) {
        let url = format!("http://{}:7070/in/{source}/{key}", self.ingest);
        let answer = http().post(url).header("Keylane-Id", id).send().await.unwrap();
        assert_eq!(answer.status(), 202, "the answer to {id}");
        self.pipeline.note_sent("http", id);
    }

    /// Sends one event for each key. Their ids start with `name`.
    pub async fn round(&self, name: &str) {
        for key in 0..KEYS {
            self.post("job", &format!("key-{key}"), &format!("{name}-{key}")).await;
        }
    }

    pub fn partition(&self, node: usize) {
        self.routes.disconnect(&self.nodes[node]);
    }

    pub fn heal(&self, node: usize) {
        self.routes.connect(&self.nodes[node], &node_name(node));
    }

    /// Waits until the stream has a leader and two current replicas, and returns the leader.
    pub async fn leader_of(&self, label: &str) -> usize {
        eventually(&format!("{label} to be on all three nodes"), || async {
            let cluster = self.pipeline.stream(label).await.cached_info().cluster.clone()?;
            let current = cluster.replicas.iter().filter(|peer| peer.current).count();
            let leader = cluster.leader.filter(|_| current == 2)?;
            (0..3).find(|&node| node_name(node) == leader)
        })
        .await
    }

    pub async fn check_all_done(&self) -> History {
        let history = self.pipeline.history().await;
        let history = History { unobserved_routes: vec!["whoami".into()], ..history };
        history.check_all_done();
        history
    }
}

/// As in the routes of `deploy/compose/nats.conf`.
fn node_name(node: usize) -> String {
    format!("nats-{}", node + 1)
}

fn urls(clients: &Network, nodes: &[Container], chosen: &[usize]) -> String {
    let url = |&node: &usize| format!("nats://{}:4222", clients.address_of(&nodes[node]));
    chosen.iter().map(url).collect::<Vec<_>>().join(",")
}
