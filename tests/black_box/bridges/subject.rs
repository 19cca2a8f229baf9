use keylane_tests::{Broker, eventually};
use tokio::io::AsyncWriteExt;

use super::{bodies_up_to, holder, pipeline_with, rival};

#[tokio::test]
async fn with_two_ingests_each_message_arrives_once_and_a_clean_stop_hands_over() {
    let broker = Broker::start().await;
    let pipeline = pipeline_with(&broker, "subject = \"orders.*\"").await;
    let (client, first) = (broker.client().await, holder(&pipeline).await);
    let second = rival(&pipeline).await;

    client.publish("orders.a", "1".into()).await.unwrap();
    client.publish("orders.a", "x".repeat(900_000).into()).await.unwrap();
    pipeline.receiver().wait_for(2, |_| true).await;
    first.stop().await;
    second.logged("holding bridge").await;
    client.publish("orders.a", "3".into()).await.unwrap();

    let sizes: Vec<_> = bodies_up_to(&pipeline, "3").await.iter().map(String::len).collect();
    assert_eq!(sizes, [1, 900_000, 1]);
    assert_eq!(pipeline.receiver().calls()[0].key, "orders.a");
}

#[tokio::test]
async fn a_message_that_breaks_the_client_is_reported_and_the_bridge_goes_on() {
    let broker = Broker::start().await;
    let pipeline = pipeline_with(&broker, "subject = \"orders.*\"").await;
    let (client, ingest) = (broker.client().await, holder(&pipeline).await);

    let mut socket = tokio::net::TcpStream::connect(broker.addr()).await.unwrap();
    socket.write_all(b"CONNECT {}\r\nPUB orders.\xff 0\r\n\r\n").await.unwrap();
    ingest.mentioned("cannot be parsed").await;

    eventually("the bridge to be back", || async {
        client.publish("orders.a", "again".into()).await.unwrap();
        !pipeline.receiver().calls().is_empty()
    })
    .await;
}
