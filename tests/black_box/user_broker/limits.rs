//! Limits of the server and of single streams. Each is obeyed, or refused by name.

use std::time::Duration;

use async_nats::jetstream::{message::PublishMessage, stream::ConsumerLimits};
use keylane_model::Reason;
use keylane_tests::{Broker, Pipeline, RECORDED};

use super::{refused, settings, tune, works, works_after_a_restart};

async fn pipeline_on(broker: &Broker) -> Pipeline {
    Pipeline::new(&broker.url(), &format!("takeover = '1s'\n{RECORDED}")).await
}

#[tokio::test]
async fn limits_on_pulls_and_consumers_hold_up_no_event_and_no_takeover() {
    let broker = Broker::down().config("max_subscriptions: 4");
    let broker = broker.jetstream_config("limits { max_request_batch: 3, max_ack_pending: 2 }");
    let broker = broker.started().await;
    let pipeline = pipeline_on(&broker).await;
    let services = works(&pipeline).await;
    tune(&pipeline, "JOURNAL", |journal| {
        let inactive_threshold = Duration::from_secs(25);
        journal.consumer_limits = Some(ConsumerLimits { inactive_threshold, max_ack_pending: 1 });
    })
    .await;

    works_after_a_restart(&pipeline, services).await;

    for number in 0..20 {
        pipeline.publish("job", "many", &number.to_string(), "").await;
    }
    pipeline.outcome("19").await;
}

#[tokio::test]
async fn more_actions_than_max_ack_pending_run_at_once_and_can_be_cancelled() {
    let broker = Broker::down().jetstream_config("limits { max_ack_pending: 2 }").started().await;
    let pipeline = pipeline_on(&broker).await;
    pipeline.start_all().await;
    let _gate = pipeline.receiver().hold(|_| true);

    // One at a time, so that each task is a message of its own.
    for key in ["a", "b", "c", "d"] {
        pipeline.publish("job", key, key, "").await;
        pipeline.receiver().call(key).await;
    }
    pipeline.run(&["cancel", "d"]).await.expect(0);

    assert_eq!(pipeline.outcome("d").await.reason, Some(Reason::Cancelled));
}

#[tokio::test]
async fn one_keylane_id_runs_on_two_sources_where_one_nats_msg_id_would_not() {
    let broker = Broker::start().await;
    let config = format!("{RECORDED}[routes.other]\nhttp.url = '$RECEIVER/other'");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    pipeline.start_all().await;
    assert_eq!(settings(&pipeline, "INBOX").await.duplicate_window, Duration::from_millis(100));
    // With a longer window, the test need not be quick.
    tune(&pipeline, "INBOX", |inbox| inbox.duplicate_window = Duration::from_secs(600)).await;
    let jetstream = pipeline.jetstream().await;

    for (header, dropped) in [("Nats-Msg-Id", [false, true]), ("Keylane-Id", [false, false])] {
        for (source, dropped) in ["job", "other"].into_iter().zip(dropped) {
            let message = PublishMessage::build().header(header, header);
            let sent = jetstream.send_publish(format!("keylane.in.{source}"), message).await;
            assert_eq!(sent.unwrap().await.unwrap().duplicate, dropped, "{header} to {source}");
        }
    }

    pipeline.receiver().wait_for(2, |call| call.id == "Keylane-Id").await;
}

#[tokio::test]
async fn limits_that_cannot_be_obeyed_are_named() {
    let in_account = |limits| {
        format!(
            "accounts {{ APP {{ jetstream: enabled, limits: {{ {limits} }}, \
             users: [{{ user: app, password: app }}] }} }}\nno_auth_user: app"
        )
    };
    for (config, jetstream, named) in [
        (&*in_account("max_payload: 128KB"), "", "max_payload is 131072"),
        ("max_control_line: 128", "", "max_control_line"),
        ("", "limits { duplicate_window: 10ms }", "duplicates window"),
    ] {
        let broker = Broker::down().config(config).jetstream_config(jetstream).started().await;
        refused(&pipeline_on(&broker).await, &[named]).await;
    }
    // These may be reached at any time, and the service goes on trying.
    for (config, named) in [
        (&*in_account("max_connections: 1"), "raise the account's max_connections"),
        ("max_subscriptions: 1", "raise max_subscriptions"),
    ] {
        let broker = Broker::down().config(config).started().await;
        pipeline_on(&broker).await.spawn(&["coordinator"]).mentioned(named).await;
    }
}

#[tokio::test]
async fn limits_of_a_stream_that_could_stall_the_pipeline_are_named() {
    let broker = Broker::start().await;
    let pipeline = pipeline_on(&broker).await;
    pipeline.coordinator().await.stop().await;

    tune(&pipeline, "WORK", |work| work.max_message_size = 100_000).await;
    refused(&pipeline, &["keylane_WORK", "max_msg_size", "262144"]).await;
    tune(&pipeline, "WORK", |work| (work.max_message_size, work.max_messages) = (-1, 10)).await;
    refused(&pipeline, &["keylane_WORK", "max_msgs"]).await;
}

#[tokio::test]
async fn a_broker_that_restarts_with_less_room_loses_nothing() {
    let mut broker = Broker::start().await;
    let pipeline = pipeline_on(&broker).await;
    let mut services = pipeline.start_all().await;
    pipeline.run(&["pause", "held"]).await.expect(0);
    // In 8 GB a 2.10 server has no room for SNAPSHOTS, and in 4 GB none for INBOX or JOURNAL either.
    // One stream's cap takes all of 1 GB, so that must shrink too.
    for room in ["8GB", "4GB", "1GB"] {
        pipeline.post("job", "held", room, vec![b'x'; 100_000]).await;
        pipeline.publish("job", "free", &format!("before-{room}"), "").await;
        pipeline.outcome(&format!("before-{room}")).await;
        tokio::join!(services.ingest.stop(), services.executor.stop());
        services.coordinator.stop().await;
        pipeline.publish("job", "free", &format!("unread-{room}"), "").await;
        broker.stop().await;
        broker = broker.room(room).started().await;

        services = pipeline.start_all().await;

        assert!(settings(&pipeline, "SNAPSHOTS").await.max_bytes > 0);
    }
    pipeline.run(&["resume", "held"]).await.expect(0);
    pipeline.check_all_done().await;
}
