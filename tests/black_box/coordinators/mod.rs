//! One coordinator is active, and another takes over without losing or repeating anything.

mod config_in_force;
mod room;

use std::time::Duration;

use keylane_tests::{Answer, Broker, Pipeline, Process, Proxy, RECORDED, eventually};

async fn pipeline_with_takeover(broker: &Broker, takeover: &str) -> Pipeline {
    let pipeline =
        Pipeline::new(&broker.url(), &format!("takeover = '{takeover}'\n{RECORDED}")).await;
    pipeline.receiver().answer(|call| {
        let fails = call.seq % 5 == 0 && call.attempt == 1;
        Answer::status(if fails { 500 } else { 200 }).after(Duration::from_millis(2))
    });
    pipeline
}

async fn send(pipeline: &Pipeline, tag: &str) {
    let events = (0..200).map(|n| (format!("key{}", n % 10), format!("{tag}-{n}")));
    pipeline.publish_all("job", events, "").await;
}

/// Ends the leader in the midst of work, with one task running across the takeover.
async fn take_over(takeover: &str, end: impl AsyncFnOnce(&Process)) {
    let broker = Broker::start().await;
    let pipeline = pipeline_with_takeover(&broker, takeover).await;
    let gate = pipeline.receiver().hold(|call| call.id == "before-50");
    let leader = pipeline.start_all().await.coordinator;
    let standby = pipeline.coordinator().await;
    send(&pipeline, "before").await;
    pipeline.receiver().call("before-50").await;

    end(&leader).await;
    send(&pipeline, "between").await;
    send(&pipeline, "before").await;
    standby.logged("active").await;
    gate.open();

    pipeline.check_all_done().await;
}

#[tokio::test]
async fn a_standby_takes_over_after_a_crash() {
    take_over("1s", Process::kill).await;
}

#[tokio::test]
async fn a_standby_takes_over_after_a_clean_stop_without_waiting_for_silence() {
    take_over("10m", Process::stop).await;
}

#[tokio::test]
async fn of_coordinators_that_start_together_one_is_active() {
    let broker = Broker::start().await;
    let pipeline = pipeline_with_takeover(&broker, "10m").await;
    let all = futures_util::future::join_all((0..3).map(|_| pipeline.coordinator())).await;
    pipeline.executor("first").await;
    send(&pipeline, "event").await;

    pipeline.check_all_done().await;
    assert_eq!(all.iter().filter(|coordinator| coordinator.is_active()).count(), 1);
}

#[tokio::test]
async fn a_frozen_leader_that_wakes_changes_nothing() {
    let broker = Broker::start().await;
    let pipeline = pipeline_with_takeover(&broker, "1s").await;
    let leader = pipeline.start_all().await.coordinator;
    send(&pipeline, "before").await;
    pipeline.receiver().call("before-50").await;

    leader.freeze();
    let successor = pipeline.coordinator().await;
    successor.logged("active").await;
    // The sleeper finds these in its socket, and would dispatch them a second time.
    send(&pipeline, "between").await;
    pipeline.receiver().call("between-50").await;
    leader.thaw();
    send(&pipeline, "after").await;

    eventually("one leader", || async { leader.is_active() != successor.is_active() }).await;
    pipeline.check_all_done().await;

    // It follows again, so it can take over in its turn.
    successor.kill().await;
    send(&pipeline, "last").await;
    pipeline.check_all_done().await;
}

#[tokio::test]
async fn a_commit_whose_ack_is_lost_counts_once() {
    const ACK: &str = r#"{"stream":"keylane_JOURNAL""#;
    let broker = Broker::start().await;
    // With no heartbeat due, the commits that lose their acks are made for the events.
    let pipeline = pipeline_with_takeover(&broker, "1h").await;
    let link = Proxy::to(broker.addr());
    let coordinator = pipeline.spawn(&["coordinator", "--nats", &link.url()]);
    coordinator.logged("active").await;
    pipeline.executor("first").await;
    let journal = pipeline.stream("JOURNAL").await;
    let expect_stored = async |lost: String| {
        let ack = lost[lost.find(ACK).unwrap()..].lines().next().unwrap();
        let seq = serde_json::from_str::<serde_json::Value>(ack).unwrap()["seq"].as_u64().unwrap();
        journal.get_raw_message(seq).await.expect("the commit whose ack was lost is stored");
    };

    for round in ["a", "b", "c"] {
        // One ack is lost as events arrive, and one as results do.
        let held = format!("{round}-20");
        let gate = pipeline.receiver().hold(move |call| call.id == held);
        let lost = link.lose_reply(ACK);
        send(&pipeline, round).await;
        expect_stored(lost.await).await;
        pipeline.receiver().call(&format!("{round}-20")).await;
        let lost = link.lose_reply(ACK);
        gate.open();
        expect_stored(lost.await).await;
    }

    // An event that was admitted twice would have a second outcome, as a duplicate.
    let history = pipeline.check_all_done().await;
    assert_eq!(history.outcomes.len(), history.sent.len());
    assert_eq!(coordinator.logs("active").len(), 1, "it took its own commit for a rival's");
}

#[tokio::test]
async fn status_names_the_standby() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let _leader = pipeline.coordinator().await;
    let _standby = pipeline.coordinator().await;
    let services = async || pipeline.json(&["status"]).await["services"].as_array().map(Vec::len);
    eventually("both to announce themselves", || async { services().await == Some(2) }).await;

    let status = pipeline.run(&["status"]).await.stdout;
    let names = |role| Vec::from_iter(status.lines().filter_map(|it| it.trim().strip_prefix(role)));
    let (active, standbys) = (names("active"), names("standby"));
    assert!(standbys.len() == 1 && standbys[0].trim() != active[0].trim(), "{status}");
}
