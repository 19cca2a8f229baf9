//! A sender gets its 202 whatever is down, and what got one runs once and in order.

use std::cell::Cell;

use futures_util::future::join_all;
use keylane_tests::{Broker, Pipeline, Process, Proxy, RECORDED, eventually};

use super::{accepted, ingest_alone, running};

fn files(pipeline: &Pipeline, extension: &str) -> Vec<std::path::PathBuf> {
    let all = std::fs::read_dir(pipeline.path("spool/spool")).unwrap();
    let all = all.map(|entry| entry.unwrap().path());
    all.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

async fn drained(pipeline: &Pipeline) {
    eventually("the spool to give its disk back", || async { files(pipeline, "redb").is_empty() })
        .await;
}

async fn spooled(ingest: &Process) -> f64 {
    ingest.metric("keylane_spooled_total", &[]).await.unwrap()
}

async fn start_the_rest(pipeline: &Pipeline) {
    tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
}

/// Eight senders, each on a key of its own, that count what they have had accepted.
#[derive(Default)]
struct Load {
    accepted: Cell<usize>,
    over: Cell<bool>,
}

impl Load {
    /// Senders go on until `story` ends. Only a dead ingest may fail them.
    async fn during(&self, pipeline: &Pipeline, story: impl Future) {
        let sender = async |key: usize| {
            for number in (0..).take_while(|_| !self.over.get()) {
                let (key, id) = (key.to_string(), format!("{key}-{number}"));
                let status = eventually("an ingest", || pipeline.try_post("job", &key, &id, "{}"));
                assert_eq!(status.await, 202);
                self.accepted.update(|count| count + 1);
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        let story = async {
            story.await;
            self.over.set(true);
        };
        tokio::join!(join_all((0..8).map(sender)), story);
    }

    async fn goes_on(&self) {
        let goal = self.accepted.get() + 40;
        eventually("more events to be accepted", || async { self.accepted.get() >= goal }).await;
    }
}

#[tokio::test]
async fn the_broker_is_killed_and_frozen_under_load() {
    let broker = Broker::down().jetstream_config("sync_interval: always").started().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let (ingest, load) = (pipeline.ingest().await, Load::default());
    let story = async {
        load.goes_on().await;
        drained(&pipeline).await;
        broker.kill().await;
        load.goes_on().await;
        broker.up().await;
        // New events queue behind the spool, and must not keep it from ever emptying.
        drained(&pipeline).await;
        broker.freeze();
        load.goes_on().await;
        broker.thaw();
        drained(&pipeline).await;
    };
    load.during(&pipeline, story).await;

    start_the_rest(&pipeline).await;
    pipeline.check_all_done().await;
    assert!(spooled(&ingest).await >= 60.0);
    assert!(ingest.logs("spooling events").len() <= 2, "{}", ingest.stderr());
}

#[tokio::test]
async fn an_ingest_that_never_had_a_broker_is_killed_while_spooling() {
    let (broker, pipeline, mut ingest) = ingest_alone(RECORDED).await;
    ingest.ready().await;
    let load = Load::default();
    let story = async {
        for _ in 0..3 {
            load.goes_on().await;
            ingest.kill().await;
            ingest = pipeline.ingest().await;
        }
        load.goes_on().await;
    };
    load.during(&pipeline, story).await;

    broker.up().await;
    start_the_rest(&pipeline).await;
    pipeline.check_all_done().await;
    drained(&pipeline).await;
}

#[tokio::test]
async fn killed_between_a_publish_and_its_ack_an_event_arrives_twice_and_runs_once() {
    let broker = Broker::start().await;
    let link = Proxy::to(broker.addr());
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    start_the_rest(&pipeline).await;
    let ingest = pipeline.spawn(&["ingest", "--data", "spool", "--nats", &link.url()]);
    pipeline.send_to(&ingest).await;
    pipeline.post("job", "web", "before", "{}").await;
    pipeline.outcome("before").await;
    drained(&pipeline).await;

    link.stall_replies();
    let id = accepted(pipeline.request("/in/job/web")).await;
    pipeline.outcome(&id).await;
    ingest.kill().await;
    pipeline.ingest().await;

    pipeline.wait_for_outcomes(2, |outcome| *outcome.id == id).await;
    assert_eq!(pipeline.receiver().ids(), ["before", &id]);
}

#[tokio::test]
async fn an_ack_that_is_only_late_repeats_nothing() {
    let (broker, pipeline, services) = running(RECORDED).await;
    pipeline.post("job", "web", "before", "{}").await;
    drained(&pipeline).await;
    let before = spooled(&services.ingest).await;

    broker.freeze();
    pipeline.post("job", "web", "late", "{}").await;
    broker.thaw();
    pipeline.post("job", "web", "after", "{}").await;

    let history = pipeline.check_all_done().await;
    assert!(spooled(&services.ingest).await > before);
    // An overloaded machine may make the ack so late that it counts as lost, which is logged.
    let gave_up = !services.ingest.logs("the broker never confirmed").is_empty();
    assert!(history.outcomes.len() == 3 || gave_up, "{:?}", history.outcomes);
}

#[tokio::test]
async fn a_full_inbox_spools_and_the_ingest_is_killed_while_draining() {
    let broker = Broker::start().await;
    let config = format!("[nats]\ninbox_size = \"1MiB\"\n{RECORDED}");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    let ingest = pipeline.ingest().await;
    for number in 0..80 {
        let size = if number % 20 == 19 { 300_000 } else { 50_000 };
        pipeline.post("job", "web", &number.to_string(), vec![b'x'; size]).await;
    }
    assert!(spooled(&ingest).await >= 50.0);
    ingest.mentioned("in keylane_INBOX").await;
    ingest.ready().await;

    start_the_rest(&pipeline).await;
    pipeline.outcome("30").await;
    ingest.kill().await;
    pipeline.ingest().await;

    pipeline.check_all_done().await;
    drained(&pipeline).await;
    assert_eq!(pipeline.receiver().call("79").await.body.len(), 300_000);
}

#[tokio::test]
async fn only_a_full_spool_refuses_and_all_that_it_accepted_runs() {
    let config = format!("[ingest]\nspool_size = \"100KiB\"\n{RECORDED}");
    let (broker, pipeline, ingest) = ingest_alone(&config).await;
    let mut statuses = Vec::new();
    for id in ["a", "b", "c", "d"] {
        statuses.push(pipeline.try_post("job", "web", id, vec![b'x'; 30_000]).await.unwrap());
    }
    assert_eq!(statuses, [202, 202, 202, 503]);
    let refused = pipeline.request("/in/job").body(vec![0; 30_000]).send().await.unwrap();
    assert_eq!(refused.headers()["retry-after"], "5");
    let (status, why) = ingest.admin("/readyz").await;
    assert!(status == 503 && why.contains("full"), "{status} {why}");
    assert_eq!(ingest.metric("keylane_refused_total", &[("status", "503")]).await, Some(2.0));

    broker.up().await;
    ingest.ready().await;
    start_the_rest(&pipeline).await;
    pipeline.check_all_done().await;
    assert_eq!(pipeline.receiver().ids(), ["a", "b", "c"]);
}

#[tokio::test]
async fn a_damaged_spool_is_reported_and_set_aside() {
    let (broker, pipeline, ingest) = ingest_alone(RECORDED).await;
    accepted(pipeline.request("/in/job")).await;
    ingest.stop().await;
    assert_eq!(ingest.logs("events remain in the spool").len(), 1);
    std::fs::write(&files(&pipeline, "redb")[0], "what a failing disk leaves").unwrap();

    broker.up().await;
    let ingest = pipeline.start_all().await.ingest;
    pipeline.post("job", "web", "next", "{}").await;

    pipeline.check_all_done().await;
    assert!(ingest.mentioned("was set aside").await.field("file").ends_with(".damaged"));
    assert_eq!(
        std::fs::read(&files(&pipeline, "damaged")[0]).unwrap(),
        b"what a failing disk leaves"
    );
    assert_eq!(ingest.metric("keylane_spool_damaged_files", &[]).await, Some(1.0));
}

#[tokio::test]
async fn a_second_ingest_on_one_spool_is_refused() {
    let (_broker, pipeline, _first) = ingest_alone(RECORDED).await;
    pipeline.run(&["ingest", "--data", "spool"]).await.expect(1).says("in use by another ingest");
}
