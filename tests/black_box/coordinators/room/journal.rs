//! JOURNAL, which is trimmed only behind a snapshot.

use keylane_tests::{Broker, OutcomeKind, Pipeline, Proxy, RECORDED, Reason, eventually, released};

use super::{MIB, events, fill};

/// Each event of a failed batch leads to a follow-up that holds the output of every attempt.
const FAILING_BATCHES: &str = r#"
takeover = "1s"

[routes.load]
shell = "printf '%4096s' x; exit 1"
batch = { size = 300, wait = "100ms" }
attempts = 2
backoff = { min = "1ms", max = "1ms" }
on_dead = "report"

[routes.report]
batch = { size = 1000, wait = "10ms" }
exec = ["true"]
"#;
const JOURNAL_CAP: u64 = 2 * MIB;
const EVENTS: usize = 900;
const STREAM_FULL: &str = "code 10077";
const RESCUED: &str = "JOURNAL was full";

/// Their follow-ups take twice what JOURNAL holds.
async fn send_failing_batches(pipeline: &Pipeline) {
    pipeline.set_cap("JOURNAL", JOURNAL_CAP).await;
    pipeline.publish_all("load", events("web", EVENTS), "").await;
    pipeline.executor("first").await;
}

async fn each_is_reported_once(pipeline: &Pipeline) {
    let reports = pipeline.wait_for_outcomes(EVENTS, |it| &*it.route == "report").await;
    assert!(reports.iter().all(|report| report.outcome == OutcomeKind::Done));
    let mut reported = Vec::from_iter(reports.iter().map(|it| it.id.split('@').next().unwrap()));
    reported.sort_unstable();
    reported.dedup();
    assert_eq!(reported.len(), EVENTS);
}

#[tokio::test]
async fn results_and_follow_ups_leave_the_room_that_trimming_needs() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), FAILING_BATCHES).await;
    let coordinator = pipeline.coordinator().await;
    pipeline.set_cap("JOURNAL", JOURNAL_CAP).await;
    eventually("the leader to see the cap", || async {
        let streams = pipeline.json(&["status"]).await["storage"].clone();
        streams.as_array()?.iter().any(|stream| stream["cap"] == JOURNAL_CAP).then_some(())
    })
    .await;
    send_failing_batches(&pipeline).await;

    // The successor finds follow-ups waiting in a snapshot.
    pipeline.wait_for_outcomes(EVENTS / 2, |it| &*it.route == "report").await;
    coordinator.stop().await;
    let successor = pipeline.coordinator().await;
    each_is_reported_once(&pipeline).await;
    for process in [coordinator, successor] {
        assert!(!process.stderr().contains(STREAM_FULL), "{}", process.stderr());
    }
}

#[tokio::test]
async fn a_journal_that_the_release_filled_comes_free() {
    let Some(released) = released() else { return };
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), FAILING_BATCHES).await;
    let old =
        pipeline.launch(&mut pipeline.command_of(&released.join("keylane"), &["coordinator"]));
    old.logged("active").await;
    send_failing_batches(&pipeline).await;
    old.logged("cannot write to JOURNAL").await;
    old.kill().await;
    fill(&pipeline, "JOURNAL").await;

    pipeline.coordinator().await.mentioned(RESCUED).await;
    each_is_reported_once(&pipeline).await;
}

#[tokio::test]
async fn a_journal_with_no_room_for_a_claim_is_trimmed_without_a_commit() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let first = pipeline.coordinator().await;
    pipeline.executor("first").await;
    pipeline.publish_all("job", events("key#", 200), "").await;
    pipeline.check_all_done().await;
    first.stop().await;
    fill(&pipeline, "JOURNAL").await;

    // This one dies between its trim and its claim, so no entry names the snapshot that it wrote.
    let link = Proxy::to(broker.addr());
    let trimmed = link.lose_reply("stream_purge_response");
    let rescuer = pipeline.spawn(&["coordinator", "--nats", &link.url()]);
    trimmed.await;
    rescuer.kill().await;
    assert_eq!(pipeline.stream_state("JOURNAL").await.messages, 1);

    pipeline.coordinator().await;
    pipeline.publish_all("job", events("key#", 210), "").await;
    pipeline.wait_for_outcomes(200, |it| it.reason == Some(Reason::Duplicate)).await;
    pipeline.check_all_done().await;
}
