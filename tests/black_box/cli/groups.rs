//! The `group` commands.

use keylane_tests::{Answer, Pipeline};
use serde_json::{Value, json};

use super::running;

const GROUP: &str = r#"
[groups.db]
max = 5
count = 1
start = { http = { url = "$RECEIVER/start/{{ version }}" } }
stop = { http = { url = "$RECEIVER/stop" } }
"#;

/// The members' versions, once the group has settled.
async fn settled(pipeline: &Pipeline) -> Value {
    let group = pipeline.json(&["group", "wait", "db"]).await;
    group["members"].as_array().unwrap().iter().map(|member| member["version"].clone()).collect()
}

#[tokio::test]
async fn scale_sets_adds_and_removes() {
    let (_broker, pipeline) = running(GROUP).await;
    for (change, count) in [("3", 3), ("+1", 4), ("-2", 2), ("+9", 5)] {
        pipeline.run(&["group", "scale", "db", change]).await.expect(0);
        assert_eq!(settled(&pipeline).await, json!(vec!["v1"; count]));
    }
    pipeline.run(&["group", "status"]).await.expect(0).says("5/5");
    pipeline.run(&["group", "scale", "db", "1.5"]).await.expect(2);
    pipeline.run(&["group", "scale", "none", "1"]).await.expect(1);
    pipeline.run(&["group", "wait", "none"]).await.expect(1).says("no group none");
}

#[tokio::test]
async fn wait_fails_for_a_halted_deploy_and_rollback_goes_on() {
    let (_broker, pipeline) = running(GROUP).await;
    pipeline
        .receiver()
        .answer(|call| Answer::status(if call.uri.path() == "/start/bad" { 400 } else { 200 }));
    settled(&pipeline).await;
    pipeline.run(&["group", "deploy", "db", "bad"]).await.expect(0);
    pipeline.run(&["group", "wait", "db"]).await.expect(1).says("halted");
    pipeline.run(&["group", "status", "db"]).await.expect(0).says("failed").says("goes to v1");
    pipeline.run(&["group", "rollback", "db"]).await.expect(0);
    assert_eq!(settled(&pipeline).await, json!(["v1"]));
}

#[tokio::test]
async fn wait_times_out_while_a_member_is_replaced() {
    let (_broker, pipeline) = running(GROUP).await;
    settled(&pipeline).await;
    let gate = pipeline.receiver().hold(|_| true);
    pipeline.run(&["group", "replace", "db", "0"]).await.expect(0);
    pipeline.run(&["group", "wait", "db", "--timeout", "100ms"]).await.expect(1).says("timed out");
    gate.open();
    pipeline.run(&["group", "wait", "db"]).await.expect(0).says("1 of 1 up at v1, settled");
    let paths: Vec<_> =
        pipeline.receiver().calls().iter().map(|call| call.uri.to_string()).collect();
    assert_eq!(paths, ["/start/v1", "/stop", "/start/v1"]);
}
