//! `--route`, `--key`, `--prefix` and `--tenant`, on each control that takes them.

use keylane_tests::{Answer, OutcomeKind, Pipeline, Reason, eventually};
use serde_json::{Value, json};

use super::running;

const CONFIG: &str = r#"
[routes.job]
http.url = "$RECEIVER/job"
tenant = "{{ body }}"
backoff = { min = "1h", max = "1h" }

[routes.other]
http.url = "$RECEIVER/other"
backoff = { min = "1h", max = "1h" }
"#;

/// A flag with its value, and the source, key and tenant of the one event that it selects. An event's
/// id is its key.
const CASES: [([&str; 2], &str, &str, &str); 4] = [
    (["--route", "other"], "other", "a", "nobody"),
    (["--key", "b"], "job", "b", "nobody"),
    (["--prefix", "eu/"], "job", "eu/c", "nobody"),
    (["--tenant", "acme"], "job", "d", "acme"),
];

/// No flag selects it, although its key begins with that of `--key`.
const BYSTANDER: &str = "bystander";

async fn send_all(pipeline: &Pipeline) {
    for (_, source, key, tenant) in CASES {
        pipeline.publish(source, key, key, tenant).await;
    }
    pipeline.publish("job", BYSTANDER, BYSTANDER, "nobody").await;
}

/// Gives a control that must change exactly one thing.
async fn change_one(pipeline: &Pipeline, control: &[&str], flag: [&str; 2]) {
    let reply = pipeline.json(&[control, &flag, &["--reason", "a test"]].concat()).await;
    assert_eq!(reply["changed"], 1, "{control:?} {flag:?}: {reply}");
}

async fn obstacle(pipeline: &Pipeline, key: &str) -> Value {
    pipeline.json(&["why", key]).await["events"][0]["obstacle"]["kind"].take()
}

/// Sends the events, and waits until each has failed once.
async fn all_in_backoff(pipeline: &Pipeline) {
    pipeline.receiver().answer(|call| Answer::status(if call.attempt == 1 { 500 } else { 200 }));
    send_all(pipeline).await;
    for key in CASES.map(|(_, _, key, _)| key).into_iter().chain([BYSTANDER]) {
        eventually("a backoff", || async { obstacle(pipeline, key).await == "backoff" }).await;
    }
}

#[tokio::test]
async fn on_pause_and_resume() {
    let (_broker, pipeline) = running(CONFIG).await;
    for (flag, ..) in CASES {
        change_one(&pipeline, &["pause"], flag).await;
    }
    send_all(&pipeline).await;
    pipeline.outcome(BYSTANDER).await;
    let tenants = pipeline.json(&["tenants"]).await;
    let acme = tenants.as_array().unwrap().iter().find(|it| it["tenant"] == "acme").unwrap();
    assert_eq!((&acme["weight"], &acme["waiting"]), (&json!(1), &json!(1)));

    for (flag, _, key, _) in CASES {
        assert_eq!(obstacle(&pipeline, key).await, "paused", "{flag:?}");
        change_one(&pipeline, &["resume"], flag).await;
        assert_eq!(pipeline.outcome(key).await.outcome, OutcomeKind::Done);
    }

    let audit = pipeline.json(&["audit", "--since", "1h"]).await;
    assert_eq!(audit.as_array().unwrap().len(), 2 * CASES.len());
    for entry in audit.as_array().unwrap() {
        assert!(entry["time"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok(), "{entry}");
        assert_eq!(entry["reason"], "a test");
    }
}

#[tokio::test]
async fn on_retry() {
    let (_broker, pipeline) = running(CONFIG).await;
    all_in_backoff(&pipeline).await;
    for (flag, _, key, _) in CASES {
        change_one(&pipeline, &["retry"], flag).await;
        assert_eq!(pipeline.outcome(key).await.attempts, Some(2));
    }
    assert_eq!(obstacle(&pipeline, BYSTANDER).await, "backoff");
}

#[tokio::test]
async fn on_cancel() {
    let (_broker, pipeline) = running(CONFIG).await;
    all_in_backoff(&pipeline).await;
    for (flag, _, key, _) in CASES {
        change_one(&pipeline, &["cancel"], flag).await;
        assert_eq!(pipeline.outcome(key).await.reason, Some(Reason::Cancelled));
    }
    assert_eq!(obstacle(&pipeline, BYSTANDER).await, "backoff");
}

#[tokio::test]
async fn on_dead_list_replay_and_drop() {
    let (_broker, pipeline) = running(CONFIG).await;
    let listed = async |flags: &[&str]| {
        let letters = pipeline.json(&[&["dead", "list"], flags].concat()).await;
        json!(Vec::from_iter(letters.as_array().unwrap().iter().map(|it| &it["id"])))
    };
    pipeline.receiver().answer(|_| Answer::status(400));
    send_all(&pipeline).await;
    pipeline.wait_for_outcomes(CASES.len() + 1, |it| it.outcome == OutcomeKind::Dead).await;

    for (flag, _, key, _) in CASES {
        assert_eq!(listed(&flag).await, json!([key]), "{flag:?}");
        change_one(&pipeline, &["dead", "replay"], flag).await;
        pipeline.wait_for_outcomes(2, |it| &*it.id == key).await;
        change_one(&pipeline, &["dead", "drop"], flag).await;
    }
    assert_eq!(listed(&[]).await, json!([BYSTANDER]));
}
