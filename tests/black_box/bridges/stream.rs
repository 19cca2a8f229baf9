use async_nats::jetstream::{
    Context,
    message::PublishMessage,
    stream::{Config, RetentionPolicy, Stream},
};
use futures_util::TryStreamExt;
use keylane_tests::{Broker, Cluster, Pipeline, RECORDED, Reason, eventually};

use super::{bodies_up_to, config, holder, pipeline_with, rival};
use crate::user_broker::permissions::documented;

const ORDERS: &str = "stream = \"ORDERS\"";

async fn orders(jetstream: &Context, retention: RetentionPolicy) -> Stream {
    let subjects = vec!["orders.>".into()];
    let config = Config { name: "ORDERS".into(), subjects, retention, ..Config::default() };
    jetstream.create_stream(config).await.unwrap()
}

async fn publish(jetstream: &Context, subject: &'static str, body: impl ToString) {
    jetstream.publish(subject, body.to_string().into()).await.unwrap().await.unwrap();
}

#[tokio::test]
async fn each_message_arrives_once_and_in_order_while_holders_are_killed_and_frozen() {
    let broker = Broker::start().await;
    let (jetstream, pipeline) = (broker.jetstream().await, pipeline_with(&broker, ORDERS).await);
    let stream = orders(&jetstream, RetentionPolicy::Limits).await;
    publish(&jetstream, "orders.a", "before the first run").await;
    let first = holder(&pipeline).await;
    let second = rival(&pipeline).await;
    let send = async |numbers: std::ops::Range<u32>| {
        for number in numbers {
            publish(&jetstream, "orders.a", number).await;
        }
    };

    send(0..30).await;
    bodies_up_to(&pipeline, "29").await;
    first.freeze();
    send(30..60).await;
    second.logged("holding bridge").await;
    first.thaw();
    send(60..90).await;
    first.logged("bridge lost to another ingest").await;
    second.kill().await;
    send(90..120).await;

    let expected: Vec<_> = (0..120).map(|number| number.to_string()).collect();
    assert_eq!(bodies_up_to(&pipeline, "119").await, expected);
    let call = &pipeline.receiver().calls()[0];
    assert_eq!((&*call.key, call.header("keylane-subject")), ("orders.a", Some("orders.a")));
    assert_eq!(stream.get_info().await.unwrap().config, stream.cached_info().config);
}

#[tokio::test]
async fn a_work_queue_keeps_what_the_inbox_cannot_take() {
    let broker = Broker::start().await;
    let jetstream = broker.jetstream().await;
    let stream = orders(&jetstream, RetentionPolicy::WorkQueue).await;
    let config = format!("{}\n[nats]\ninbox_size = \"1MiB\"", config(ORDERS));
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    let bodies: Vec<_> = (0..60).map(|number| format!("{number:50000}")).collect();
    // The bridge goes by the coordinator's last word on its route, and nothing empties the inbox.
    let ingest = holder(&pipeline).await;
    ingest.logged("the bridge waits for a route").await;
    let coordinator = pipeline.coordinator().await;
    ingest.logged("the bridge has a route").await;
    coordinator.stop().await;
    for body in &bodies {
        publish(&jetstream, "orders.a", body).await;
    }
    ingest.logged("the broker cannot take events yet").await;
    ingest.kill().await;
    assert!(stream.get_info().await.unwrap().state.messages >= 39);

    pipeline.start_all().await;

    assert!(bodies_up_to(&pipeline, &bodies[59]).await == bodies);
    eventually("acks", || async { stream.get_info().await.unwrap().state.messages == 0 }).await;
}

#[tokio::test]
async fn a_stream_that_appears_late_or_anew_is_read_from_its_start() {
    let broker = Broker::start().await;
    let (jetstream, pipeline) = (broker.jetstream().await, pipeline_with(&broker, ORDERS).await);
    pipeline.ingest().await.mentioned("the stream ORDERS does not exist").await;
    for body in ["first", "second"] {
        orders(&jetstream, RetentionPolicy::Limits).await;
        publish(&jetstream, "orders.a", body).await;
        bodies_up_to(&pipeline, body).await;
        jetstream.delete_stream("ORDERS").await.unwrap();
    }
    assert_eq!(bodies_up_to(&pipeline, "second").await, ["first", "second"]);
}

#[tokio::test]
async fn messages_that_left_the_stream_unread_are_reported() {
    let broker = Broker::start().await;
    let jetstream = broker.jetstream().await;
    let stream = orders(&jetstream, RetentionPolicy::Limits).await;
    publish(&jetstream, "orders.a", "old").await;
    let pipeline = pipeline_with(&broker, &format!("{ORDERS}\nstart = \"all\"")).await;
    let ingest = holder(&pipeline).await;
    bodies_up_to(&pipeline, "old").await;
    ingest.stop().await;
    for body in ["gone", "gone", "gone", "kept"] {
        publish(&jetstream, "orders.a", body).await;
    }
    stream.purge().keep(1).await.unwrap();

    let ingest = holder(&pipeline).await;

    assert_eq!(bodies_up_to(&pipeline, "kept").await, ["old", "kept"]);
    assert_eq!(ingest.mentioned("left the stream").await.field("count"), "3");
    assert_eq!(ingest.metric("keylane_bridge_missed_total", &[]).await, Some(3.0));
}

