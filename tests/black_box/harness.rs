//! The harness's faults are real: a test that relies on one would otherwise pass for nothing.

use async_nats::jetstream::stream;
use keylane_tests::{Broker, Cluster, Proxy, Receiver, eventually, http};

fn stream_config(replicas: usize) -> stream::Config {
    stream::Config { name: "S".into(), num_replicas: replicas, ..Default::default() }
}

#[tokio::test]
async fn a_broker_keeps_its_address_and_store_through_a_restart() {
    let broker = Broker::start().await;
    broker.jetstream().await.create_stream(stream_config(1)).await.unwrap();
    assert_eq!(broker.publish_raw(b"S", b"NATS/1.0\r\nno colon\r\n\r\n", b"one").await["seq"], 1);
    broker.restart().await;
    assert_eq!(broker.publish_raw(b"S", b"", b"two").await["seq"], 2);
}

#[tokio::test]
async fn a_node_whose_routes_are_cut_loses_its_stream() {
    let cluster = Cluster::start().await;
    let jetstream = cluster.jetstream().await;
    eventually("a stream", || jetstream.create_stream(stream_config(3))).await;
    let leader = cluster.leader_of("S").await;
    let mut other = cluster.nodes[(leader + 1) % 3].jetstream().await;
    other.set_timeout(std::time::Duration::from_secs(1));
    let leader_name =
        || async { other.get_stream("S").await.ok()?.cached_info().cluster.clone()?.leader };
    let before = eventually("a leader", leader_name).await;

    cluster.routes_of(leader).for_each(Proxy::cut);
    eventually("another leader", || async { leader_name().await.is_some_and(|now| now != before) })
        .await;

    cluster.routes_of(leader).for_each(Proxy::mend);
    cluster.leader_of("S").await;
}

#[tokio::test]
async fn a_call_whose_link_is_cut_ends_without_success() {
    let receiver = Receiver::start().await;
    let _gate = receiver.hold(|_| true);
    let proxy = Proxy::to(receiver.url().trim_start_matches("http://").parse().unwrap());
    let request = http().post(format!("http://{}/", proxy.addr())).header("Keylane-Id", "a%20b");
    let request = tokio::spawn(request.send());
    assert_eq!(receiver.call("a b").await.ended, None);

    proxy.cut();

    assert!(request.await.unwrap().is_err());
    assert!(!receiver.wait_for(1, |call| call.ended.is_some()).await[0].succeeded);
}
