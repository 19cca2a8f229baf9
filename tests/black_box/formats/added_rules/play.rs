//! Brings one wave into every state.
//!
//! An event whose id ends in `-runs` never ends, and one with `-gated` ends only once the coordinator
//! is dead.

use std::cell::Cell;

use futures_util::{FutureExt, TryStreamExt, future::join_all};
use keylane_tests::{Gate, Process, eventually};
use serde_json::json;

use super::bodies::{BULKY_BYTES, BUNDLE_TYPE, bundle, one_piece};
use crate::formats::wave::{BINARY, Wave, large};

/// The events `head`, `ahead`, `lost` and `last`, which an executor has been sent together.
pub struct Chain {
    /// Of their ids.
    pub start: String,
    /// Holds `head`. Behind it, `lost` never ends.
    pub gate: Gate,
}

pub async fn play(wave: Wave<'_>, executor: &Process) -> Chain {
    join_all([
        lose_a_slot(wave).boxed_local(),
        fill_limits(wave).boxed_local(),
        rank_and_pause(wave).boxed_local(),
        run_commands(wave).boxed_local(),
        remember_ids(wave).boxed_local(),
        owe_answers(wave).boxed_local(),
        keep_for_replay(wave).boxed_local(),
        wait_for_others(wave).boxed_local(),
        change_groups(wave).boxed_local(),
    ])
    .await;
    run_ahead(wave, executor).await
}

/// Waits until the route `chat` has been told something of this key so many times.
async fn told(wave: Wave<'_>, key: &str, times: usize) {
    let (route, key) = (wave.own("chat"), wave.own(key));
    wave.pipeline.wait_for_outcomes(times, |it| *it.route == route && *it.key == key).await;
}

async fn printed(wave: Wave<'_>, id: &str, text: &str) {
    eventually(&format!("the log of {id}"), || async {
        wave.pipeline.run(&["logs", &wave.own(id)]).await.stdout.contains(text)
    })
    .await;
}

/// Leaves a slot in its lost holder's grace.
async fn lose_a_slot(wave: Wave<'_>) {
    let (pipeline, pool) = (wave.pipeline, wave.own("careful"));
    let listed = async |list: &str| {
        let has_it =
            || async { pipeline.json(&["status"]).await[list].to_string().contains(&pool) };
        eventually(&format!("{pool} among the {list}"), has_it).await;
    };
    let args = ["executor", "--pool", &pool, "--name", &pool, "--config", "brief.toml"];
    let executor = pipeline.spawn(&args);
    listed("slots").await;
    executor.kill().await;
    listed("incidents").await;
    wave.send("careful", "careful.1", "").await;
    wave.waits_for("careful.1", "grace").await;
}

async fn fill_limits(wave: Wave<'_>) {
    wave.control("pause --tenant ~globex --for 365d --reason maintenance").await;
    wave.send("seat", "seat-a.1-runs", wave.own("acme")).await;
    wave.call("seat-a.1-runs").await;
    wave.send("seat", "seat-b.1", wave.own("acme")).await;
    wave.send("seat", "seat-c.1", wave.own("globex")).await;
    wave.send("quota", "quota.1", wave.own("initech")).await;
    wave.send("quota", "quota.2", wave.own("initech")).await;
    wave.send("slow", "timed-out.1-runs", "").await;
    for id in ["outage-a.1-fails", "outage-b.1-fails"] {
        wave.send("outage", id, "").await;
        wave.waits_for(id, "backoff").await;
    }
    wave.send("outage", "outage-c.1", "").await;
    wave.waits_for("outage-c.1", "breaker").await;
    wave.waits_for("timed-out.1-runs", "backoff").await;
    wave.expect("quota.2:done").await;
}

async fn rank_and_pause(wave: Wave<'_>) {
    wave.control("pause --prefix ~ranked").await;
    wave.control("pause ~timed --for 365d --reason maintenance").await;
    wave.control("pause ~narrow").await;
    for (route, id, body) in [
        ("ranked", "ranked-low.1", "-1"),
        ("ranked", "ranked-high.1", "0"),
        ("ranked", "ranked-middle.1", "5"),
        ("ranked", "ranked-high.2", "10"),
        ("job", "timed.1", ""),
        ("narrow", "narrow.1", ""),
        ("narrow", "narrow.2", ""),
        ("narrow", "narrow.3", ""),
    ] {
        wave.send_with(route, id, &[("Content-Type", "application/json")], body).await;
    }
    wave.expect("narrow.3:overflow").await;
}

/// Leaves a log that has ended, a worker with a task, and a command that is being interrupted.
async fn run_commands(wave: Wave<'_>) {
    wave.send("noisy", "noisy.1", "").await;
    wave.send("worker", "worker.1", "for the worker").await;
    wave.send("latest", "latest.1", "").await;
    printed(wave, "noisy.1", "to stderr").await;
    printed(wave, "worker.1", "working").await;
    printed(wave, "latest.1", "started").await;
    wave.send("latest", "latest.2", "").await;
    wave.admitted("latest.2").await;
    wave.control("pause ~latest").await;
    wave.expect("noisy.1:done").await;
}

async fn remember_ids(wave: Wave<'_>) {
    let snapshots = wave.pipeline.stream("SNAPSHOTS").await;
    let segments = async || {
        let subjects = snapshots.info_with_subjects("keylane.object.snapshots.*.block.0").await;
        subjects.unwrap().try_collect::<Vec<_>>().await.unwrap()
    };
    let before = segments().await;
    wave.send("many", "many.all", json!(Vec::from_iter(0..400)).to_string()).await;
    wave.expect("many.0:done many.399:unchanged").await;
    eventually("a segment of ids and one of outcomes", || async {
        segments().await.iter().filter(|it| !before.contains(it)).count() >= 2
    })
    .await;

    wave.send("scoped", "scoped.1", wave.own("scoped.same")).await;
    wave.control("pause ~repeated").await;
    wave.send("repeated", "repeated.1", "").await;
    wave.send("repeated", "repeated.1", "").await;
    wave.expect("scoped.same:done").await;
}

