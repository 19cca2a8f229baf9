//! The commands that need no broker.

use keylane_tests::{Broker, Pipeline};
use serde_json::{Value, json};

#[tokio::test]
async fn init_writes_a_working_config_and_overwrites_none() {
    let pipeline = Pipeline::without_broker("# mine").await;
    pipeline.run(&["init"]).await.expect(1).says("exists already");
    assert_eq!(pipeline.read("keylane.toml"), "# mine");

    pipeline.run(&["init", "--config", "new.toml"]).await.expect(0).says("keylane dev");
    let tried = pipeline.json(&["try", "hello", "-c", "new.toml", "-d", r#"{"name":"Ada"}"#]).await;
    assert_eq!(tried[0]["exec"][1], "Hello, Ada! The key is hello.");

    let uncomment = |line: &str| {
        line.strip_prefix("# ").filter(|rest| rest.contains(" = ")).unwrap_or(line).to_owned()
            + "\n"
    };
    pipeline.configure(&pipeline.read("new.toml").lines().map(uncomment).collect::<String>());
    pipeline.run(&["check"]).await.expect(0).says("1 route");
}

#[tokio::test]
async fn a_wrong_config_exits_2_with_each_mistake() {
    let pipeline =
        Pipeline::without_broker("lease = 1\n[routes.a]\nexec = ['x']\ntimout = '1s'").await;
    for command in ["check", "dev", "ingest", "coordinator", "executor", "status"] {
        let output = pipeline.run(&[command]).await.expect(2);
        output.says("keylane.toml:1:").says("keylane.toml:4:").says("did you mean `timeout`?");
    }
    let report = pipeline.run(&["check", "--json"]).await.expect(2).json();
    assert_eq!((&report["ok"], &report["mistakes"][1]["line"]), (&json!(false), &json!(4)));
    pipeline.run(&["check", "--config", "none.toml"]).await.expect(2).says("keylane init");
}

#[tokio::test]
async fn rules_that_can_never_run_are_warned_of_and_the_config_still_runs() {
    let config = "[routes.a]\nexec = ['x']\nexpire = '2s'\ndebounce = { quiet = '5s' }\n";
    let broker = Broker::down();
    let pipeline = Pipeline::new(&broker.url(), config).await;
    let checked = pipeline.run(&["check"]).await.expect(0).says("1 route, 1 warning.");
    checked.says("warning: keylane.toml:3: an event expires").says("3 | expire = '2s'");
    let report = pipeline.json(&["check"]).await;
    assert_eq!((&report["ok"], &report["warnings"][0]["line"]), (&json!(true), &json!(3)));

    let ingest = pipeline.ingest().await;
    let logged = "the config has a warning";
    assert!(ingest.logged(logged).await.field("warning").contains("keylane.toml:3:"));
    pipeline.configure("[routes.a]\nexec = ['x']\n[sources.b]\ntoken = 'hunter2'");
    assert!(ingest.logged_times(logged, 2).await.field("warning").contains("no route reads"));
    ingest.logged("config reloaded").await;
}

const TRIAL: &str = r#"
[routes.each]
source = "in"
split = "body.alerts"
when = "item.firing"
key = "{{ item.host }}"
exec = ["touch", "ran-{{ key }}"]
env = { DB_PASSWORD = "hunter2", API = { env = "API" } }

[routes.relay]
source = "in"
http = { url = "https://me:hunter2@example.com/{{ body.team }}?token=hunter2", sign = "hunter2" }
"#;

#[tokio::test]
async fn try_shows_each_route_and_element_but_runs_nothing_and_tells_no_secret() {
    let pipeline = Pipeline::without_broker(TRIAL).await;
    pipeline.set_env("API", "hunter2");
    let alerts = json!([{ "host": "a", "firing": true }, { "host": "b", "firing": false }]);
    pipeline.write("body.json", json!({ "team": "x y", "alerts": alerts }).to_string());
    let args = ["try", "in", "body.json", "--header", "Idempotency-Key: 7"];

    let verdicts = pipeline.json(&args).await;
    let summary = |verdict: &Value| json!([verdict["route"], verdict["result"], verdict["id"]]);
    let summaries: Value = verdicts.as_array().unwrap().iter().map(summary).collect();
    let expected =
        json!([["each", "matched", "7#0"], ["each", "filtered", "7#1"], ["relay", "matched", "7"]]);
    assert_eq!(summaries, expected);
    assert_eq!(verdicts[0]["exec"], json!(["touch", "ran-a"]));

    let text = pipeline.run(&args).await.expect(0).says("example.com/x%20y").stdout;
    assert!(!format!("{text}{verdicts}").contains("hunter2"), "{text}");
    assert!(!pipeline.path("ran-a").exists());
}

#[tokio::test]
async fn try_fails_for_an_event_that_would_be_dead() {
    let pipeline = Pipeline::without_broker(TRIAL).await;
    let lacking = pipeline.run_with_stdin(&["try", "in"], r#"{"alerts":[]}"#).await;
    lacking.expect(1).says("relay: invalid").says("body.team");
    pipeline.run(&["try", "other"]).await.expect(1).says("unrouted");
}

#[tokio::test]
async fn completions_the_man_page_and_the_schema_are_generated() {
    let pipeline = Pipeline::without_broker("").await;
    pipeline.run(&["completions", "bash"]).await.expect(0).says("--concurrency");
    pipeline.run(&["man"]).await.expect(0).says(".SS \"keylane dead replay\"");
    let schema = pipeline.run(&["schema"]).await.expect(0).json();
    assert_eq!(schema["properties"]["routes"]["type"], "object");
}

#[tokio::test]
async fn a_closed_pipe_is_no_error() {
    let pipeline = Pipeline::without_broker("").await;
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = pipeline.command(&["schema"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}
