//! Plays both waves, crashes the pipeline and packs it.

use std::{collections::HashMap, path::Path};

use keylane_tests::{Answer, Broker, Call, Pipeline, eventually};
use serde_json::Value;

use super::{
    at_rest,
    bodies::{BUNDLE_TYPE, answer_to, bundle, one_piece},
    config,
    play::{Chain, leave_fresh_inputs, play},
};
use crate::formats::{
    archive, reports,
    streams::{cap, command_message, move_to_snapshot},
    wave::Wave,
};

/// It takes its task and never answers.
const WORKER: &str = "echo working; cat <&3 >/dev/null";
/// It does not stop for an interrupt while the file `hold` exists.
const LATEST: &str = r#"trap '' TERM; echo started
while [ -e hold ]; do sleep 0.2; done
echo "answer to $KEYLANE_ID"; exit 1"#;

/// The test gives the ids of events that are to fail these endings. A member passes one check.
fn answers() -> impl FnMut(&Call) -> Answer {
    let mut checks = check_counter();
    move |call| {
        let path = call.uri.path();
        let halts =
            path == "/start/broken" || (path == "/stop/broken" && call.key.contains("cache"));
        if call.id.ends_with("-fails") || checks(call) > 1 {
            Answer::status(500)
        } else if call.id.ends_with("-refused") || halts {
            Answer::status(400)
        } else {
            Answer::ok().body(answer_to(&call.id))
        }
    }
}

/// Gives the number of a check among its member's, from 1, and 0 for any other call.
fn check_counter() -> impl FnMut(&Call) -> u32 {
    let mut counts = HashMap::new();
    move |call| {
        let count = counts.entry(call.key.clone()).or_default();
        *count += u32::from(call.uri.path() == "/check");
        *count
    }
}

pub async fn store(archive: &Path) {
    let broker = Broker::start().await;
    let pipeline = &Pipeline::new(&broker.url(), &config::original()).await;
    pipeline.write("brief.toml", pipeline.read("keylane.toml").replace("\"5s\"", "\"1s\""));
    pipeline.write("worker.sh", WORKER);
    pipeline.write("latest.sh", LATEST);
    let hold = pipeline.write("hold", "");
    pipeline.set_env("KEYLANE_USER", "operator");
    pipeline.receiver().answer(answers());
    let mut checks = check_counter();
    let _never =
        pipeline.receiver().hold(move |call| call.id.ends_with("-runs") || checks(call) > 2);
    let gate = pipeline.receiver().hold(|call| call.id.ends_with("-gated"));
    let services = pipeline.start_all().await;
    let [first, second] = Wave::both(pipeline);
    let aside_cap = cap(pipeline, "ASIDE").await;
    shrink_stores(first).await;

    let first_chain = play(first, &services.executor).await;
    move_to_snapshot(pipeline, leave_fresh_inputs(first)).await;
    let second_chain = play(second, &services.executor).await;
    reports::save(pipeline, &at_rest::ask(pipeline).await);
    let late = ["pause", "--prefix", "late", "--for", "365d", "--reason", "unread"];
    let command = command_message(&late).await;
    leave_fresh_inputs(second).await;
    services.coordinator.kill().await;
    let early = pipeline.receiver().calls_where(|call| call.route.ends_with("-credit"));
    assert!(early.is_empty(), "the follow-ups did not wait");
    pipeline.set_cap("ASIDE", aside_cap).await;

    // Nobody reads CONTROL now. It gets results and a command.
    gate.open();
    std::fs::remove_file(hold).unwrap();
    for (wave, Chain { start, gate }) in [(first, first_chain), (second, second_chain)] {
        gate.open();
        for id in [&*format!("{start}-ahead"), "debit.2-gated", "latest.1"] {
            unread_result(pipeline, &wave.own(id)).await;
        }
        wave.call(&format!("{start}-lost")).await;
    }
    services.executor.kill().await;
    let jetstream = pipeline.jetstream().await;
    jetstream.publish("keylane.control.commands", command).await.unwrap().await.unwrap();

    let headers = [("Content-Type", BUNDLE_TYPE)];
    second.send_with("job", "bundle.published", &headers, bundle(second, "published")).await;
    post_bundle(second, "posted").await;
    services.ingest.stop().await;
    broker.stop().await;
    let ingest = pipeline.ingest().await;
    post_bundle(second, "spooled").await;
    ingest.kill().await;
    archive::pack(archive, &broker, pipeline, &[reports::FILE]);
}

/// Afterwards 393 ids make a segment, and the audit holds about 50 controls. ASIDE has room for
/// waiting events but not for a bulky follow-up, which then holds back all later ones.
async fn shrink_stores(wave: Wave<'_>) {
    let pipeline = wave.pipeline;
    pipeline.set_cap("SNAPSHOTS", 6 << 20).await;
    pipeline.set_cap("ASIDE", 300_000).await;
    wave.control("pause ~ballast").await;
    wave.post("pieces", "ballast.1", one_piece(100_000).to_string()).await;
    eventually("the caps to count", || async {
        let status = pipeline.json(&["status"]).await;
        let is_aside = |it: &&Value| it["stream"] == "ASIDE";
        let aside = status["storage"].as_array().unwrap().iter().find(is_aside);
        aside.is_some_and(|it| it["cap"] == 300_000 && it["bytes"].as_u64() > Some(100_000))
            && status["ids"]["cap"].as_u64() < Some(100_000)
    })
    .await;
}

async fn post_bundle(wave: Wave<'_>, way: &str) {
    let request = wave.pipeline.request(&format!("/in/{}", wave.own("job")));
    let request = request.header("Content-Type", BUNDLE_TYPE).body(bundle(wave, way));
    assert_eq!(request.send().await.unwrap().status(), 202);
}

/// Waits until CONTROL has this event's result.
async fn unread_result(pipeline: &Pipeline, id: &str) {
    let (control, text) = (pipeline.stream("CONTROL").await, answer_to(id));
    eventually(&format!("the result of {id}"), || async {
        let (subject, mut from) = ("keylane.control.results", 1);
        while let Ok(message) = control.get_first_raw_message_by_subject(subject, from).await {
            if String::from_utf8_lossy(&message.payload).contains(&text) {
                return true;
            }
            from = message.sequence + 1;
        }
        false
    })
    .await;
}
