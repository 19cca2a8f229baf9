//! Opens the pipeline, shows that each piece of its state has its effect, and lets all work end.

use std::{collections::HashSet, path::Path, time::Duration};

use futures_util::{StreamExt, future::join_all};
use keylane_tests::{Answer, Broker, Call, Pipeline, eventually, in_time};
use serde_json::{Value, json};

use super::{
    at_rest,
    bodies::{BULKY_BYTES, answer_to, one_piece},
    config::{self, REVISION},
};
use crate::formats::{
    archive,
    reports::Reports,
    wave::{BINARY, Wave, all_ended, large, reload},
};

/// Its result is its task.
const WORKER: &str = r#"while read -r task <&3; do
  number=${task#*'"task":'}
  printf '{"task":%s,"result":%s}\n' "${number%%,*}" "$task" >&4
done"#;

/// For each key of a wave, the ids that run after the opening, in order and without the key.
const RUNS: &[(&str, &str)] = &[
    ("seat-a", "1-runs"),
    ("seat-b", "1"),
    ("outage-a", "1-fails"),
    ("outage-b", "1-fails"),
    ("outage-c", "1"),
    ("narrow", "1 2 3"),
    ("timed", "1"),
    ("repeated", "1 1"),
    ("debit", ""),
    ("fanned", "1"),
    ("replayed", "1"),
    ("overtaken", "1-refused"),
    ("approved", "1"),
    ("blocked", "1-refused"),
];

/// A member fails its checks until it has been started again.
fn answers() -> impl FnMut(&Call) -> Answer {
    let mut started = HashSet::new();
    move |call| {
        let member = call.key.trim_end_matches(":health").to_owned();
        if call.uri.path() == "/check" && !started.contains(&member) {
            return Answer::status(500);
        }
        started.insert(member);
        Answer::ok()
    }
}

pub async fn finish(archive: &Path) {
    let broker = Broker::down();
    // With this revision the file is held back, so the rules that count are the stored ones.
    let pipeline = &Pipeline::new(&broker.url(), &config::mended(REVISION - 1)).await;
    pipeline.write("worker.sh", WORKER);
    pipeline.write("latest.sh", "");
    pipeline.receiver().answer(answers());
    archive::unpack(archive, &broker, pipeline);
    broker.up().await;
    let (reports, waves) = (&Reports::load(pipeline), Wave::both(pipeline));
    let coordinator = pipeline.coordinator().await;
    coordinator.logged("the file's revision is too low, so the rules stay").await;
    assert_eq!(pipeline.json(&["status"]).await["revision"], REVISION);
    if reports.timers_last() {
        reports.check(&at_rest::ask(pipeline).await);
    }

    let seats = pipeline.receiver().hold(|call| call.body.ends_with(b"-acme"));
    let (_ingest, executor) = tokio::join!(pipeline.ingest(), pipeline.executor("second"));
    // Until then the executor that was killed would get tasks, and lose them.
    eventually("the old lease to end", || async {
        pipeline.json(&["status"]).await["incidents"].to_string().contains("first")
    })
    .await;
    join_all(waves.map(|wave| async move {
        match reports.timers_last() {
            true => timers_hold(wave).await,
            false => clear_timers(wave).await,
        }
        end_timed_pauses(wave, reports.pauses_last()).await;
        if reports.rates_last() {
            burst_is_partly_used(wave).await;
        }
        lanes_go_on(wave).await;
        follow_ups_are_sent(wave).await;
        groups_go_on(wave).await;
        tenants_keep_their_seats(wave).await;
        wave.waits_for("careful.1", "grace").await;
    }))
    .await;
    seats.open();
    waves[0].control("resume ~ballast").await;
    unread_messages_count(waves[1]).await;

    reload(pipeline, &config::mended(REVISION + 1), &[&coordinator, &executor]).await;
    for wave in waves {
        dead_letters_run_again(wave).await;
    }
    let is_bad_line = |it: &&Value| it["reason"] == "invalid";
    let dead = pipeline.json(&["dead", "list"]).await;
    assert_eq!(dead.as_array().unwrap().iter().filter(is_bad_line).count(), 5, "{dead:#}");
    waves[0].control("dead drop --all").await;
    let status = all_ended(pipeline).await;
    let is_expected = |it: &Value| it["kind"] == "lease_lost" || it["kind"] == "breaker";
    assert!(status["incidents"].as_array().unwrap().iter().all(is_expected), "{status:#}");
    assert!(coordinator.logs("snapshot").is_empty(), "a snapshot could not be loaded");
    let letters = coordinator.logs("dead letter");
    assert!(letters.iter().all(|it| !it.field("route").ends_with(":health")), "{letters:#?}");
    for wave in waves {
        for (key, expected) in RUNS {
            assert_eq!(wave.ran(key), *expected, "on {}", wave.own(key));
        }
        check_lost_attempts(wave).await;
        check_calls(wave).await;
        if reports.timers_last() {
            for (id, ending) in [("outage-a.1-fails", "failed"), ("timed-out.1-runs", "timeout")] {
                assert_eq!(wave.call(id).await.header("keylane-previous"), Some(ending));
            }
        }
    }
}

async fn outcome(wave: Wave<'_>, id: &str) -> Value {
    serde_json::to_value(wave.pipeline.outcome(&wave.own(id)).await).unwrap()
}

/// What waits or is kept for ten years.
async fn timers_hold(wave: Wave<'_>) {
    let pipeline = wave.pipeline;
    // The route has a breaker of its own, beside that of its limit.
    wave.control("limits reset ~target").await;
    wave.waits_for("outage-c.1", "breaker").await;
    wave.control("limits reset ~outage").await;
    wave.control("retry --route ~outage").await;

    // The first two ids are in a segment.
    wave.send("many", "many.again", "[0, 1, 400]").await;
    wave.send("scoped", "scoped.2", wave.own("scoped.same")).await;
    wave.send("scoped", "scoped-elsewhere.1", wave.own("scoped.same")).await;
    wave.expect("many.0:duplicate many.1:duplicate many.400:unchanged scoped.same:duplicate").await;
    pipeline.receiver().wait_for(1, |call| call.key == wave.own("scoped-elsewhere")).await;
    let shown = pipeline.json(&["show", &wave.own("many.2")]).await;
    assert_eq!(shown["outcomes"][0]["reason"], "unchanged");
    let history = pipeline.json(&["history", "--key", &wave.own("many")]).await;
    assert!(history.as_array().unwrap().len() >= 400, "{history}");

    for (id, log) in [("noisy.1", "to stdout\nto stderr\n"), ("latest.1", "started\n")] {
        let printed = pipeline.run(&["logs", &wave.own(id)]).await.expect(0).stdout;
        assert!(printed.starts_with(log), "{printed:?}");
    }
    wave.control("replay ~kept.1").await;
    assert!(wave.call("kept.1").await.body == large(100_000));

    wave.control("approve ~awaiting.1").await;
    wave.send_with("image", "part.image", &[("Content-Type", "application/json")], "2").await;
    wave.expect("awaiting.1:done part.ci:done").await;
    assert_eq!(wave.calls_on("part")[0].json(), joined(wave));

    let client = pipeline.jetstream().await.client();
    let mut replies = client.subscribe(format!("_INBOX.{}", wave.token(1))).await.unwrap();
    client.flush().await.unwrap();
    wave.control("resume --route ~fanned-late").await;
    let reply = in_time("the list of outcomes", replies.next()).await.unwrap();
    let list: Vec<Value> = serde_json::from_slice(&reply.payload).unwrap();
    let routes = Vec::from_iter(list.iter().map(|it| it["route"].as_str().unwrap()));
    assert_eq!(routes, [wave.own("fanned"), wave.own("fanned-late")]);
    assert_eq!(list[0]["output"], answer_to(&wave.own("fanned.1")));
}

/// Most of these fail, since the timer has run out by itself.
async fn clear_timers(wave: Wave<'_>) {
    for command in [
        "limits reset ~target",
        "limits reset ~outage",
        "retry --route ~outage",
        "resume --route ~fanned-late",
        "cancel ~awaiting.1",
        "cancel ~part.ci",
    ] {
        wave.run(command).await;
    }
}

async fn end_timed_pauses(wave: Wave<'_>, they_last: bool) {
    for (id, selection) in [("timed.1", "~timed"), ("seat-c.1", "--tenant ~globex")] {
        if they_last {
            let obstacle = &wave.admitted(id).await["obstacle"];
            assert!(obstacle["kind"] == "paused" && obstacle["until"].is_string(), "{obstacle}");
        }
        wave.run(&format!("resume {selection}")).await;
    }
}

fn joined(wave: Wave) -> Value {
    json!({ wave.own("ci"): 1, wave.own("image"): 2 })
}

async fn burst_is_partly_used(wave: Wave<'_>) {
    wave.send("quota", "quota.3", wave.own("initech")).await;
    wave.send("quota", "quota.4", wave.own("initech")).await;
    wave.send("quota", "quota-other.1", wave.own("globex")).await;
    wave.expect("quota.3:done quota-other.1:done").await;
    wave.waits_for("quota.4", "rate").await;
}

async fn lanes_go_on(wave: Wave<'_>) {
    wave.send("narrow", "narrow.4", "").await;
    wave.expect("narrow.4:overflow latest.1:superseded").await;
    wave.control("resume --prefix ~ranked").await;
    wave.control("retry ~blocked").await;
    for key in "approved bundle joined latest narrow passed repeated replayed".split(' ') {
        wave.control(&format!("resume ~{key}")).await;
    }
    wave.expect("joined.ci:done joined.image:done latest.2:done narrow.2:done").await;
}

async fn follow_ups_are_sent(wave: Wave<'_>) {
    let calls = async |route: &str, count| {
        let is_follow_up = |call: &Call| call.route == wave.own(route) && call.id.contains('@');
        wave.pipeline.receiver().wait_for(count, is_follow_up).await
    };
    assert!(calls("pieces", 1).await[0].json() == one_piece(BULKY_BYTES)[0]);
    assert_eq!(calls("page", 1).await[0].body, BINARY);
    // The second result was unread in CONTROL.
    let results = ["debit.1", "debit.2-gated"].map(|id| answer_to(&wave.own(id)));
    assert_eq!(Vec::from_iter(calls("credit", 2).await.iter().map(Call::text)), results);
    assert_eq!(outcome(wave, "debit.2-gated").await["result"], results[1]);
}

async fn groups_go_on(wave: Wave<'_>) {
    let report = async |group: &str| {
        let is_report = |call: &Call| call.key == wave.own(group);
        wave.pipeline.receiver().wait_for(1, is_report).await[0].json()
    };
    assert!(wave.steps("cache").is_empty());
    wave.control("group deploy ~cache v2").await;
    assert_eq!(report("cache").await["outcome"], "settled", "the halt was reported again");
    assert_eq!(wave.steps("cache"), ["/stop/broken", "/start/v2"]);

    let web = report("web").await;
    assert!(web["version"] == "v1" && web["rolled_back"].is_string(), "{web}");
    assert_eq!(wave.steps("web"), ["/start/v1"]);

    // One of its three failed checks came before the crash.
    assert_eq!(report("db").await["outcome"], "settled");
    assert_eq!(wave.steps("db")[..4], ["/check", "/check", "/stop/v1", "/start/v1"]);
}

/// The test holds the call of the tenant `acme`, which has one seat for its two keys.
async fn tenants_keep_their_seats(wave: Wave<'_>) {
    let (pipeline, acme) = (wave.pipeline, wave.own("acme"));
    let is_seated = |call: &Call| call.header("keylane-tenant") == Some(&acme);
    let seated = pipeline.receiver().wait_for(1, is_seated).await;
    let other = if seated[0].key.ends_with('a') { "seat-b.1" } else { "seat-a.1-runs" };
    wave.waits_for(other, "concurrency").await;
    wave.expect("seat-c.1:done").await;
    let tenants = pipeline.json(&["tenants"]).await;
    let expected = json!({ "tenant": acme, "weight": 5, "waiting": 1, "running": 1 });
    let has = |it: &Value| expected.as_object().unwrap().iter().all(|(name, own)| it[name] == *own);
    assert!(tenants.as_array().unwrap().iter().any(has), "{tenants:#}");
}

/// What CONTROL, INBOX and the spool held for a coordinator that never read it.
async fn unread_messages_count(wave: Wave<'_>) {
    let pipeline = wave.pipeline;
    let status = pipeline.json(&["status"]).await;
    let mut pauses = status["pauses"].as_array().unwrap().iter();
    let late = pauses.find(|it| it["selection"]["prefix"] == "late").unwrap();
    assert!(late["author"]["reason"] == "unread" && late["until"].is_string(), "{late}");

    wave.expect("bundle.spooled-bytes:done").await;
    let ways = ["fresh", "published", "posted", "spooled"];
    assert_eq!(wave.ran("bundle"), ways.map(|way| format!("{way}-json {way}-bytes")).join(" "));
}

async fn dead_letters_run_again(wave: Wave<'_>) {
    wave.control("dead replay ~narrow.3").await;
    let refused = wave.run("dead replay ~overtaken.1-refused --json").await.expect(1);
    assert_eq!(refused.json()["letters"][0]["standing"], "overtaken");
    wave.control("dead replay ~overtaken.1-refused --force").await;
}

/// What ran at the crash.
async fn check_lost_attempts(wave: Wave<'_>) {
    assert_eq!(wave.call("seat-a.1-runs").await.header("keylane-previous"), Some("lost"));
    let ended = async |id: &str| wave.pipeline.outcome(&wave.own(id)).await;
    let (lost, worker) = (ended("seat-a.1-runs").await, ended("worker.1").await);
    let lost_at = lost.earlier[0].ended;
    assert!(ended("seat-b.1").await.started >= Some(lost_at), "the lost task had kept its seat");
    // These times are the coordinator's own, so a slow machine only moves them apart.
    assert!(worker.earlier[0].ended >= lost_at + Duration::from_secs(1), "it had no grace");
    let task: Value = serde_json::from_str(&worker.result.unwrap()).unwrap();
    assert_eq!([&task["body"], &task["previous"]], ["for the worker", "lost"]);

    // Two results of the chain were unread. Only the first event without one has spent an attempt.
    let calls = wave.calls_on("stream");
    let calls = Vec::from_iter(calls.iter().map(|call| (call.text(), call.attempt)));
    assert_eq!(calls, [("lost", 2), ("last", 1)]);
}

/// Details of the calls, once all have been made.
async fn check_calls(wave: Wave<'_>) {
    let calls = |route| wave.pipeline.receiver().calls_where(|call| call.route == wave.own(route));
    let ranked = Vec::from_iter(calls("ranked").iter().map(Call::json));
    assert_eq!(ranked, [0, 10, 5, -1]);
    let repeated = calls("repeated");
    assert_ne!(repeated[0].header("idempotency-key"), repeated[1].header("idempotency-key"));
    assert_eq!(wave.call("passed.1").await.header("x-tenant-plan"), Some("pro"));
    assert_eq!(wave.call("replayed.1").await.text(), "again");
    assert_eq!(wave.call("bundle.fresh-json").await.json(), json!({ "way": "fresh" }));
    assert_eq!(wave.call("bundle.fresh-bytes").await.body[..], [0, 0xff]);
    assert_eq!(Vec::from_iter(wave.calls_on("joined").iter().map(Call::json)), [joined(wave)]);
    let approved = outcome(wave, "approved.1").await;
    assert_eq!(approved["approved_by"]["who"], "operator");
    wave.expect("careful.1:done").await;

    // Each follow-up came once, and nothing that was stuck was reported again.
    assert_eq!(["credit", "page", "chat"].map(|route| calls(route).len()), [2, 1, 3]);
}
