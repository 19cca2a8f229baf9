//! An operator's controls.

use keylane_tests::{Answer, Broker, OutcomeKind, Pipeline, RECORDED, Reason, eventually};
use serde_json::json;

use super::running;

async fn obstacle(pipeline: &Pipeline, key: &str, kind: &str) {
    eventually(&format!("{key} to be {kind}"), || async {
        let lane = pipeline.json(&["why", key]).await;
        if lane["events"][0]["obstacle"]["kind"] == kind { Ok(()) } else { Err(lane) }
    })
    .await;
}

#[tokio::test]
async fn controls_survive_a_takeover() {
    let broker = Broker::start().await;
    let other = "[routes.other]\nhttp.url = '$RECEIVER/other'";
    let pipeline =
        Pipeline::new(&broker.url(), &format!("takeover = '1s'\n{RECORDED}{other}")).await;
    let (active, _) = tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
    active.logged("active").await;
    let standby = pipeline.coordinator().await;

    pipeline.run(&["pause", "web"]).await.expect(0);
    pipeline.run(&["pause", "--route", "other"]).await.expect(0);
    pipeline.publish("other", "api", "by-route", "{}").await;
    pipeline.publish("job", "web", "cancelled", "{}").await;
    pipeline.publish("job", "web", "by-key", "{}").await;
    pipeline.run(&["send", "nobody", "--id", "dropped", "--wait"]).await.expect(1);
    pipeline.run(&["cancel", "cancelled"]).await.expect(0);
    pipeline.run(&["dead", "drop", "dropped"]).await.expect(0);

    active.kill().await;
    standby.logged("active").await;
    obstacle(&pipeline, "web", "paused").await;
    obstacle(&pipeline, "api", "paused").await;
    assert_eq!(pipeline.json(&["dead", "list"]).await, json!([]));
    assert!(pipeline.receiver().ids().is_empty());

    pipeline.run(&["resume", "web"]).await.expect(0);
    pipeline.outcome("by-key").await;
    pipeline.run(&["resume", "--route", "other"]).await.expect(0);
    pipeline.outcome("by-route").await;
    assert_eq!(pipeline.receiver().ids(), ["by-key", "by-route"]);
}

#[tokio::test]
async fn a_control_with_nothing_to_act_on_fails() {
    let (_broker, pipeline) = running(RECORDED).await;
    let commands: [&[&str]; 5] = [
        &["cancel", "nobody"],
        &["retry", "nobody"],
        &["unlock", "nobody", "--as", "done"],
        &["pause", "--route", "nobody"],
        &["dead", "replay", "nobody"],
    ];
    for command in commands {
        let reply = pipeline.run(&[command, &["--json"]].concat()).await.expect(1).json();
        assert_eq!((&reply["ok"], &reply["changed"]), (&json!(false), &json!(0)), "{command:?}");
    }
    pipeline.run(&["pause"]).await.expect(2);
    pipeline.run(&["dead", "drop"]).await.expect(2).says("--all");
}

#[tokio::test]
async fn cancel_stops_a_running_action() {
    let (_broker, pipeline) = running("[routes.job]\nshell = 'touch started; sleep 1000'").await;
    pipeline.publish("job", "web", "endless", "{}").await;
    eventually("the action", || async { pipeline.path("started").exists() }).await;
    pipeline.run(&["cancel", "endless"]).await.expect(0);
    assert_eq!(pipeline.outcome("endless").await.reason, Some(Reason::Cancelled));
}

#[tokio::test]
async fn forget_lets_a_lower_version_run() {
    let (_broker, pipeline) = running(&format!("{RECORDED}version = 'body.v'")).await;
    let send =
        async |body| pipeline.run(&["send", "job", "web", "-d", body, "--wait"]).await.expect(0);
    send(r#"{"v":9}"#).await.says("done");
    send(r#"{"v":1}"#).await.says("stale");
    pipeline.run(&["forget", "web"]).await.expect(0);
    send(r#"{"v":1}"#).await.says("done");
}

#[tokio::test]
async fn unlock_settles_a_held_key() {
    let config = "lease = '2s'\n[routes.job]\nhttp.url = '$RECEIVER/job'\nidempotent = false";
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), config).await;
    let (_, executor) = tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
    let gate = pipeline.receiver().hold(|_| true);
    let keys = ["done", "failed", "retry"];
    for key in keys {
        pipeline.publish("job", key, key, "{}").await;
        pipeline.receiver().call(key).await;
    }
    executor.kill().await;
    gate.open();
    for key in keys {
        obstacle(&pipeline, key, "held").await;
        pipeline.run(&["status"]).await.expect(0).says("keylane unlock");
        pipeline.run(&["unlock", key, "--as", key]).await.expect(0);
    }
    pipeline.executor("second").await;
    for (key, kind) in
        keys.into_iter().zip([OutcomeKind::Done, OutcomeKind::Dead, OutcomeKind::Done])
    {
        assert_eq!(pipeline.outcome(key).await.outcome, kind);
    }
    assert_eq!(pipeline.receiver().ids(), ["done", "failed", "retry", "retry"]);
}

#[tokio::test]
async fn a_replay_keeps_its_id_and_passes_dedupe() {
    let (_broker, pipeline) = running(RECORDED).await;
    pipeline.receiver().answer(|_| Answer::status(400));
    for id in ["a", "b"] {
        pipeline.run(&["send", "job", "web", "--id", id, "--wait"]).await.expect(1);
    }
    pipeline.run(&["dead", "list"]).await.expect(0).says("failed").says("400");
    assert_eq!(pipeline.json(&["dead", "list", "--since", "2999-01-01"]).await, json!([]));
    pipeline.receiver().answer(|_| Answer::ok());
    assert_eq!(
        pipeline.json(&["dead", "replay", "--route", "job", "--since", "1h"]).await["changed"],
        2
    );
    pipeline.wait_for_outcomes(2, |outcome| outcome.outcome == OutcomeKind::Done).await;
    assert_eq!(pipeline.receiver().ids(), ["a", "b", "a", "b"]);
    assert_eq!(pipeline.json(&["status"]).await["dead"], 0);
}

#[tokio::test]
async fn destroy_asks_first_and_removes_only_its_own() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let neighbour = Pipeline::new(&broker.url(), &format!("name = 'other'\n{RECORDED}")).await;
    for own in [&pipeline, &neighbour] {
        own.run(&["send", "job"]).await.expect(0);
    }
    pipeline.run(&["destroy"]).await.expect(2).says("--yes");
    pipeline.run_with_stdin(&["destroy"], "y\n").await.expect(1);
    assert_eq!(pipeline.stream_state("INBOX").await.messages, 1);

    pipeline.run_with_stdin(&["destroy"], "keylane\n").await.expect(0).says("keylane_INBOX");
    assert_eq!(pipeline.json(&["destroy", "--yes"]).await["removed"], json!([]));
    assert_eq!(neighbour.stream_state("INBOX").await.messages, 1);
}
