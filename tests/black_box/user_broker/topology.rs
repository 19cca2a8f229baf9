//! Which servers there are, and where JetStream is among them.

use keylane_tests::{Broker, Pipeline, Port, Proxy, RECORDED, fetch_nats_server, skip};

use super::{pipeline_with, refused, stream_names, works};

#[tokio::test]
async fn a_broker_that_is_too_old_is_refused_with_a_way_to_get_another() {
    let program = match fetch_nats_server("too-old") {
        Ok(program) => program,
        Err(why) => return skip(&why),
    };
    let broker = Broker::down().program(&program).started().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    refused(&pipeline, &["needs 2.10.27", "github.com/nats-io/nats-server/releases"]).await;
    assert!(stream_names(&broker).await.is_empty());
}

#[tokio::test]
async fn a_max_payload_that_is_too_small_is_refused_and_the_least_works() {
    let broker = Broker::down().config("max_payload: 64KB").started().await;
    refused(&Pipeline::new(&broker.url(), RECORDED).await, &["max_payload", "262144"]).await;

    let broker = Broker::down().config("max_payload: 262144").started().await;
    works(&Pipeline::new(&broker.url(), RECORDED).await).await;
}

#[tokio::test]
async fn of_several_urls_any_will_do() {
    let broker = Broker::start().await;
    let links = [(); 2].map(|()| Proxy::to(broker.addr()));
    let pipeline = pipeline_with(&format!("url = {:?}", links.each_ref().map(Proxy::url))).await;
    pipeline.connect_with(broker.jetstream().await);
    links[0].cut();
    works(&pipeline).await;

    links[0].mend();
    links[1].cut();

    pipeline.post("job", "web", "later", "").await;
    pipeline.check_all_done().await;
}

#[tokio::test]
async fn a_leaf_node_reaches_the_jetstream_of_another_domain() {
    let port = Port::reserve();
    let hub = Broker::down().config(&format!("leafnodes {{ listen: {} }}", port.addr()));
    let hub = hub.jetstream_config("domain: hub").started().await;
    let remote = format!("leafnodes {{ remotes: [{{ url: \"nats://{}\" }}] }}", port.addr());
    let leaf = Broker::down().config(&remote).jetstream_config("domain: edge").started().await;
    let pipeline = pipeline_with(&format!("url = '{}'\ndomain = 'hub'", leaf.url())).await;
    pipeline.connect_with(hub.jetstream().await);

    works(&pipeline).await;

    pipeline.wait_for_outcomes(2, |_| true).await;
    assert!(stream_names(&leaf).await.is_empty());
}

#[tokio::test]
async fn a_domain_that_does_not_exist_is_named_while_services_wait() {
    let broker = Broker::start().await;
    let pipeline = pipeline_with(&format!("url = '{}'\ndomain = 'typo'", broker.url())).await;
    let log = pipeline.spawn(&["coordinator"]).logged("waiting for the broker").await;
    assert!(log.line.contains("$JS.typo.API"), "{log:?}");
}

#[tokio::test]
async fn replicas_without_a_cluster_are_refused() {
    let broker = Broker::start().await;
    let pipeline = pipeline_with(&format!("url = '{}'\nreplicas = 3", broker.url())).await;
    refused(&pipeline, &["nats.replicas", "cluster"]).await;
}
