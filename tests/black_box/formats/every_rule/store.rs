//! Brings the pipeline into every state, crashes it and packs it.

use std::path::Path;

use async_nats::jetstream::{Context, kv, stream};
use futures_util::{FutureExt, future::join_all};
use keylane_tests::{Answer, Broker, Call, Pipeline, eventually};

use super::{
    at_rest,
    bodies::{TRACE, parts},
    config,
};
use crate::formats::{
    archive, reports,
    streams::{command_message, last_on, move_to_snapshot},
    wave::{BINARY, WAVES, Wave, large, reload},
};

/// The test gives the ids of events that are to fail, or never to end, these endings.
fn answer(call: &Call) -> Answer {
    if call.id.ends_with("-fails") {
        Answer::status(500).body("try later")
    } else if call.id.ends_with("-refused") || call.uri.path() == "/start/0/broken" {
        Answer::status(400).body("never")
    } else {
        Answer::ok()
    }
}

fn never_ends(call: &Call) -> bool {
    call.id.ends_with("-runs") || call.uri.path() == "/start/1/v2/b"
}

pub async fn store(archive: &Path) {
    let broker = Broker::start().await;
    let pipeline = &Pipeline::new(&broker.url(), &config::original(&WAVES)).await;
    pipeline.write("brief.toml", pipeline.read("keylane.toml").replace("'5s'", "'1s'"));
    pipeline.receiver().answer(answer);
    let _never = pipeline.receiver().hold(never_ends);
    let jetstream = pipeline.jetstream().await;
    let settings = create_upstreams(jetstream).await;
    let (coordinator, executor) = tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
    pipeline.run(&["pause", "--route", "ticks"]).await.expect(0);
    let ingest = pipeline.ingest().await;
    ingest.logged_times("holding bridge", 4).await;
    feed_bridges(jetstream, &settings, "read").await;
    pipeline.receiver().wait_for(3, |call| call.text().ends_with("read")).await;
    // The name `one` is to get this slot back, although a lower one is free.
    let pinned = pipeline.spawn(&["executor", "--pool", "pins", "--name", "one", "--slot", "1"]);
    pinned.slot().await;
    pinned.stop().await;

    let [first, second] = Wave::both(pipeline);
    let results = [first, second].map(|wave| {
        let id = wave.own("reported.1");
        pipeline.receiver().hold(move |call| call.id == id)
    });
    play(first).await;
    reload(pipeline, &config::original(&WAVES[1..]), &[&coordinator]).await;
    move_to_snapshot(pipeline, leave_fresh_inputs(first)).await;
    play(second).await;
    reload(pipeline, &config::original(&[]), &[&coordinator]).await;
    reports::save(pipeline, &at_rest::ask(pipeline).await);
    let command = command_message(&["pause", "late"]).await;

    leave_unread_tasks(second).await;
    leave_fresh_inputs(second).await;
    coordinator.kill().await;

    // Nobody reads CONTROL now. It gets results, a command and a standby's rules.
    for gate in results {
        let before = last_on(pipeline, "CONTROL", "keylane.control.results").await;
        gate.open();
        let stored =
            || async { last_on(pipeline, "CONTROL", "keylane.control.results").await > before };
        eventually("an unread result", stored).await;
    }
    executor.kill().await;
    jetstream.publish("keylane.control.commands", command).await.unwrap().await.unwrap();
    pipeline.write("patient.toml", pipeline.read("keylane.toml").replace("\"1s\"", "\"1h\""));
    let standby = pipeline.spawn(&["coordinator", "--config", "patient.toml"]);
    standby.logged("standing by").await;
    standby.kill().await;

    pipeline.publish("snapshot-job", "late", "late", "").await;
    second.send("job", "bodies.published", "small").await;
    second.post("job", "bodies.packed", "small").await;
    second.post("job", "bodies.packed-large", large(300_000)).await;
    ingest.stop().await;
    feed_bridges(jetstream, &settings, "unread").await;
    settings.delete("colour").await.unwrap();
    jetstream.delete_consumer_from_stream("keylane~audit", "ORDERS").await.unwrap();

    broker.stop().await;
    let ingest = pipeline.ingest().await;
    second.post("job", "bodies.spooled", BINARY).await;
    second.post("job", "bodies.spooled-large", large(1_200_000)).await;
    ingest.kill().await;
    archive::pack(archive, &broker, pipeline, &[reports::FILE]);
}

async fn play(wave: Wave<'_>) {
    // The first takes seconds, in which the inputs of the others are moved aside.
    join_all([
        lose_executors(wave).boxed_local(),
        remember_at_intake(wave).boxed_local(),
        fill_lanes(wave).boxed_local(),
        start_timers(wave).boxed_local(),
        wait_for_executors(wave).boxed_local(),
        keep_bodies(wave).boxed_local(),
        fail(wave).boxed_local(),
        change_groups(wave).boxed_local(),
    ])
    .await;
}

