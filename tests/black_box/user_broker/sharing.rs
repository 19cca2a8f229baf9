//! Other pipelines, other people's streams, and an operator who tunes ours.

use std::time::Duration;

use async_nats::jetstream::stream;
use keylane_tests::{Broker, Pipeline, RECORDED, eventually};

use super::{refused, settings, stream_names, tune};

async fn named(broker: &Broker, name: &str) -> Pipeline {
    Pipeline::new(&broker.url(), &format!("name = '{name}'\n{RECORDED}")).await
}

async fn create_stream(broker: &Broker, name: &str, subject: &str) {
    let config =
        stream::Config { name: name.into(), subjects: vec![subject.into()], ..Default::default() };
    broker.jetstream().await.create_stream(config).await.unwrap();
}

#[tokio::test]
async fn two_pipelines_share_a_broker_and_destroy_removes_one() {
    let broker = Broker::start().await;
    create_stream(&broker, "shop_ORDERS", "orders.>").await;
    // One name is the start of the other.
    let (shop, shop_eu) = (named(&broker, "shop").await, named(&broker, "shop_eu").await);
    shop_eu.start_all().await;
    let others = stream_names(&broker).await;
    let services = shop.start_all().await;
    assert_eq!(services.executor.slot().await, 0);

    for (pipeline, body) in [(&shop, "for shop"), (&shop_eu, "for shop_eu")] {
        pipeline.publish("job", "web", "same-id", body).await;
        assert_eq!(pipeline.check_all_done().await.outcomes.len(), 1);
        assert_eq!(pipeline.receiver().call("same-id").await.text(), body);
    }

    for service in [services.ingest, services.executor, services.coordinator] {
        service.stop().await;
    }
    shop.run(&["destroy", "--yes"]).await.expect(0);

    assert_eq!(stream_names(&broker).await, others);
    shop_eu.publish("job", "web", "later", "").await;
    shop_eu.check_all_done().await;
}

#[tokio::test]
async fn a_strangers_stream_with_one_of_our_names_is_neither_used_nor_destroyed() {
    let broker = Broker::start().await;
    create_stream(&broker, "shop_INBOX", "mail.>").await;
    let pipeline = named(&broker, "shop").await;

    refused(&pipeline, &["shop_INBOX", "another `name`"]).await;
    pipeline.run(&["destroy", "--yes"]).await.expect(0);

    assert_eq!(stream_names(&broker).await, ["shop_INBOX"]);
}

#[tokio::test]
async fn a_strangers_stream_on_our_subjects_is_named() {
    let broker = Broker::start().await;
    create_stream(&broker, "EVERYTHING", "shop.>").await;
    refused(&named(&broker, "shop").await, &["subjects", "another `name`"]).await;
}

#[tokio::test]
async fn what_an_operator_tuned_stays_until_the_config_changes_it() {
    const DAY: Duration = Duration::from_secs(24 * 3600);
    let broker = Broker::start().await;
    let config =
        |inbox_size| format!("history = '1d'\nnats.inbox_size = '{inbox_size}'\n{RECORDED}");
    let pipeline = Pipeline::new(&broker.url(), &config("8MiB")).await;
    pipeline.coordinator().await.stop().await;
    tune(&pipeline, "INBOX", |inbox| inbox.max_bytes = 16 << 20).await;
    tune(&pipeline, "HISTORY", |history| history.max_age = 30 * DAY).await;

    let services = pipeline.start_all().await;
    pipeline.post("job", "web", "first", "").await;
    pipeline.check_all_done().await;
    assert_eq!(settings(&pipeline, "INBOX").await.max_bytes, 16 << 20);

    services.coordinator.stop().await;
    pipeline.configure(&config("32MiB"));
    pipeline.coordinator().await;
    eventually("the new cap", || async {
        settings(&pipeline, "INBOX").await.max_bytes == 32 << 20
    })
    .await;
    assert_eq!(settings(&pipeline, "HISTORY").await.max_age, 30 * DAY);
}

#[tokio::test]
async fn tuning_that_could_lose_events_is_refused_and_left_alone() {
    let broker = Broker::start().await;
    let pipeline = named(&broker, "shop").await;
    pipeline.coordinator().await.stop().await;
    tune(&pipeline, "INBOX", |inbox| inbox.discard = stream::DiscardPolicy::Old).await;

    refused(&pipeline, &["shop_INBOX", "discard"]).await;

    assert_eq!(settings(&pipeline, "INBOX").await.discard, stream::DiscardPolicy::Old);
}
