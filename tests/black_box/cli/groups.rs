//! The `group` commands.

use keylane_tests::{Answer, Broker, Pipeline, eventually};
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

#[tokio::test]
async fn a_group_rolls_back_tells_of_it_and_shows_what_is_really_up() {
    let rules = r#"
        health = { http = { url = "$RECEIVER/health" }, every = "200ms", failures = 1 }
        on_failure = "rollback"
        on_settled = "chat"
        on_halted = "chat"
        [routes.chat]
        http.url = "$RECEIVER/chat/{{ body.outcome }}/{{ body.version }}/{{ body.rolled_back is string }}"
    "#;
    let (_broker, pipeline) = running(&(GROUP.replace("count = 1", "count = 3") + rules)).await;
    let refuse = |paths: &'static [&str]| {
        let status = move |path: &str| if paths.contains(&path) { 400 } else { 200 };
        pipeline.receiver().answer(move |call| Answer::status(status(call.uri.path())));
    };
    let told = async |expected: &[&str]| {
        eventually("the reports", || async {
            let paths =
                pipeline.receiver().calls().into_iter().map(|it| it.uri.path().to_lowercase());
            let told =
                Vec::from_iter(paths.filter_map(|it| Some(it.strip_prefix("/chat/")?.to_owned())));
            if told == expected { Ok(()) } else { Err(told) }
        })
        .await;
    };
    settled(&pipeline).await;
    refuse(&["/start/bad"]);
    pipeline.run(&["group", "deploy", "db", "bad"]).await.expect(0);
    pipeline
        .run(&["group", "wait", "db"])
        .await
        .expect(1)
        .says("3 of 3 up at v1, rolled back from bad");
    told(&["settled/v1/false", "settled/v1/true"]).await;

    refuse(&["/start/bad", "/start/v1"]);
    pipeline.run(&["group", "deploy", "db", "bad"]).await.expect(0);
    pipeline.run(&["group", "wait", "db"]).await.expect(1).says("2 of 3 up at v1, halted");
    told(&["settled/v1/false", "settled/v1/true", "halted/v1/true"]).await;

    let gate = pipeline.receiver().hold(|call| call.uri.path() == "/stop");
    pipeline.run(&["group", "deploy", "db", "v2"]).await.expect(0);
    pipeline.run(&["group", "status", "db"]).await.expect(0).says("2 of 3 up (2 at v1), wants v2");
    gate.open();
    settled(&pipeline).await;

    eventually("the version to pass a check", || async {
        let group = pipeline.json(&["group", "status", "db"]).await;
        group["members"][0]["health"]["state"] == "passing"
    })
    .await;
    refuse(&["/health"]);
    eventually("the check to be in doubt", || async {
        let group = pipeline.json(&["group", "status", "db"]).await;
        group["failing"] == 3 && group["healing_withheld"].is_string()
    })
    .await;
    pipeline.run(&["group", "status", "db"]).await.says("unhealthy").says("up, failing");
    pipeline.run(&["status"]).await.says("3 failing members").says("none is replaced");
}

#[tokio::test]
async fn a_check_that_passes_is_not_logged() {
    let config = "[groups.db]\ncount = 1\nmax = 1\nstart.exec = ['true']\nstop.exec = ['true']
                  health = { exec = ['true'], every = '200ms' }";
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), config).await;
    let (_, executor) = tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
    eventually("a check to pass", || async {
        let group = pipeline.json(&["group", "status", "db"]).await;
        group["members"][0]["health"]["state"] == "passing"
    })
    .await;
    executor.logged("action started").await;
    let mut routes = executor.logs("action ").into_iter().map(|log| log.fields["route"].clone());
    assert!(routes.all(|route| route == "db:start"), "{}", executor.stderr());
}
