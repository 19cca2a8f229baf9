//! The main job, with each service in a process of its own.

use std::time::Duration;

use futures_util::future::join_all;
use keylane_tests::{Answer, Broker, Outcome, Pipeline, RECORDED, Reason};

fn is_duplicate(outcome: &Outcome) -> bool {
    outcome.reason == Some(Reason::Duplicate)
}

#[tokio::test]
async fn thousands_of_events_run_once_and_in_order_on_three_executors() {
    const KEYS: usize = 100;
    const EACH: usize = 30;
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    pipeline.receiver().answer(|call| {
        let fails = call.seq % 7 == 0 && u64::from(call.attempt) <= 1 + call.seq % 2;
        Answer::status(if fails { 503 } else { 200 }).after(Duration::from_millis(call.seq % 4))
    });
    tokio::join!(pipeline.start_all(), pipeline.executor("second"), pipeline.executor("third"));

    let pipeline = &pipeline;
    join_all((0..KEYS).map(|key| async move {
        // Every tenth is followed by a duplicate of one that may be waiting, running or done.
        let numbers = (0..EACH).flat_map(|n| [Some(n), (n % 10 == 9).then(|| n - key % 10)]);
        for n in numbers.flatten() {
            let (name, id) = (format!("key{key}"), format!("{key}-{n}"));
            match key % 2 {
                0 => pipeline.post("job", &name, &id, id.clone()).await,
                _ => pipeline.publish("job", &name, &id, id.clone()).await,
            }
        }
    }))
    .await;

    let duplicates = pipeline.wait_for_outcomes(KEYS * EACH / 10, is_duplicate).await;
    let history = pipeline.check_all_done().await;
    assert_eq!(history.outcomes.len(), KEYS * EACH + duplicates.len());
    assert_eq!(history.runs.iter().filter(|run| run.succeeded).count(), KEYS * EACH);
    assert!(history.runs.iter().any(|run| run.attempt == 3));
    assert!((0..3).all(|slot| history.runs.iter().any(|run| run.slot == slot)));
    assert!(pipeline.receiver().calls().iter().all(|call| call.text() == call.id));
}

#[tokio::test]
async fn a_failing_key_with_a_long_lane_delays_no_other() {
    const BEHIND: u64 = 20_000;
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &format!("{RECORDED}attempts = 'unlimited'")).await;
    pipeline.receiver().answer(|call| Answer::status(if call.key == "bad" { 500 } else { 200 }));
    pipeline.start_all().await;

    pipeline.publish_all("job", (0..=BEHIND).map(|n| ("bad".into(), format!("bad-{n}"))), "").await;
    let others = (0..200).map(|n| (format!("good{}", n % 20), format!("good-{n}")));
    pipeline.publish_all("job", others, "").await;

    let outcomes = pipeline.wait_for_outcomes(200, |_| true).await;
    assert!(outcomes.iter().all(|outcome| outcome.key.starts_with("good")));
    let failures = pipeline.receiver().wait_for(6, |call| call.key == "bad").await;
    assert!(failures.iter().all(|call| call.id == "bad-0"));
    let status = pipeline.json(&["status"]).await;
    assert_eq!(
        status["waiting"].as_u64().unwrap() + status["running"].as_u64().unwrap(),
        BEHIND + 1
    );
}

#[tokio::test]
async fn waiting_for_a_retry_takes_no_room() {
    let broker = Broker::start().await;
    let config = "[routes.job]\nhttp = { url = '$RECEIVER' }\nbackoff = { min = '1h', max = '1h' }";
    let pipeline = Pipeline::new(&broker.url(), config).await;
    pipeline.receiver().answer(|call| Answer::status(if call.id == "good" { 200 } else { 500 }));
    pipeline.coordinator().await;
    pipeline.spawn(&["executor", "--concurrency", "1"]);

    pipeline.publish_all("job", (0..5).map(|n| (format!("key{n}"), format!("bad-{n}"))), "").await;
    pipeline.receiver().wait_for(5, |_| true).await;
    pipeline.publish("job", "other", "good", "").await;

    assert_eq!(pipeline.outcome("good").await.attempts, Some(1));
    let status = pipeline.json(&["status"]).await;
    assert_eq!((&status["waiting"], &status["running"]), (&5.into(), &0.into()));
}

#[tokio::test]
async fn a_duplicate_runs_nothing_after_everything_was_restarted_and_the_inbox_trimmed() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let services = pipeline.start_all().await;
    pipeline.post("job", "web", "once", "").await;
    pipeline.post("job", "web", "between", "").await;
    pipeline.outcome("between").await;
    pipeline.emptied("INBOX").await;

    for service in [services.ingest, services.executor, services.coordinator] {
        service.stop().await;
    }
    broker.restart().await;
    pipeline.start_all().await;
    pipeline.post("job", "web", "once", "").await;
    pipeline.publish("job", "web", "once", "").await;
    pipeline.publish("job", "web", "next", "").await;

    pipeline.wait_for_outcomes(2, is_duplicate).await;
    pipeline.check_all_done().await;
    assert_eq!(pipeline.receiver().ids(), ["once", "between", "next"]);
}

#[tokio::test]
async fn the_last_attempt_makes_a_dead_letter_and_the_key_goes_on() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &format!("{RECORDED}attempts = 3")).await;
    pipeline.receiver().answer(|call| Answer::status(if call.id == "bad" { 500 } else { 200 }));
    pipeline.start_all().await;

    pipeline.post("job", "web", "bad", "").await;
    pipeline.post("job", "web", "good", "").await;

    pipeline.history().await.check();
    assert_eq!(pipeline.receiver().ids(), ["bad", "bad", "bad", "good"]);
    let dead = pipeline.outcome("bad").await;
    assert_eq!((dead.reason, dead.attempts), (Some(Reason::Failed), Some(3)));
}

#[tokio::test]
async fn any_service_may_start_first_and_creates_the_streams() {
    let names = ["ingest", "coordinator", "executor"];
    for first in names {
        let broker = Broker::start().await;
        let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
        pipeline.spawn(&[first]);
        pipeline.publish("job", "web", "early", "").await;

        for other in names.into_iter().filter(|&name| name != first) {
            pipeline.spawn(&[other]);
        }

        pipeline.check_all_done().await;
    }
}

#[tokio::test]
async fn services_wait_for_the_broker_and_say_so() {
    let broker = Broker::down();
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let ingest = pipeline.ingest().await;
    let others = [pipeline.spawn(&["coordinator"]), pipeline.spawn(&["executor"])];
    for service in others.iter().chain([&ingest]) {
        let log = service.logged("waiting for the broker").await;
        assert!(log.line.contains(&broker.addr().to_string()), "{log:?}");
    }
    for service in &others {
        assert_eq!(service.admin("/readyz").await.0, 503);
    }
    pipeline.post("job", "web", "early", "").await;

    broker.up().await;

    pipeline.check_all_done().await;
    for service in &others {
        service.ready().await;
    }
}

#[tokio::test]
async fn a_service_that_waits_for_the_broker_can_be_stopped() {
    let broker = Broker::down();
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    for name in ["ingest", "coordinator", "executor"] {
        let service = pipeline.spawn(&[name]);
        service.logged("waiting for the broker").await;
        service.stop().await;
    }
}