/// Leaves follow-ups that wait with their results, and a sender that has one of its two outcomes.
async fn owe_answers(wave: Wave<'_>) {
    wave.post("bulky", "bulky.1", one_piece(BULKY_BYTES).to_string()).await;
    wave.expect("bulky.1:done").await;
    wave.send("debit", "debit.1", "").await;
    wave.send("debit", "debit.2-gated", "").await;
    wave.send("refund", "refund.1-refused", BINARY).await;
    wave.expect("debit.1:done refund.1-refused:failed").await;
    wave.call("debit.2-gated").await;

    wave.control("pause --route ~fanned-late").await;
    let reply_to = format!("_INBOX.{}", wave.token(1));
    wave.send_with("fanned", "fanned.1", &[("Keylane-Reply-To", &reply_to)], "").await;
    wave.expect("fanned.1:done").await;

    wave.control("pause ~passed").await;
    wave.send_with("passed", "passed.1", &[("X-Tenant-Plan", "pro")], "").await;
    wave.admitted("passed.1").await;
}

/// Leaves a kept event, a replay that waits, and a dead letter that was overtaken.
async fn keep_for_replay(wave: Wave<'_>) {
    wave.post("import", "kept.1", large(100_000)).await;
    wave.send("import", "replayed.1", "again").await;
    wave.send("newest", "overtaken.1-refused", "").await;
    wave.expect("kept.1:done replayed.1:done overtaken.1-refused:failed").await;
    wave.send("newest", "overtaken.2", "").await;
    wave.control("pause ~replayed").await;
    wave.control("replay ~replayed.1").await;
    wave.control("replay ~kept.1 --dry-run").await;
    wave.expect("overtaken.2:done").await;
}

/// Leaves approvals, joins, and a blocked key. Whatever is stuck has been reported.
async fn wait_for_others(wave: Wave<'_>) {
    wave.control("pause ~joined").await;
    for (route, id, body) in [
        ("gate", "awaiting.1", ""),
        ("gate", "approved.1", ""),
        ("strict", "blocked.1-refused", ""),
        ("ci", "part.ci", "1"),
        ("ci", "joined.ci", "1"),
        ("image", "joined.image", "2"),
    ] {
        wave.send_with(route, id, &[("Content-Type", "application/json")], body).await;
    }
    for key in ["awaiting:stuck", "approved:stuck", "blocked:stuck"] {
        told(wave, key, 1).await;
    }
    wave.control("pause ~approved").await;
    wave.control("approve ~approved.1 --reason maintenance").await;
    eventually("the joined event", || async {
        wave.why("joined").await["events"].to_string().contains('@')
    })
    .await;
}

/// Leaves `web` in the middle of a rollback, `cache` halted in one, and `db` with one failed check.
async fn change_groups(wave: Wave<'_>) {
    let receiver = wave.pipeline.receiver();
    for group in ["db", "web", "cache"] {
        wave.control(&format!("group scale ~{group} 1")).await;
        told(wave, group, 1).await;
    }
    let member = wave.own("web/0");
    receiver.hold(move |call| call.key == member && call.uri.path() == "/start/v1");
    wave.control("group deploy ~web broken").await;
    wave.control("group deploy ~cache broken").await;
    told(wave, "cache", 2).await;
    // Start, stop, start, stop and start, and a start with three checks.
    eventually("the groups' steps", || async {
        let steps = [wave.steps("web"), wave.steps("db")];
        if steps.each_ref().map(Vec::len) == [5, 4] { Ok(()) } else { Err(steps) }
    })
    .await;
}

/// Only a quick success begins a chain, so a busy machine may take several rounds.
async fn run_ahead(wave: Wave<'_>, executor: &Process) -> Chain {
    let (receiver, rounds) = (wave.pipeline.receiver(), Cell::new(0));
    let chained = async || executor.metric("keylane_executor_chained_tasks", &[]).await.unwrap();
    let in_other_chains = chained().await;
    eventually("a chain", || async {
        let start = format!("stream.{}", rounds.replace(rounds.get() + 1));
        let hold = |word: &str| {
            let id = wave.own(&format!("{start}-{word}"));
            receiver.hold(move |call| call.id == id)
        };
        let words = ["a", "b", "c", "d", "e", "head", "ahead", "lost", "last"];
        let lines = words.map(|word| {
            json!({ "id": wave.own(&format!("{start}-{word}")), "body": word }).to_string()
        });
        let gate = hold("head");
        wave.send_with("stream", &start, &[("Content-Type", BUNDLE_TYPE)], lines.join("\n")).await;
        wave.call(&format!("{start}-head")).await;
        if chained().await == in_other_chains + 3.0 {
            hold("lost");
            return Some(Chain { start, gate });
        }
        gate.open();
        wave.expect(&format!("{start}-last:done")).await;
        None
    })
    .await
}

/// For three seconds the events of a bundle have their inputs in one message of INBOX.
pub async fn leave_fresh_inputs(wave: Wave<'_>) {
    wave.control("pause ~bundle").await;
    let headers = [("Content-Type", BUNDLE_TYPE)];
    wave.send_with("job", "bundle.fresh", &headers, bundle(wave, "fresh")).await;
    wave.admitted("bundle.fresh-bytes").await;
}
