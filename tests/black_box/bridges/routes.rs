//! A bridge reads only while the rules in force have a route for its source.

use async_nats::jetstream::{Context, stream};
use keylane_tests::{Broker, Pipeline, Process, eventually, released};

use super::bodies_up_to;

const OTHER: &str = "takeover = '1s'\nroutes.other.shell = 'true'\n";
const ROUTED: &str = "routes.job.http.url = '$RECEIVER'\n";
const WAITS: &str = "the bridge waits for a route";

/// The coordinator reads `keylane.toml`, and the ingest a file of its own that has the bridge.
async fn site(broker: &Broker, bridge: &str) -> (Pipeline, Context) {
    let pipeline = Pipeline::new(&broker.url(), OTHER).await;
    let edited = format!("{OTHER}{ROUTED}sources.job.{bridge}");
    pipeline.write("edited.toml", edited.replace("$RECEIVER", &pipeline.receiver().url()));
    let jetstream = broker.jetstream().await;
    let orders = stream::Config { name: "ORDERS".into(), ..Default::default() };
    jetstream.create_stream(orders).await.unwrap();
    pipeline.spawn(&["executor", "--config", "edited.toml"]);
    (pipeline, jetstream)
}

fn start_ingest(pipeline: &Pipeline) -> Process {
    pipeline.spawn(&["ingest", "--config", "edited.toml"])
}

async fn order(jetstream: &Context, body: &'static str) {
    jetstream.publish("ORDERS", body.into()).await.unwrap().await.unwrap();
}

#[tokio::test]
async fn a_stream_keeps_its_messages_until_the_route_comes_and_after_it_goes() {
    let broker = Broker::start().await;
    let (pipeline, jetstream) = site(&broker, "stream = 'ORDERS'").await;
    let ingest = start_ingest(&pipeline);
    assert!(ingest.logged(WAITS).await.field("why").contains("no coordinator"));
    order(&jetstream, "with no coordinator").await;

    pipeline.coordinator().await;
    assert!(ingest.logged_times(WAITS, 2).await.field("why").contains("rules in force"));
    order(&jetstream, "with no route").await;
    let says_why = || async { pipeline.run(&["status"]).await.stdout.contains("bridge job waits") };
    eventually("status to say why", says_why).await;
    assert_eq!(ingest.metric("keylane_bridge_waiting", &[("source", "job")]).await, Some(1.0));
    assert_eq!(pipeline.stream_state("INBOX").await.last_sequence, 0);

    pipeline.configure(&format!("{OTHER}{ROUTED}"));
    bodies_up_to(&pipeline, "with no route").await;
    assert!(!says_why().await);
    assert_eq!(ingest.metric("keylane_bridge_waiting", &[]).await, Some(0.0));

    pipeline.configure(OTHER);
    ingest.logged_times(WAITS, 3).await;
    order(&jetstream, "after its removal").await;
    pipeline.configure(&format!("{OTHER}{ROUTED}"));

    let expected = ["with no coordinator", "with no route", "after its removal"];
    assert_eq!(bodies_up_to(&pipeline, "after its removal").await, expected);
    assert!(pipeline.outcomes().await.iter().all(|outcome| outcome.reason.is_none()));
}

#[tokio::test]
async fn subjects_and_schedules_go_on_with_no_coordinator_but_not_with_no_route() {
    for bridge in ["subject = 'bell'", "cron = '* * * * * *'"] {
        let broker = Broker::start().await;
        let (pipeline, jetstream) = site(&broker, bridge).await;
        let ring = async || jetstream.client().publish("bell", "".into()).await.unwrap();
        let ingest = start_ingest(&pipeline);
        eventually("an event in INBOX", || async {
            ring().await;
            pipeline.stream_state("INBOX").await.last_sequence > 0
        })
        .await;

        pipeline.coordinator().await;
        ingest.logged(WAITS).await;

        pipeline.configure(&format!("{OTHER}{ROUTED}"));
        ingest.logged("the bridge has a route").await;
        eventually("an event to run", || async {
            ring().await;
            !pipeline.receiver().calls().is_empty()
        })
        .await;
    }
}

#[tokio::test]
async fn beside_a_released_leader_a_bridge_goes_by_the_ingest_s_config() {
    let Some(released) = released() else { return };
    let broker = Broker::start().await;
    let (pipeline, jetstream) = site(&broker, "stream = 'ORDERS'").await;
    let args = ["coordinator", "--config", "edited.toml"];
    pipeline.launch(&mut pipeline.command_of(&released.join("keylane"), &args));
    let ingest = start_ingest(&pipeline);
    ingest.logged("holding bridge").await;

    order(&jetstream, "first").await;

    assert_eq!(bodies_up_to(&pipeline, "first").await, ["first"]);
    ingest.mentioned("bridges go by this ingest's config").await;
}