/// Holds a key, and makes a dead letter of an event that loses three executors.
async fn lose_executors(wave: Wave<'_>) {
    let pipeline = wave.pipeline;
    wave.send("pay", "held.1-runs", "").await;
    wave.send("job", "held.2", "").await;
    wave.send("far", "lost.1-runs", "lost").await;
    let id = wave.own("lost.1-runs");
    for attempt in 1..=3 {
        let executor = pipeline.spawn(&["executor", "--pool", "far", "--config", "brief.toml"]);
        wave.call("held.1-runs").await;
        pipeline.receiver().wait_for(attempt, |call| call.id == id).await;
        executor.kill().await;
    }
    wave.expect("lost.1-runs:lost").await;
    wave.waits_for("held.1-runs", "held").await;
}

async fn remember_at_intake(wave: Wave<'_>) {
    wave.send("job", "seen.1", "").await;
    wave.send("brief", "brief.1", "").await;
    wave.send("versioned", "numbered.5", r#"{"version": 5}"#).await;
    wave.send("versioned", "dated.5", r#"{"version": "2020-01-05T00:00:00Z"}"#).await;
    wave.send("versioned", "forgotten.5", r#"{"version": 5}"#).await;
    wave.send("watched", "watched.1", "on").await;
    wave.send("opened", "opened.1", "").await;
    for (number, writer) in (1..).zip(["a", "b", "a", "b", "a"]) {
        wave.send("contested", &format!("contested.{number}"), writer).await;
    }
    let cause = format!("{}/earlier", wave.token(1));
    for id in ["chain.1", "chain.2"] {
        wave.send_with("job", id, &[("Keylane-Cause", &cause)], "").await;
    }
    wave.expect("seen.1:done brief.1:done numbered.5:done dated.5:done forgotten.5:done").await;
    wave.expect("watched.1:done opened.1:first contested.4:done contested.5:contended").await;
    wave.expect("chain.2:done").await;
    wave.control("forget ~forgotten").await;
}

async fn fill_lanes(wave: Wave<'_>) {
    for (route, id) in [
        ("read", "shared.1-runs"),
        ("read", "shared.2-runs"),
        ("job", "shared.3"),
        ("read", "shared.4"),
        ("single", "single-a.1-runs"),
        ("build", "reported.1"),
    ] {
        wave.send(route, id, "").await;
    }
    for id in ["shared.1-runs", "shared.2-runs", "single-a.1-runs", "reported.1"] {
        wave.call(id).await;
    }
    wave.send("single", "single-b.1", "").await;

    wave.control("pause ~newest").await;
    wave.send("newest", "newest.1", "").await;
    wave.send("newest", "newest.2", "").await;
    wave.expect("newest.1:superseded").await;

    // One batch of two runs and one is in backoff. Each has room for the event behind it.
    wave.control("pause --route ~bundle").await;
    for (first, second) in
        [("batch.1-runs", "batch.2"), ("batch-backoff.1-fails", "batch-backoff.2")]
    {
        wave.send("bundle", first, "1").await;
        wave.send("bundle", second, "2").await;
        wave.admitted(second).await;
    }
    wave.control("resume --route ~bundle").await;
    wave.call("batch.1-runs").await;
    wave.waits_for("batch-backoff.1-fails", "backoff").await;
    wave.send("bundle", "batch.3", "3").await;
    wave.send("bundle", "batch-backoff.3", "3").await;

    wave.control("pause --route ~after").await;
    wave.send("build", "followed.1", "").await;
    wave.send("build", "followed-dead.1-refused", "").await;
    wave.expect("followed.1:done followed-dead.1-refused:failed").await;
    wave.control("dead drop ~followed-dead.1-refused").await;
}

async fn start_timers(wave: Wave<'_>) {
    wave.control("pause ~perishable").await;
    for (route, id, body) in [
        ("debounced", "debounced.1", ""),
        ("debounced", "debounced.2", ""),
        ("forming", "forming.1", "1"),
        ("forming", "forming.2", "2"),
        ("paced", "paced.1", ""),
        ("paced", "paced.2", ""),
        ("cooled", "cooled.1", ""),
        ("cooled", "cooled.2", ""),
        ("delayed", "delayed.1", "3650d"),
        ("job", "delayed.2", ""),
        ("perishable", "perishable.1", ""),
        ("job", "backoff.1-fails", ""),
    ] {
        wave.send(route, id, body).await;
    }
    wave.expect("debounced.1:superseded paced.1:done cooled.1:done").await;
    wave.waits_for("backoff.1-fails", "backoff").await;
}

async fn wait_for_executors(wave: Wave<'_>) {
    wave.send("pinned", "pinned.1", "").await;
    wave.send("pooled", "pooled.1", "europe").await;
    wave.control("pause ~removed").await;
    wave.send("removed", "removed.1", "").await;
    wave.admitted("removed.1").await;
}

async fn keep_bodies(wave: Wave<'_>) {
    wave.control("pause ~bodies").await;
    let cause = format!("{}/earlier", wave.token(2));
    let headers =
        [("Content-Type", "image/png"), ("traceparent", TRACE), ("Keylane-Cause", &cause)];
    wave.send_with("job", "bodies.binary", &headers, BINARY).await;
    wave.send("job", "bodies.published-large", large(100_000)).await;
    wave.post("job", "bodies.posted-large", large(1_200_000)).await;
    wave.control("pause --route ~parts").await;
    wave.post("parts", "parts.whole", parts().to_string()).await;
    wave.expect("parts.whole#1:filtered").await;

    // The second sender waits for a duplicate, and so for the first one's outcome.
    wave.control("pause ~waited").await;
    for number in [3, 4] {
        wave.send_with("job", "waited.1", &[("Keylane-Wait", &wave.token(number))], "").await;
    }
    wave.expect("waited.1:duplicate").await;
}

/// Blocks a key, and makes the other kinds of dead letter.
async fn fail(wave: Wave<'_>) {
    wave.send("strict", "blocked.1-fails", "").await;
    wave.send("strict", "blocked.2", "").await;
    wave.post("job", "failed.1-refused", large(200_000)).await;
    wave.send("unrouted", "unrouted.1", "unrouted").await;
    wave.send("bad-key", "bad-key.1", "bad-key").await;
    wave.send("bad-action", "bad-action.1", "bad-action").await;
    let cause = format!("{}/one/two/three", wave.token(5));
    wave.send_with("job", "loop.1", &[("Keylane-Cause", &cause)], "loop").await;
    wave.expect("failed.1-refused:failed unrouted.1:unrouted loop.1:loop").await;
    wave.expect("bad-key.1:invalid bad-action.1:invalid").await;
    wave.waits_for("blocked.1-fails", "blocked").await;
}

/// Leaves `db` in the middle of a rollout, and `web` halted.
async fn change_groups(wave: Wave<'_>) {
    wave.control("group wait ~db").await;
    wave.send("grow", "signal.1", "1").await;
    wave.expect("signal.1:done").await;
    wave.control("group wait ~db").await;
    wave.send("resize", "signal.2", r#"{"count": 3, "version": "v2"}"#).await;
    let key = wave.own("db/1");
    wave.pipeline.receiver().wait_for(1, |call| call.key == key && never_ends(call)).await;

    wave.control("group wait ~web").await;
    wave.control("group deploy ~web broken").await;
    wave.pipeline.run(&["group", "wait", &wave.own("web")]).await.expect(1);
}

/// For three seconds an event's input stays in INBOX, and a follow-up's in JOURNAL.
async fn leave_fresh_inputs(wave: Wave<'_>) {
    wave.control("pause ~fresh").await;
    wave.send("job", "fresh.published", "published").await;
    wave.post("job", "fresh.posted", "posted").await;
    wave.send("build", "followed-fresh.1", "").await;
    wave.expect("followed-fresh.1:done").await;
}

/// Tasks and a cancellation go to an executor that is dead, but still has its lease.
async fn leave_unread_tasks(wave: Wave<'_>) {
    let executor = wave.pipeline.spawn(&["executor", "--pool", "far", "--name", "far"]);
    executor.slot().await;
    wave.send("far", "far.1", "").await;
    wave.expect("far.1:done").await;
    executor.kill().await;
    wave.send("far", "far.2", "small").await;
    wave.post("far", "far-large.1", large(300_000)).await;
    wave.send("far-bundle", "far-batch.1", "1").await;
    wave.send("far-bundle", "far-batch.2", "2").await;
    wave.send("far", "far-cancelled.1", "").await;
    wave.admitted("far-cancelled.1").await;
    wave.control("cancel ~far-cancelled.1").await;
}

async fn create_upstreams(jetstream: &Context) -> kv::Store {
    let subjects = vec!["orders.>".into()];
    let orders = stream::Config { name: "ORDERS".into(), subjects, ..Default::default() };
    jetstream.create_stream(orders).await.unwrap();
    let settings = kv::Config { bucket: "settings".into(), history: 5, ..Default::default() };
    jetstream.create_key_value(settings).await.unwrap()
}

async fn feed_bridges(jetstream: &Context, settings: &kv::Store, text: &'static str) {
    jetstream.publish("orders.audited", text.into()).await.unwrap().await.unwrap();
    settings.put("colour", text.into()).await.unwrap();
}
