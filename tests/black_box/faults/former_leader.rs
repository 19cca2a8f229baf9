//! A broker node that is cut off still answers as leader for a while, and lacks what was stored
//! since. That is no loss.

use keylane_config::{Config, Secret};
use keylane_model::{Body, ObjectRef, ObjectStore};
use keylane_service::broker::{Broker, code};
use keylane_tests::{Cluster, Pipeline, Proxy, RECORDED, eventually};

const OBJECT: ObjectRef = ObjectRef { store: ObjectStore::Bodies, name: 1 };
const STORED: Body = Body::Object { object: OBJECT, len: 4 };

fn config() -> String {
    format!("lease = '60s'\nnats.replicas = 3\n{RECORDED}")
}

async fn connect(url: &str) -> Broker {
    let mut config = Config::default();
    config.nats.urls = vec![Secret::Literal(url.into())];
    Broker::connect(&config, "test").await.unwrap()
}

#[tokio::test]
async fn what_a_former_leader_lacks_is_not_lost() {
    let cluster = Cluster::start().await;
    // Any other node would soon notice that the cluster has no leader, and stop answering.
    let former = cluster.leader().await;
    let links = Vec::from_iter(cluster.nodes.iter().map(|node| Proxy::to(node.addr())));
    let others = || (0..links.len()).filter(|&node| node != former);
    let majority = Vec::from_iter(others().map(|node| cluster.nodes[node].url()));
    let pipeline = Pipeline::new(&majority.join(","), &config()).await;
    links[former].cut();
    let urls = Vec::from_iter(links.iter().map(Proxy::url)).join(",");
    let coordinator = pipeline.spawn(&["coordinator", "--nats", &urls]);
    coordinator.logged("active").await;
    for label in ["INBOX", "BODIES"] {
        cluster.move_leader(&format!("keylane_{label}"), |node| node == former).await;
    }
    for label in ["JOURNAL", "CONTROL", "WORK", "HISTORY"] {
        cluster.move_leader(&format!("keylane_{label}"), |node| node != former).await;
    }
    pipeline.executor("first").await;
    let (writer, reader) =
        (connect(&majority[0]).await, connect(&cluster.nodes[former].url()).await);

    cluster.routes_of(former).for_each(Proxy::cut);
    let put = eventually("a new leader of BODIES", || writer.put_object(OBJECT, "body".into()));
    tokio::join!(put, pipeline.publish("job", "web", "during", ""));
    eventually("the coordinator to read the event", || async {
        coordinator.metric("keylane_arrivals_total", &[]).await >= Some(1.0)
    })
    .await;

    links[former].mend();
    others().for_each(|node| links[node].cut());
    eventually("the former leader to give up", || async {
        match reader.body(&STORED).await {
            Ok(None) => panic!("the body is taken for lost"),
            Err(error) if error.code() == Some(code::UNAVAILABLE) => Ok(()),
            other => Err(other),
        }
    })
    .await;

    cluster.routes_of(former).chain(&links).for_each(Proxy::mend);
    assert_eq!(eventually("the body", || reader.body(&STORED)).await.unwrap(), "body");
    pipeline.publish("job", "web", "after", "").await;
    pipeline.outcome("after").await;
    let alarms = Vec::from_iter(coordinator.logs("lost writes").into_iter().map(|log| log.line));
    assert_eq!(alarms, [""; 0]);
    pipeline.check_all_done().await;
}

#[tokio::test]
async fn what_the_leader_lacks_is_lost() {
    let cluster = Cluster::start().await;
    let pipeline = Pipeline::new(&cluster.url(), &config()).await;
    let services = pipeline.start_all().await;
    pipeline.publish("job", "web", "first", "").await;
    pipeline.outcome("first").await;

    let reader = connect(&cluster.nodes[0].url()).await;
    assert_eq!(eventually("an answer", || reader.body(&STORED)).await, None);
    pipeline.jetstream().await.delete_stream("keylane_INBOX").await.unwrap();

    let alarm = services.coordinator.logged("the broker lost writes").await;
    assert!(alarm.field("detail").starts_with("INBOX was deleted"), "{}", alarm.line);
}
