//! Accounts with limits.

use async_nats::jetstream::consumer::pull;
use keylane_tests::{Broker, Pipeline, RECORDED};

use super::{refused, works, works_after_a_restart};

async fn in_account(jetstream: &str) -> (Broker, Pipeline) {
    let accounts = format!(
        "accounts {{ APP {{ jetstream: {jetstream}, users: [{{ user: app, password: app }}] }} }}\n\
         no_auth_user: app"
    );
    let broker = Broker::down().config(&accounts).started().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    (broker, pipeline)
}

#[tokio::test]
async fn caps_shrink_to_fit_a_small_quota() {
    let quota = "{ max_file: 256MB, max_mem: 0, max_streams: 8, max_bytes_required: true }";
    let (_broker, pipeline) = in_account(quota).await;
    works(&pipeline).await;
}

#[tokio::test]
async fn caps_shrink_to_fit_a_limit_on_each_stream() {
    let (_broker, pipeline) = in_account("{ store_max_stream_bytes: 100MB }").await;
    works(&pipeline).await;
}

#[tokio::test]
async fn a_limit_on_unacknowledged_messages_is_respected() {
    let (_broker, pipeline) = in_account("{ max_ack_pending: 500 }").await;
    works(&pipeline).await;
}

#[tokio::test]
async fn with_no_room_for_logs_commands_run_and_the_coordinator_says_why() {
    for (quota, cure) in [("{ max_streams: 8 }", "max_streams"), ("{ max_file: 240MB }", "quota")] {
        let (_broker, pipeline) = in_account(quota).await;
        pipeline.configure("routes.job.exec = ['echo', 'said']");
        let (coordinator, _) = (pipeline.coordinator().await, pipeline.executor("first").await);

        pipeline.run(&["send", "job", "--body", "", "--wait"]).await.expect(0).says("said");

        assert!(coordinator.mentioned("no logs are kept").await.line.contains(cure));
    }
}

#[tokio::test]
async fn too_little_storage_is_named() {
    refused(&in_account("{ max_file: 10MB }").await.1, &["quota", "MiB of storage"]).await;
}

#[tokio::test]
async fn too_few_streams_are_named() {
    refused(&in_account("{ max_streams: 3 }").await.1, &["max_streams"]).await;
}

#[tokio::test]
async fn a_coordinator_leads_although_others_have_the_only_consumers() {
    let (_broker, pipeline) = in_account("{ max_consumers: 1 }").await;
    pipeline.executor("early").await.stop().await;
    for label in ["INBOX", "CONTROL", "JOURNAL"] {
        let config = pull::Config { durable_name: Some("other".into()), ..Default::default() };
        pipeline.stream(label).await.create_consumer(config).await.unwrap();
    }

    let services = works(&pipeline).await;

    services.coordinator.mentioned("raise max_consumers").await;
    works_after_a_restart(&pipeline, services).await;
}

#[tokio::test]
async fn too_few_consumers_are_named() {
    let (_broker, pipeline) = in_account("{ max_consumers: 1 }").await;
    pipeline.start_all().await;
    let second = pipeline.run(&["executor", "--name", "second"]).await;
    second.expect(1).says("maximum consumers").says("raise max_consumers");
}

#[tokio::test]
async fn an_account_without_jetstream_is_named() {
    let accounts = "accounts { APP { users: [{ user: app, password: app }] } }\nno_auth_user: app";
    let broker = Broker::down().config(accounts).started().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    pipeline.spawn(&["coordinator"]).mentioned("enable JetStream").await;
}
