//! JOURNAL, which is trimmed only behind a snapshot.

use keylane_tests::{
    Answer, Broker, OutcomeKind, Pipeline, Proxy, RECORDED, Reason, eventually, released,
};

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

async fn shrink_journal(pipeline: &Pipeline, cap: u64) {
    pipeline.set_cap("JOURNAL", cap).await;
    eventually("the leader to see the cap", || async {
        let streams = pipeline.json(&["status"]).await["storage"].clone();
        streams.as_array()?.iter().any(|stream| stream["cap"] == cap).then_some(())
    })
    .await;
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
    shrink_journal(&pipeline, JOURNAL_CAP).await;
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

/// The first letters have run. The second are invalid, so their replay renders them again.
#[tokio::test]
async fn a_replay_of_more_than_the_journal_holds_takes_several_commits() {
    let load = "exec = ['true']\non_done = { source = 'job', send = 'event' }";
    for rule in ["attempts = 1", "key = '{{ body.missing }}'"] {
        let config = format!("{RECORDED}{rule}\n[routes.load]\n{load}");
        let broker = Broker::start().await;
        let pipeline = Pipeline::new(&broker.url(), &config).await;
        pipeline.receiver().answer(|_| Answer::status(500));
        let services = pipeline.start_all().await;
        // A follow-up's record holds its body, for as long as ASIDE has no room for that.
        pipeline.set_cap("ASIDE", 1024).await;
        shrink_journal(&pipeline, MIB).await;
        pipeline.publish_all("load", events("#", 150), "x".repeat(10_000)).await;
        pipeline.wait_for_outcomes(150, |it| it.outcome == OutcomeKind::Dead).await;

        pipeline.run(&["dead", "replay", "--all"]).await.expect(0);

        pipeline.wait_for_outcomes(300, |it| it.outcome == OutcomeKind::Dead).await;
        assert!(!services.coordinator.stderr().contains("cannot write to JOURNAL"));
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