#[tokio::test]
async fn messages_that_break_the_client_are_dead_letters_and_acked() {
    let broker = Broker::start().await;
    let (jetstream, pipeline) = (broker.jetstream().await, pipeline_with(&broker, ORDERS).await);
    let stream = orders(&jetstream, RetentionPolicy::WorkQueue).await;
    holder(&pipeline).await;

    publish(&jetstream, "orders.a", "before").await;
    broker.publish_raw(b"orders.a", b"NATS/1.0\r\nno colon\r\n\r\n", b"broken").await;
    broker
        .publish_raw(b"orders.a", b"NATS/1.0 409 Consumer Deleted\r\nA: 1\r\n\r\n", b"status")
        .await;
    broker.publish_raw(b"orders.\xff", b"", b"broken").await;
    publish(&jetstream, "orders.a", "after").await;

    assert_eq!(bodies_up_to(&pipeline, "after").await, ["before", "status", "after"]);
    pipeline.wait_for_outcomes(2, |outcome| outcome.reason == Some(Reason::Invalid)).await;
    eventually("acks", || async { stream.get_info().await.unwrap().state.messages == 0 }).await;
}

#[tokio::test]
async fn a_stream_that_captures_outcomes_makes_no_loop() {
    let broker = Broker::start().await;
    let (jetstream, pipeline) = (broker.jetstream().await, pipeline_with(&broker, ORDERS).await);
    let subjects = vec!["orders.>".into(), "keylane.out.>".into()];
    let config = Config { name: "ORDERS".into(), subjects, ..Config::default() };
    jetstream.create_stream(config).await.unwrap();
    let ingest = holder(&pipeline).await;

    publish(&jetstream, "orders.a", "first").await;
    ingest.mentioned("leaves out as a loop").await;
    publish(&jetstream, "orders.a", "second").await;

    assert_eq!(bodies_up_to(&pipeline, "second").await, ["first", "second"]);
}

#[tokio::test]
async fn a_reload_changes_only_its_bridge_and_destroy_removes_only_our_consumers() {
    let broker = Broker::start().await;
    let jetstream = broker.jetstream().await;
    let stream = orders(&jetstream, RetentionPolicy::Limits).await;
    let theirs = async_nats::jetstream::consumer::pull::Config {
        durable_name: Some("theirs".into()),
        ..Default::default()
    };
    stream.create_consumer(theirs).await.unwrap();
    let bridges = |filter| {
        format!(
            "{ORDERS}\nsubject = \"{filter}\"\n[sources.other]\nsubject = \"other\"\n\
                 [routes.other]\nshell = \"true\""
        )
    };
    let pipeline = Pipeline::new(&broker.url(), &config(&bridges("orders.a"))).await;
    let services = pipeline.start_all().await;
    services.ingest.logged_times("holding bridge", 2).await;
    publish(&jetstream, "orders.b", "not yet").await;
    publish(&jetstream, "orders.a", "a").await;
    bodies_up_to(&pipeline, "a").await;

    pipeline.configure(&config(&bridges("orders.b")));
    services.ingest.logged_times("holding bridge", 3).await;
    publish(&jetstream, "orders.a", "no longer").await;
    publish(&jetstream, "orders.b", "b").await;

    assert_eq!(bodies_up_to(&pipeline, "b").await, ["a", "b"]);
    let released = services.ingest.logs("bridge released");
    assert_eq!(released.iter().map(|log| log.field("source")).collect::<Vec<_>>(), ["job"]);

    tokio::join!(services.ingest.stop(), services.executor.stop());
    services.coordinator.stop().await;
    pipeline.configure(RECORDED);
    pipeline.run(&["destroy", "--yes"]).await.expect(0);
    assert_eq!(stream.consumer_names().try_collect::<Vec<_>>().await.unwrap(), ["theirs"]);
}

#[tokio::test]
async fn a_replicated_stream_is_read_on_through_the_loss_of_its_leader() {
    let cluster = Cluster::start().await;
    let jetstream = cluster.jetstream().await;
    let subjects = vec!["orders.>".into()];
    let orders = Config { name: "ORDERS".into(), subjects, num_replicas: 3, ..Config::default() };
    eventually("a stream", || jetstream.create_stream(&orders)).await;
    let config = format!("{}\n[nats]\nreplicas = 3", config(ORDERS));
    let pipeline = Pipeline::new(&cluster.url(), &config).await;
    pipeline.coordinator().await.logged("active").await;
    holder(&pipeline).await;
    let expected: Vec<_> = (0..40).map(|number| number.to_string()).collect();

    for body in &expected {
        if body == "20" {
            cluster.nodes[cluster.leader_of("ORDERS").await].kill().await;
        }
        // The id makes a repeat harmless when only the ack was lost.
        let message =
            PublishMessage::build().header("Keylane-Id", &**body).payload(body.clone().into());
        eventually("an ack", || async {
            jetstream.send_publish("orders.a", message.clone()).await?.await
        })
        .await;
    }

    pipeline.executor("first").await;
    assert_eq!(bodies_up_to(&pipeline, "39").await, expected);
}

