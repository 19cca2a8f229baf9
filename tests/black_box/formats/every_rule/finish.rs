//! Opens the pipeline, shows that each piece of its state has its effect, and lets all work end.

use std::path::Path;

use futures_util::StreamExt;
use jiff::Timestamp;
use keylane_tests::{Broker, Call, Pipeline, Reason, in_time};
use serde_json::{Value, json};

use super::{
    at_rest,
    bodies::{TRACE, parts},
    config,
};
use crate::formats::{
    archive,
    reports::Reports,
    wave::{BINARY, Wave, all_ended, large, reload},
};

/// For each key of a wave, the ids that run after the opening, in order and without the key.
const RUNS: &[(&str, &str)] = &[
    ("brief", "1"),
    ("numbered", "6"),
    ("dated", "6"),
    ("forgotten", "1"),
    ("watched", "3"),
    ("opened", "2"),
    ("unopened", "2"),
    ("newest", "3"),
    ("batch", "1-runs 3"),
    ("batch-backoff", "1-fails 3"),
    ("backoff", "1-fails"),
    ("blocked", "1-fails 2"),
    ("held", "2"),
    ("single-a", "1-runs"),
    ("single-b", "1"),
    ("paced", "2"),
    ("cooled", "2"),
    ("perishable", ""),
    ("pinned", "1"),
    ("pooled", "1"),
    ("removed", "1"),
    ("parts", "1 3"),
    ("waited", "1"),
    ("fresh", "published posted"),
];

/// The same, while the timers last.
const TIMED_RUNS: &[(&str, &str)] = &[
    ("seen", ""),
    ("contested", "7"),
    ("chain", ""),
    ("debounced", ""),
    ("forming", "1"),
    ("delayed", "2"),
];

pub async fn finish(archive: &Path) -> (Broker, Pipeline) {
    let broker = Broker::down();
    let pipeline = Pipeline::new(&broker.url(), &config::original(&[])).await;
    archive::unpack(archive, &broker, &pipeline);
    broker.up().await;
    let reports = Reports::load(&pipeline);
    let timers_last = reports.timers_last();
    let waves = Wave::both(&pipeline);
    let coordinator = pipeline.coordinator().await;
    coordinator.logged("active").await;
    if timers_last {
        reports.check(&at_rest::ask(&pipeline).await);
    }

    let reruns = pipeline
        .receiver()
        .hold(|call| call.route.ends_with("-read") || call.route.ends_with("-single"));
    pipeline.ingest().await;
    let executor = pipeline.executor("first").await;
    let pool = |pool, name| pipeline.spawn(&["executor", "--pool", pool, "--name", name]);
    pool("far", "far");
    assert_eq!(pool("pins", "one").slot().await, 1);
    pool("pins", "zero");
    for wave in waves {
        intake_remembers(wave).await;
        lanes_go_on(wave).await;
        inputs_are_whole(wave).await;
        match timers_last {
            true => timers_hold(wave).await,
            false => cancel_timers(wave).await,
        }
    }
    for wave in waves {
        locks_and_limits_hold(wave).await;
        if reports.rates_last() {
            wave.waits_for("paced.2", "rate").await;
        }
        groups_go_on(wave).await;
    }
    reruns.open();
    pool("europe", "europe");
    unread_messages_count(waves[1]).await;
    bridges_go_on(&pipeline, reports.age().is_positive()).await;

    reload(&pipeline, &config::mended(), &[&coordinator, &executor]).await;
    for wave in waves {
        wave.expect("perishable.1:expired").await;
        wave.control("resume ~removed").await;
    }
    dead_letters_run_again(waves).await;

    let status = all_ended(&pipeline).await;
    let incidents = status["incidents"].as_array().unwrap();
    assert!(incidents.iter().all(|it| it["kind"] == "lease_lost"), "{incidents:#?}");
    assert!(coordinator.logs("snapshot").is_empty(), "a snapshot could not be loaded");
    for wave in waves {
        for (key, expected) in RUNS.iter().chain(TIMED_RUNS.iter().filter(|_| timers_last)) {
            assert_eq!(wave.ran(key), *expected, "on {}", wave.own(key));
        }
        check_calls(wave).await;
    }
    // These are the homes that the release gave the two keys.
    assert_eq!(waves.map(|wave| wave.calls_on("pinned")[0].slot), [1, 0]);
    let of_first = "binary published-large posted-large";
    assert_eq!(waves[0].ran("bodies"), of_first);
    let of_second = format!("{of_first} published packed packed-large spooled spooled-large");
    assert_eq!(waves[1].ran("bodies"), of_second);
    assert_eq!([waves[1].ran("far"), waves[1].ran("far-cancelled")], ["2", ""]);
    for label in ["INBOX", "WORK"] {
        pipeline.emptied(label).await;
    }
    (broker, pipeline)
}

