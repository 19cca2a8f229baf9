//! Three brokers in a cluster, whose routes can be cut.

use std::time::Duration;

use async_nats::{
    ConnectOptions,
    jetstream::{self, stream},
};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{Broker, Port, Proxy, broker::connect, eventually};

const SIZE: usize = 3;
const STARTS: usize = 6;
const FORMS_WITHIN: Duration = Duration::from_secs(20);
/// A request made during an election is never answered.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub struct Cluster {
    pub nodes: Vec<Broker>,
    routes: Vec<Route>,
    _ports: Vec<Port>,
}

struct Route {
    from: usize,
    to: usize,
    proxy: Proxy,
}

impl Cluster {
    /// Returns once a stream with three replicas can be created.
    pub async fn start() -> Self {
        Self::with_config("", ConnectOptions::new()).await
    }

    /// The same, with further lines of config for each node, and a login that they accept.
    pub async fn with_config(lines: &str, login: ConnectOptions) -> Self {
        // Nodes of nats-server 2.10 that start together sometimes find no peers for a stream
        // minutes later.
        for _ in 0..STARTS {
            let cluster = Self::unformed(lines).await;
            if timeout(FORMS_WITHIN, cluster.formed(login.clone())).await.is_ok() {
                return cluster;
            }
        }
        panic!("the cluster did not form in {STARTS} starts");
    }

    async fn formed(&self, login: ConnectOptions) {
        let client = eventually("a login", || login.clone().connect(self.nodes[0].url())).await;
        let mut jetstream = jetstream::new(client);
        jetstream.set_timeout(ASK_AGAIN_AFTER);
        let probe =
            stream::Config { name: "PROBE".into(), num_replicas: SIZE, ..Default::default() };
        eventually("the cluster to form", || jetstream.create_stream(probe.clone())).await;
        let _ = jetstream.delete_stream("PROBE").await;
    }

    async fn unformed(lines: &str) -> Self {
        let mut ports: Vec<_> = (0..SIZE).map(|_| Port::reserve()).collect();
        // Nodes tell each other this address, where nothing listens, so none gets round a proxy.
        let nowhere = Port::reserve();
        let pairs = (0..SIZE).flat_map(|from| (0..SIZE).map(move |to| (from, to)));
        let routes: Vec<_> = pairs
            .filter(|(from, to)| from != to)
            .map(|(from, to)| Route { from, to, proxy: Proxy::to(ports[to].addr()) })
            .collect();
        let nodes = join_all((0..SIZE).map(|node| {
            let own = routes.iter().filter(|route| route.from == node);
            let urls: Vec<_> = own.map(|route| route.proxy.url()).collect();
            let (listen, advertise) = (ports[node].addr(), nowhere.addr());
            Broker::down()
                .config(&format!(
                    "cluster {{ name: test, listen: {listen}, advertise: \"{advertise}\", \
                     no_advertise: true, routes: {urls:?} }}\n{lines}"
                ))
                .started()
        }))
        .await;
        ports.push(nowhere);
        Self { nodes, routes, _ports: ports }
    }

    /// Every node's URL, with commas between.
    pub fn url(&self) -> String {
        self.nodes.iter().map(Broker::url).collect::<Vec<_>>().join(",")
    }

    pub async fn jetstream(&self) -> jetstream::Context {
        let mut jetstream = jetstream::new(connect(&self.url()).await);
        jetstream.set_timeout(ASK_AGAIN_AFTER);
        jetstream
    }

    /// The routes between this node and the others, to cut, stall or mend. Clients still reach it.
    pub fn routes_of(&self, node: usize) -> impl Iterator<Item = &Proxy> {
        let own = self.routes.iter().filter(move |route| route.from == node || route.to == node);
        own.map(|route| &route.proxy)
    }

    /// The node that leads the cluster itself, and so creates streams and consumers.
    pub async fn leader(&self) -> usize {
        let leads = |node: &Broker| {
            let log = node.process().stderr();
            let last = log.lines().rfind(|line| line.contains("metadata leader"));
            last.is_some_and(|line| line.contains("Self is new"))
        };
        eventually("the cluster to have a leader", || async { self.nodes.iter().position(leads) })
            .await
    }

    /// Has the stream's leaders step down until a wanted node leads.
    pub async fn move_leader(&self, stream: &str, is_wanted: impl Fn(usize) -> bool) {
        let jetstream = self.jetstream().await;
        while !is_wanted(self.leader_of(stream).await) {
            let call = format!("STREAM.LEADER.STEPDOWN.{stream}");
            let _: Result<Value, _> = jetstream.request(call, &json!({})).await;
        }
    }

    /// Waits until the stream has a leader and every replica is current, and returns the leader.
    pub async fn leader_of(&self, stream: &str) -> usize {
        let jetstream = self.jetstream().await;
        eventually(&format!("{stream} to have a leader and current replicas"), || async {
            let stream = jetstream.get_stream(stream).await.ok()?;
            let cluster = stream.cached_info().cluster.clone()?;
            let leader =
                cluster.leader.filter(|_| cluster.replicas.iter().all(|peer| peer.current))?;
            self.nodes.iter().position(|node| leader == format!("broker-{}", node.addr().port()))
        })
        .await
    }
}