#[tokio::test]
async fn the_documented_permissions_are_enough() {
    let ingests = |right| documented("docs/broker.md", "ingest", right);
    let bridges = ["any", "stream"].map(|kind| documented("docs/bridges.md", kind, "publish"));
    let bridges = bridges.iter().flatten().map(|subject| subject.replace("NAME", "ORDERS"));
    let (may_publish, subscribe): (Vec<_>, _) =
        (bridges.chain(ingests("publish")).collect(), ingests("subscribe"));
    let users = format!(
        "authorization {{ users: [{{ user: test, password: test }}, {{ user: ingest, password: i, \
         permissions: {{ publish: {may_publish:?}, subscribe: {subscribe:?} }} }}] }}\nno_auth_user: test"
    );
    let broker = Broker::down().config(&users).started().await;
    let (jetstream, pipeline) = (broker.jetstream().await, pipeline_with(&broker, ORDERS).await);
    let stream = orders(&jetstream, RetentionPolicy::WorkQueue).await;
    broker.publish_raw(b"orders.\xff", b"", b"broken").await;
    publish(&jetstream, "orders.a", "good").await;

    pipeline.spawn(&["ingest", "--nats", &format!("nats://ingest:i@{}", broker.addr())]);

    assert_eq!(bodies_up_to(&pipeline, "good").await, ["good"]);
    eventually("acks", || async { stream.get_info().await.unwrap().state.messages == 0 }).await;
    assert!(broker.process().logs("Violation").is_empty());
}

#[tokio::test]
async fn a_backlog_is_read_within_the_limits_on_pulls() {
    let limits = "limits { max_request_batch: 7, max_ack_pending: 5 }";
    let broker = Broker::down().jetstream_config(limits).started().await;
    let jetstream = broker.jetstream().await;
    orders(&jetstream, RetentionPolicy::WorkQueue).await;
    for number in 0..30 {
        publish(&jetstream, "orders.a", number).await;
    }
    let pipeline = pipeline_with(&broker, ORDERS).await;

    let ingest = holder(&pipeline).await;

    let expected: Vec<_> = (0..30).map(|number| number.to_string()).collect();
    assert_eq!(bodies_up_to(&pipeline, "29").await, expected);
    assert_eq!(ingest.metric("keylane_bridge_errors_total", &[]).await, Some(0.0));
}

#[tokio::test]
async fn the_servers_markers_run_nothing_and_a_schedule_runs_only_when_due() {
    let broker = Broker::start().await;
    if !broker.is_at_least(12).await {
        return;
    }
    let jetstream = broker.jetstream().await;
    let mut config = String::from("takeover = '1s'\n");
    for retention in ["limits", "workqueue"] {
        let stream = serde_json::json!({
            "name": retention, "subjects": [format!("{retention}.>")], "retention": retention,
            "allow_msg_schedules": true, "allow_rollup_hdrs": true, "allow_msg_ttl": true,
            "subject_delete_marker_ttl": 1_000_000_000,
        });
        let call = format!("STREAM.CREATE.{retention}");
        let created: serde_json::Value = jetstream.request(call, &stream).await.unwrap();
        assert!(created["error"].is_null(), "{created}");
        config += &format!(
            "sources.{retention}.stream = '{retention}'\nroutes.{retention}.http.url = '$RECEIVER'\n"
        );
    }
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    pipeline.start_all().await.ingest.logged_times("holding bridge", 2).await;
    let send = async |subject: &str, headers: &[(&'static str, &str)], body: &'static str| {
        let message = headers
            .iter()
            .fold(PublishMessage::build(), |message, &(name, value)| message.header(name, value));
        let sent = jetstream.send_publish(subject.to_owned(), message.payload(body.into())).await;
        sent.unwrap().await.unwrap().sequence
    };

    let expiring = send("limits.expiring", &[("Nats-TTL", "1s")], "expiring").await;
    let due = format!("@at {:.0}", jiff::Timestamp::now() + std::time::Duration::from_secs(2));
    for stream in ["limits", "workqueue"] {
        let target = format!("{stream}.due");
        let headers = [("Nats-Schedule", &*due), ("Nats-Schedule-Target", &target)];
        send(&format!("{stream}.schedule"), &headers, "scheduled").await;
    }
    pipeline.receiver().wait_for(2, |call| call.key.ends_with(".due")).await;
    // The expiring message, the schedule, its copy, and the marker.
    let limits = jetstream.get_stream("limits").await.unwrap();
    let has_marker =
        || async { limits.get_info().await.unwrap().state.last_sequence >= expiring + 3 };
    eventually("the marker", has_marker).await;
    send("limits.expiring", &[], "last").await;

    let mut bodies = bodies_up_to(&pipeline, "last").await;
    bodies.sort();
    assert_eq!(bodies, ["expiring", "last", "scheduled", "scheduled"]);
}
