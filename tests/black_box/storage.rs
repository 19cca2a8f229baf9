//! The broker's disk stays bounded, whatever passes through and whatever waits.

use futures_util::future::join_all;
use keylane_config::{Config, Secret};
use keylane_tests::{Broker, Pipeline, RECORDED, Reason, eventually};

const KIB: usize = 1 << 10;

/// Sends `each` events to each key, waiting whenever INBOX is full.
async fn flood(pipeline: &Pipeline, keys: &[String], tag: &str, each: usize, body: &str) {
    join_all(keys.iter().enumerate().map(|(index, key)| async move {
        for n in 0..each {
            pipeline.publish("job", key, &format!("{tag}-{index}-{n}"), body.to_owned()).await;
        }
    }))
    .await;
}

#[tokio::test]
async fn more_passes_through_than_the_streams_can_hold() {
    let broker = Broker::down().room("200MB").started().await;
    let config = format!("ingest.max_body = '1MiB'\nnats.inbox_size = '4MiB'\n{RECORDED}");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    let services = pipeline.start_all().await;
    let journal_cap = pipeline.stream("JOURNAL").await.cached_info().config.max_bytes as usize;
    // Long keys and ids fill the journal with few events.
    let keys: Vec<_> = (0..50).map(|n| format!("{n:k>1000}")).collect();
    let tag = |round: usize| format!("{round:r>1000}");

    let rounds = 1 + journal_cap / (keys.len() * 10 * 2000);
    for round in 0..rounds {
        flood(&pipeline, &keys, &tag(round), 10, "{}").await;
        pipeline.post("job", "large", &format!("large-{round}"), vec![b'x'; 900 * KIB]).await;
        // HISTORY drops its oldest, so it is read on the way.
        pipeline.history().await;
    }

    for label in ["INBOX", "WORK", "BODIES", "ASIDE"] {
        pipeline.emptied(label).await;
    }
    for label in ["JOURNAL", "CONTROL", "SNAPSHOTS"] {
        eventually(&format!("{label} to be trimmed"), || async {
            let state = pipeline.stream_state(label).await;
            if state.messages < state.last_sequence { Ok(()) } else { Err(state) }
        })
        .await;
    }

    // The first ids are now in a snapshot, and nowhere else.
    services.coordinator.kill().await;
    pipeline.coordinator().await;
    flood(&pipeline, &keys, &tag(0), 1, "{}").await;
    pipeline.wait_for_outcomes(keys.len(), |o| o.reason == Some(Reason::Duplicate)).await;
    pipeline.check_all_done().await;
}

#[tokio::test]
async fn a_held_key_does_not_pin_the_inbox() {
    let broker = Broker::start().await;
    let pipeline =
        Pipeline::new(&broker.url(), &format!("nats.inbox_size = '1MiB'\n{RECORDED}")).await;
    let gate = pipeline.receiver().hold(|call| call.key == "held");
    let services = pipeline.start_all().await;
    let body_of = |id: &str| id.repeat(4 * KIB);

    // Both the held key's own events and those that pass it are more than INBOX holds.
    let others: Vec<_> = (0..10).map(|n| format!("other{n}")).collect();
    for n in 0..60 {
        let id = format!("held-{n}");
        pipeline.publish("job", "held", &id, body_of(&id)).await;
        flood(&pipeline, &others, &format!("passing-{n}"), 1, &"x".repeat(4 * KIB)).await;
    }
    pipeline.wait_for_outcomes(600, |outcome| &*outcome.key != "held").await;

    // A new coordinator has no body in memory.
    services.coordinator.stop().await;
    pipeline.coordinator().await;
    gate.open();

    pipeline.check_all_done().await;
    let held = pipeline.receiver().calls_where(|call| call.key == "held");
    assert!(held.iter().all(|call| call.text() == body_of(&call.id)));
    pipeline.emptied("INBOX").await;
    pipeline.emptied("ASIDE").await;
}

/// A broker counts the room of a stream before it lists it, so a second service may be refused.
#[tokio::test]
async fn services_that_first_start_together_all_fit_on_a_small_broker() {
    for _ in 0..40 {
        let broker = Broker::down().room("200MB").started().await;
        let mut config = Config::default();
        config.nats.urls = vec![Secret::Literal(broker.url().into())];
        (config.nats.inbox_size, config.ingest.max_body) = (Some(4 << 20), 1 << 20);

        let start = |_| Box::pin(keylane_service::broker::Broker::open(&config, "test"));
        let started = join_all((0..16).map(start)).await;

        let errors = Vec::from_iter(started.into_iter().filter_map(Result::err));
        assert!(errors.is_empty(), "{errors:?}");
    }
}
