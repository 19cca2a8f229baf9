//! What a team's CI runs, with no broker and no secret.

use keylane_tests::Pipeline;
use serde_json::json;

const MAIN: &str = r#"
include = ["teams/*.toml"]
[defaults]
tenant = "{{ body.team }}"
[sources.github]
verify = { scheme = "github", secret = { env = "NOT_SET" } }
handshake = { when = "query.ping is defined" }
"#;

const ROUTES: &str = r#"
[routes.deploy]
source = "github"
when = "headers['x-github-event'] == 'push'"
key = "{{ body.repository }}"
priority = "-1"
exec = ["touch", "ran-{{ tenant }}", "{{ query.zone | default('eu') }}"]
env = { TOKEN = { file = "not-there" }, DB_PASSWORD = "hunter2", WHO = "{{ id }}" }

[routes.each]
source = "github"
split = "body.files"
when = "item != 'b'"
http = { url = "https://example.com/{{ item }}", headers = { X-Key = "k", X-Item = "{{ item }}" } }
"#;

async fn team_with(tests: &str) -> Pipeline {
    let pipeline = Pipeline::without_broker(MAIN).await;
    pipeline.write("teams/shop.toml", format!("{ROUTES}{tests}"));
    pipeline
        .write("teams/push.json", r#"{"team": "a", "repository": "shop", "files": ["a", "b"]}"#);
    pipeline
}

#[tokio::test]
async fn tests_pass_with_no_broker_and_no_secret_and_run_nothing() {
    let tests = r#"
        [[tests]]
        name = "a push deploys"
        source = "github"
        body = { file = "push.json" }
        headers = { X-GitHub-Event = "push" }
        query = { zone = "us" }
        id = 7
        [tests.expect]
        deploy = { key = "shop", tenant = "a", priority = -1, weight = 1, pool = "default", exec = ["touch", "ran-a", "us"], env = { WHO = 7 } }
        each = [{ http = "POST https://example.com/a", headers = { x-item = "a" } }, "filtered"]

        [[tests]]
        name = "a push without a repository is dead"
        source = "github"
        body = '{"team": "a"}'
        headers = { x-github-event = "push" }
        key = "k"
        expect = { deploy = { result = "invalid", detail = "body.repository" } }

        [[tests]]
        name = "a ping"
        source = "github"
        query = "ping=1"
        expect = "handshake"

        [[tests]]
        name = "a stranger"
        source = "gitea"
        expect = "unrouted"
    "#;
    let pipeline = team_with(tests).await;

    pipeline.run(&["test"]).await.expect(0).says("ok      a ping").says("4 passed, 0 failed.");
    pipeline.run(&["check", "--strict"]).await.expect(0);
    assert!(!pipeline.path("teams/ran-a").exists());
    assert_eq!(pipeline.json(&["test", "a push"]).await["passed"], 2);
    assert_eq!(pipeline.json(&["test", "./teams/shop"]).await["passed"], 4);
    pipeline.run(&["test", "teams/other"]).await.expect(1).says("no test's name or file");
}

#[tokio::test]
async fn each_failure_shows_expected_beside_actual() {
    let tests = r#"[[tests]]
        name = "wrong values"
        source = "github"
        body = { file = "push.json" }
        headers = { x-github-event = "push" }
        expect = { deploy = { key = "blog", env = { DB_PASSWORD = "x" } }, each = "matched" }
        [[tests]]
        name = "wrong results"
        source = "github"
        body = { file = "push.json" }
        expect = { deploy = { key = "shop" }, gone = "filtered", each = ["matched", "matched"] }
        [[tests]]
        name = "no body"
        source = "github"
        body = { file = "none.json" }
        expect = { deploy = "filtered" }
        [[tests]]
        name = "routed"
        source = "github"
        expect = "unrouted"
    "#;
    let pipeline = team_with(tests).await;

    let output = (pipeline.run(&["test"]).await.expect(1))
        .says("FAILED  wrong values (teams/shop.toml:15)")
        .says("  deploy.key\n  expected  \"blog\"\n  actual    \"shop\"\n")
        .says("  each[1].result\n  expected  \"matched\"\n  actual    \"filtered\"\n  why")
        .says("teams/none.json")
        .says("0 passed, 4 failed.");
    assert!(!output.stdout.contains("hunter2"));

    let report = pipeline.run(&["test", "--json"]).await.expect(1).json();
    let tests = report["tests"].as_array().unwrap().iter();
    let failures = tests.flat_map(|test| test["failures"].as_array().unwrap());
    let failures =
        failures.map(|it| json!([it["route"], it["field"], it["expected"], it["actual"]]));
    let expected = [
        json!(["deploy", "env.DB_PASSWORD", "x", "***"]),
        json!(["deploy", "key", "blog", "shop"]),
        json!(["each", "events", 1, 2]),
        json!(["deploy", "result", "matched", "filtered"]),
        json!(["each", "result", "matched", "filtered"]),
        json!(["gone", "result", "filtered", null]),
        json!(["_", "result", "unrouted", "routed"]),
    ];
    assert_eq!((Vec::from_iter(failures), &report["ok"]), (expected.into(), &json!(false)));
}

#[tokio::test]
async fn a_config_without_tests_does_not_pass_them() {
    team_with("").await.run(&["test"]).await.expect(1).says("has no tests");
}

#[tokio::test]
async fn strict_fails_on_a_warning_and_any_check_on_what_cannot_start() {
    let pipeline = team_with("[routes.echo]\nexec = ['sh', '-c', 'echo {{ body.x }}']").await;
    pipeline.run(&["check"]).await.expect(0).says("warning: teams/shop.toml:16: `sh` runs");
    pipeline
        .run(&["check", "--strict"])
        .await
        .expect(2)
        .says("teams/shop.toml:16")
        .says("1 warning");
    let report = pipeline.run(&["check", "--strict", "--json"]).await.expect(2).json();
    assert_eq!(report["ok"], false);
    assert_eq!(report["warnings"][0]["file"], "teams/shop.toml");

    let signed = "routes.b.http = { url = 'http://a', sign = '{{ body.secret }}' }";
    pipeline.write("teams/b.toml", signed);
    pipeline.run(&["check"]).await.expect(2).says("teams/b.toml:1: `sign` is a secret");
}