async fn intake_remembers(wave: Wave<'_>) {
    for (route, id, body) in [
        ("brief", "brief.1", ""),
        ("versioned", "numbered.4", r#"{"version": 4}"#),
        ("versioned", "numbered.6", r#"{"version": 6}"#),
        ("versioned", "dated.4", r#"{"version": "2020-01-04T00:00:00Z"}"#),
        ("versioned", "dated.6", r#"{"version": "2020-01-06T00:00:00Z"}"#),
        ("versioned", "forgotten.1", r#"{"version": 1}"#),
        ("watched", "watched.2", "on"),
        ("watched", "watched.3", "off"),
        ("opened", "opened.2", ""),
        ("unopened", "unopened.1", ""),
        ("unopened", "unopened.2", ""),
    ] {
        wave.send(route, id, body).await;
    }
    wave.expect("numbered.4:stale dated.4:stale watched.2:unchanged unopened.1:first").await;
    wave.send("parts", "parts.again", parts().to_string()).await;
    wave.expect("parts.1:duplicate parts.3:duplicate").await;
    wave.control("resume --route ~parts").await;
}

async fn lanes_go_on(wave: Wave<'_>) {
    wave.send("newest", "newest.3", "").await;
    wave.expect("newest.2:superseded").await;
    wave.control("resume ~newest").await;
    wave.control("retry ~blocked").await;
    wave.control("unlock ~held --as done").await;
    wave.control("resume --route ~after").await;

    let client = wave.pipeline.jetstream().await.client();
    let replies = |number| client.subscribe(format!("keylane.reply.{}", wave.token(number)));
    let waits = [replies(3).await.unwrap(), replies(4).await.unwrap()];
    client.flush().await.unwrap();
    wave.control("resume ~waited").await;
    for mut wait in waits {
        let reply = in_time("a waiting sender's answer", wait.next()).await.unwrap();
        let outcome = &serde_json::from_slice::<Value>(&reply.payload).unwrap()["outcome"];
        assert_eq!([&outcome["id"], &outcome["outcome"]], [&wave.own("waited.1"), "done"]);
    }
}

async fn inputs_are_whole(wave: Wave<'_>) {
    wave.control("resume ~bodies").await;
    wave.control("resume ~fresh").await;
    let call = wave.call("bodies.binary").await;
    let cause = format!("{}/earlier/{}", wave.token(2), wave.own("job"));
    assert_eq!(call.body, BINARY);
    assert_eq!(call.header("content-type"), Some("image/png"));
    assert_eq!(call.header("keylane-cause"), Some(&*cause));
    // Only the trace's id has to stay.
    assert_eq!(call.header("traceparent").unwrap()[..35], TRACE[..35]);
    assert!(wave.call("bodies.published-large").await.body == large(100_000));
    assert!(wave.call("bodies.posted-large").await.body == large(1_200_000));
    assert_eq!(wave.call("fresh.published").await.text(), "published");
    assert_eq!(wave.call("fresh.posted").await.text(), "posted");
}

async fn timers_hold(wave: Wave<'_>) {
    let cause = format!("{}/earlier", wave.token(1));
    wave.send_with("job", "chain.3", &[("Keylane-Cause", &cause)], "").await;
    for (route, id, body) in [
        ("job", "seen.1", ""),
        ("grow", "signal.1", "1"),
        ("contested", "contested.6", "b"),
        ("contested", "contested.7", "c"),
        ("debounced", "debounced.3", ""),
        ("forming", "forming.3", "3"),
    ] {
        wave.send(route, id, body).await;
    }
    wave.expect("chain.3:loop seen.1:duplicate signal.1:duplicate contested.6:contended").await;
    wave.expect("debounced.2:superseded").await;
    assert_eq!(wave.call("forming.1").await.json(), json!([1, 2, 3]));
    wave.waits_for("cooled.2", "cooldown").await;
    wave.waits_for("delayed.2", "behind").await;
    for command in [
        "dead drop ~chain.3",
        "cancel ~debounced.3",
        "cancel ~delayed.1",
        "retry ~backoff",
        "retry ~batch-backoff",
    ] {
        wave.control(command).await;
    }
}

/// These fail if the timer has run out by itself.
async fn cancel_timers(wave: Wave<'_>) {
    for id in ["debounced.2", "forming.1", "forming.2", "delayed.1"] {
        wave.pipeline.run(&["cancel", &wave.own(id)]).await;
    }
    for key in ["backoff", "batch-backoff"] {
        wave.pipeline.run(&["retry", &wave.own(key)]).await;
    }
}

/// What ran at the crash runs again once its executor's lease has ended. The test holds it.
async fn locks_and_limits_hold(wave: Wave<'_>) {
    wave.call("shared.1-runs").await;
    wave.call("shared.2-runs").await;
    wave.waits_for("shared.3", "behind").await;
    let route = wave.own("single");
    let running = wave.pipeline.receiver().wait_for(1, |call| call.route == route).await;
    let other = if running[0].key.ends_with('a') { "single-b.1" } else { "single-a.1-runs" };
    wave.waits_for(other, "concurrency").await;
    wave.waits_for("pooled.1", "no_executor").await;
    wave.waits_for("removed.1", "paused").await;
}

async fn groups_go_on(wave: Wave<'_>) {
    wave.control("group wait ~db").await;
    wave.send("grow", "signal.3", "1").await;
    wave.expect("signal.3:done").await;
    wave.control("group wait ~db").await;
    assert_eq!(
        wave.steps("db"),
        ["/start/1/v2/b", "/stop/2/v1/c", "/start/2/v2/c", "/start/3/v2/d"]
    );

    assert!(wave.steps("web").is_empty());
    wave.control("group rollback ~web").await;
    wave.control("group wait ~web").await;
    assert_eq!(wave.steps("web"), ["/stop/0/broken", "/start/0/v1"]);
}

/// What WORK, CONTROL, INBOX and the spool held for services that never read it.
async fn unread_messages_count(wave: Wave<'_>) {
    let pipeline = wave.pipeline;
    assert_eq!(wave.call("far.2").await.text(), "small");
    assert!(wave.call("far-large.1").await.body == large(300_000));
    assert_eq!(wave.call("far-batch.1").await.json(), json!([1, 2]));
    wave.expect("far-cancelled.1:cancelled").await;

    let late = pipeline.json(&["why", "late"]).await;
    assert_eq!(late["events"][0]["obstacle"]["kind"], "paused", "{late}");
    pipeline.run(&["resume", "late"]).await.expect(0);

    assert_eq!(wave.call("bodies.published").await.text(), "small");
    assert_eq!(wave.call("bodies.packed").await.text(), "small");
    assert!(wave.call("bodies.packed-large").await.body == large(300_000));
    assert_eq!(wave.call("bodies.spooled").await.body, BINARY);
    assert!(wave.call("bodies.spooled-large").await.body == large(1_200_000));
}

async fn bridges_go_on(pipeline: &Pipeline, clock_has_moved_on: bool) {
    let receiver = pipeline.receiver();
    for (route, expected) in
        [("orders", &["unread"][..]), ("audit", &["unread"]), ("settings", &["PUT unread", "DEL "])]
    {
        let calls = receiver.wait_for(expected.len(), |call| call.route == route).await;
        assert_eq!(Vec::from_iter(calls.iter().map(Call::text)), expected, "on {route}");
        let outcomes = pipeline.wait_for_outcomes(0, |it| *it.route == *route).await;
        assert!(outcomes.iter().all(|it| it.reason != Some(Reason::Duplicate)), "{outcomes:#?}");
    }

    // All ticks have waited on a paused route. The first new one counts those in between.
    let second = |call: &Call| {
        call.json()["time"].as_str().unwrap().parse::<Timestamp>().unwrap().as_second()
    };
    let now = Timestamp::now().as_second();
    pipeline.run(&["resume", "--route", "ticks"]).await.expect(0);
    if clock_has_moved_on {
        receiver.wait_for(1, |call| call.route == "ticks" && second(call) >= now).await;
    }
    let ticks = receiver.wait_for(2, |call| call.route == "ticks").await;
    for pair in ticks.windows(2) {
        let between = second(&pair[1]) - second(&pair[0]) - 1;
        assert_eq!(pair[1].json()["missed"], between.min(10_000), "{}", pair[1].id);
    }
}

async fn dead_letters_run_again(waves: [Wave<'_>; 2]) {
    waves[0].control("dead replay --all").await;
    for wave in waves {
        assert!(wave.call("failed.1-refused").await.body == large(200_000));
        for id in ["lost.1-runs", "unrouted.1", "bad-key.1", "bad-action.1", "loop.1"] {
            assert_eq!(wave.call(id).await.text(), id.split_once('.').unwrap().0);
        }
    }
}

/// Details of the calls, once all have been made.
async fn check_calls(wave: Wave<'_>) {
    assert_eq!(wave.call("parts.1").await.json(), parts()[0]);
    assert!(wave.call("parts.3").await.json() == parts()[2]);
    for (key, first) in [("batch", "batch.1-runs"), ("batch-backoff", "batch-backoff.1-fails")] {
        let bodies = Vec::from_iter(wave.calls_on(key).iter().map(Call::json));
        assert_eq!(bodies, [json!([1, 2]), json!([3])]);
        assert!(wave.call(first).await.attempt > 1);
    }
    let shared = wave.calls_on("shared");
    assert_eq!(wave.ran("shared").splitn(3, ' ').last(), Some("3 4"));
    assert!(shared[..2].iter().all(|read| read.ended.unwrap() <= shared[2].started));

    let retried = wave.pipeline.outcome(&wave.own("backoff.1-fails")).await;
    let retried = serde_json::to_value(retried).unwrap();
    assert_eq!(retried["earlier"][0]["output"], "try later");
    assert!(retried["fence"].as_u64() > retried["earlier"][0]["fence"].as_u64());

    // Each outcome has one follow-up, and the result that nobody had read spared a second run.
    for (key, ending) in [
        ("followed", "done"),
        ("followed-dead", "dead"),
        ("followed-fresh", "done"),
        ("reported", "done"),
    ] {
        let calls = wave.calls_on(key);
        assert_eq!(Vec::from_iter(calls.iter().map(|call| &call.route)), [&wave.own("after")]);
        let outcome = calls[0].json();
        assert_eq!([&outcome["key"], &outcome["outcome"]], [&wave.own(key), ending]);
    }
}
