//! `status`, `keys`, `why`, `show`, `tail` and `dead list`.

use keylane_tests::{Answer, Broker, Pipeline, RECORDED, eventually};
use serde_json::{Value, json};

use super::running;

const SLOW_RETRY: &str = r#"
[routes.job]
http = { url = "$RECEIVER/job" }
backoff = { min = "1h" }
"#;

fn column(rows: &Value, name: &str) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|row| row[name].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn a_stuck_key_is_explained_with_the_command_that_clears_it() {
    let (_broker, pipeline) = running(SLOW_RETRY).await;
    let fails_once = |call: &keylane_tests::Call| call.id == "first" && call.attempt == 1;
    pipeline.receiver().answer(move |call| match fails_once(call) {
        true => Answer::status(503).body("disk full"),
        false => Answer::ok(),
    });
    pipeline.publish("job", "web", "first", r#"{"ref":"v1"}"#).await;
    pipeline.publish("job", "web", "second", "{}").await;
    eventually("the backoff", || async {
        let lane = pipeline.json(&["why", "web"]).await;
        lane["waiting"] == 2 && lane["events"][0]["obstacle"]["kind"] == "backoff"
    })
    .await;

    let status = pipeline.json(&["status"]).await;
    assert_eq!(json!([status["waiting"], status["running"], status["dead"]]), json!([2, 0, 0]));
    assert_eq!(column(&status["slots"], "name"), ["first"]);
    pipeline.run(&["status"]).await.expect(0).says("0 running, 2 waiting, 0 dead");
    pipeline.run(&["keys"]).await.expect(0).says("web").says("backoff");
    let why = pipeline.run(&["why", "web"]).await.expect(0);
    why.says("503").says("disk full").says("until").says("keylane retry").says("behind");
    pipeline.run(&["show", "first"]).await.expect(0).says("attempt 1").says(r#"{"ref":"v1"}"#);

    pipeline.run(&["retry", "web"]).await.expect(0);
    pipeline.outcome("second").await;
    let life = pipeline.run(&["show", "first"]).await.expect(0);
    life.says("done").says("disk full").says("attempt 2").says("fence");
    pipeline.run(&["why", "web"]).await.expect(0).says("Nothing waits");
    pipeline.run(&["show", "nobody"]).await.expect(1).says("no event");
}

#[tokio::test]
async fn long_lists_are_paged() {
    let (_broker, pipeline) =
        running("[routes.job]\nkey = '{{ body }}'\ndelay = '1d'\nshell = 'true'").await;
    let keys: Vec<String> = (0..1200).map(|number| format!("k{number:04}")).collect();
    for source in ["job", "nobody"] {
        pipeline
            .run_with_stdin(&["send", source, "--lines", "--id", source], keys.join("\n"))
            .await
            .expect(0);
    }
    eventually("all to be read", || async { pipeline.json(&["status"]).await["dead"] == 1200 })
        .await;

    assert_eq!(column(&pipeline.json(&["keys", "--all"]).await, "key"), keys);
    assert_eq!(
        column(&pipeline.json(&["keys", "k11", "--after", "k1197"]).await, "key"),
        keys[1198..]
    );
    let table = pipeline.run(&["keys"]).await.expect(0).says("More follow");
    assert_eq!(table.stdout.lines().count(), 51);

    let mut ids: Vec<String> = (1..=1200).map(|line| format!("nobody-{line}")).collect();
    assert_eq!(column(&pipeline.json(&["dead", "list", "--all"]).await, "id"), ids);
    ids.reverse();
    let newest = pipeline.json(&["dead", "list", "--newest", "--limit", "1100"]).await;
    assert_eq!(column(&newest, "id"), ids[..1100]);
    assert_eq!(pipeline.json(&["dead", "list", "--route", "job"]).await, json!([]));

    assert_eq!(pipeline.json(&["dead", "drop", "--all"]).await["changed"], 1200);
    pipeline.run(&["dead", "list"]).await.expect(0).says("no dead letters");
}

#[tokio::test]
async fn tail_starts_with_the_latest_and_follows_through_a_broker_restart() {
    let (broker, pipeline) = running(RECORDED).await;
    for (key, id) in [("web", "old"), ("web", "latest"), ("api", "other")] {
        pipeline.run(&["send", "job", key, "--id", id, "--wait"]).await.expect(0);
    }
    pipeline.outcome("other").await;
    let tail = pipeline.spawn(&["tail", "--key", "web", "--last", "1", "--json"]);
    eventually("the latest", || async { tail.stdout().contains("latest") }).await;
    broker.restart().await;
    pipeline.run(&["send", "job", "web", "--id", "new"]).await.expect(0);
    eventually("the new one", || async { tail.stdout().contains(r#""new""#) }).await;
    let lines: Value = tail.stdout().lines().map(|line| line.parse::<Value>().unwrap()).collect();
    let mut ids = column(&lines, "id");
    ids.dedup();
    assert_eq!(ids, ["latest", "new"]);
}

#[tokio::test]
async fn no_report_prints_a_senders_control_characters_or_colour() {
    let hostile = "a\u{1b}[2J\u{9b}\u{202e}\rforged";
    let (_broker, pipeline) = running(&format!("{RECORDED}attempts = 1")).await;
    pipeline.receiver().answer(move |_| Answer::status(500).body(hostile));
    let send = ["send", "job", hostile, "--body", hostile];
    let mut outputs = vec![pipeline.run(&[&send[..], &["--id", hostile, "--wait"]].concat()).await];
    outputs.push(pipeline.run(&["pause", hostile]).await.expect(0));
    pipeline.run(&send).await.expect(0);
    eventually("it to wait", || async { pipeline.json(&["status"]).await["waiting"] == 1 }).await;
    let reports: [&[&str]; 5] =
        [&["status"], &["keys"], &["why", hostile], &["show", hostile], &["dead", "list"]];
    for report in reports {
        outputs.push(pipeline.run(report).await.expect(0));
        outputs.push(pipeline.run(&[report, &["--json"]].concat()).await.expect(0));
    }
    for output in outputs {
        let text = output.stdout + &output.stderr;
        assert!(
            text.contains("forged") && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']),
            "{text:?}"
        );
    }
    assert_eq!(pipeline.json(&["why", hostile]).await["key"], hostile);
}

#[tokio::test]
async fn commands_say_whether_the_broker_or_the_coordinator_is_down() {
    let broker = Broker::down();
    let config = format!("ingest.token = {{ env = 'UNSET' }}\n{RECORDED}");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    pipeline.run(&["status"]).await.expect(1).says("cannot reach the broker");
    broker.up().await;
    let (status, pause) = tokio::join!(pipeline.run(&["status"]), pipeline.run(&["pause", "web"]));
    status.expect(1).says("no coordinator");
    pause.expect(1).says("no coordinator");

    pipeline.coordinator().await.logged("active").await;
    std::fs::remove_file(pipeline.path("keylane.toml")).unwrap();
    assert_eq!(pipeline.json(&["status"]).await["paused_keys"], json!([]));
}
