//! `/api/v1/` as a program uses it.

use keylane_tests::{Answer, Broker, OutcomeKind, Pipeline, RECORDED, eventually, http};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::console_url;

const USERS: &str = r#"
[console]
token = "shared"
users.ann = { token = ["ann-new", { env = "ANN_TOKEN" }], role = "operate" }
users.bob = { token = "bob" }
"#;

struct Client {
    url: String,
    token: &'static str,
}

impl Client {
    async fn send(&self, request: RequestBuilder) -> (u16, Value) {
        let response = request.bearer_auth(self.token).send().await.unwrap();
        (
            response.status().as_u16(),
            serde_json::from_slice(&response.bytes().await.unwrap()).unwrap(),
        )
    }

    async fn try_get(&self, path: &str) -> (u16, Value) {
        self.send(http().get(format!("{}/api/v1/{path}", self.url))).await
    }

    async fn get(&self, path: &str) -> Value {
        let (status, answer) = self.try_get(path).await;
        assert_eq!(status, 200, "{path}: {answer}");
        answer
    }

    async fn post(&self, path: &str, body: Value) -> (u16, Value) {
        let request = http().post(format!("{}/api/v1/{path}", self.url));
        self.send(request.header("content-type", "application/json").body(body.to_string())).await
    }

    /// Returns how many things the control changed.
    async fn order(&self, path: &str, body: Value) -> Value {
        let (status, mut answer) = self.post(path, body).await;
        assert_eq!(status, 200, "{path}: {answer}");
        answer["changed"].take()
    }
}

fn column(page: &Value, name: &str) -> Value {
    page["rows"].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[tokio::test]
async fn users_have_their_roles_and_the_audit_their_names() {
    let broker = Broker::start().await;
    let config =
        format!("{USERS}{RECORDED}keep = '1h'\n[routes.env]\nshell = 'echo ${{ANN_TOKEN:-unset}}'");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    pipeline.set_env("ANN_TOKEN", "ann-old");
    let url = console_url(&pipeline.start_all().await.coordinator).await;
    let user = |token| Client { url: url.clone(), token };
    let (ann, bob) = (user("ann-new"), user("bob"));
    pipeline.post("env", "web", "env", "").await;
    assert_eq!(pipeline.outcome("env").await.output.as_deref(), Some("unset\n"));
    pipeline.post("job", "web", "kept", "").await;
    pipeline.outcome("kept").await;

    assert_eq!(user("ann-old").get("me").await, json!({ "name": "ann", "role": "operate" }));
    assert_eq!(user("ann").try_get("status").await.0, 401);
    let document = bob.get("openapi.json").await;
    let controls = document["paths"].as_object().unwrap().iter().filter_map(|(path, methods)| {
        let body = &methods.get("post")?["requestBody"]["content"]["application/json"]["schema"];
        Some((path.replace("/api/v1/", "").replace(['{', '}'], ""), &body["properties"]))
    });
    let mut refused = 0;
    for (path, fields) in controls {
        let mut body = json!({ "key": "web", "since": "1h", "as": "done", "to": 1, "version": "v", "index": 0 });
        body.as_object_mut().unwrap().retain(|name, _| fields.get(name).is_some());
        assert_eq!(bob.post(&path, body).await.0, 403, "{path}");
        refused += 1;
    }
    assert!(refused > 20);
    assert_eq!(bob.post("../command", json!({ "pause": { "key": "web" } })).await.0, 403);
    assert_eq!(bob.post("../query", json!("status")).await.0, 200);
    let (_, trial) = bob.post("replay", json!({ "id": "kept", "dry_run": true })).await;
    assert_eq!(trial["message"], "would replay 1 event");

    ann.order("keys/a%2Fb/pause", json!({ "for": "2h", "reason": "a freeze" })).await;
    let pause = bob.get("keys/-?key=a/b").await["pauses"][0].take();
    assert_eq!(pause["author"], json!({ "who": "ann", "claimed": false, "reason": "a freeze" }));
    assert!(pause["until"].is_string());
    user("shared").order("keys/-/pause?key=..", json!({})).await;
    ann.order("../command", json!({ "resume": { "key": ".." } })).await;
    let audit = bob.get("audit").await;
    assert_eq!(column(&audit, "who"), json!(["ann", "console", "ann"]));
    assert_eq!(audit["rows"][1]["target"], r#"key "..""#);

    pipeline.configure(&config.replace("users.bob", "# users.bob"));
    eventually("bob to be locked out", || async { bob.try_get("status").await.0 == 401 }).await;
}

#[tokio::test]
async fn a_program_reads_and_steers_a_pipeline_through_a_takeover() {
    let broker = Broker::start().await;
    let group = "[groups.db]\ncount = 1\nmax = 3\nstart.http.url = '$RECEIVER/up'\nstop.http.url = '$RECEIVER/down'";
    let config = format!("{RECORDED}keep = '1h'\nconcurrency = 4\ntenant = 'acme'\n{group}");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    let services = pipeline.start_all().await;
    let api = Client { url: console_url(&pipeline.coordinator().await).await, token: "none" };
    pipeline.receiver().answer(|call| Answer::status(if call.id == "bad" { 400 } else { 200 }));
    for id in ["first", "bad", "last"] {
        pipeline.post("job", "web", id, "").await;
        pipeline.outcome(id).await;
    }

    let page = api.get("history?key=web&limit=2&since=1h").await;
    assert_eq!(column(&page, "id"), json!(["last", "bad"]));
    assert_eq!(
        column(&api.get(&format!("history?key=web&from={}", page["next"])).await, "id"),
        json!(["first"])
    );
    assert_eq!(api.get("events?prefix=fir").await, json!(["first"]));
    assert_eq!(api.get("events/bad").await["outcomes"][0]["outcome"], "dead");
    assert_eq!(api.get("limits/job").await[0]["concurrency"], 4);
    let rules = api.get("routes/job").await["rules"].take();
    assert!(rules.as_array().unwrap().contains(&json!({ "key": "keep", "value": "\"1h\"" })));

    // None of these may be taken for "all".
    for body in
        [json!({}), json!({ "rout": "other" }), json!({ "route": "" }), json!({ "route": null })]
    {
        for path in ["dead/drop", "cancel", "pause", "replay"] {
            assert_eq!(api.post(path, body.clone()).await.0, 400, "{path} {body}");
        }
    }
    assert_eq!(api.post("dead/drop?route=other", json!({ "all": true })).await.0, 400);
    assert_eq!(api.post("dead/drop", json!({ "route": "other" })).await.0, 409);
    assert_eq!(api.post("replay", json!({ "route": "other", "since": "1h" })).await.0, 409);
    for path in ["routes/nowhere", "groups/nobody", "keys/a/b/c"] {
        assert_eq!(api.try_get(path).await.0, 404, "{path}");
    }
    assert_eq!(column(&api.get("dead?tenant=acme").await, "id"), json!(["bad"]));
    assert_eq!(api.order("dead/drop", json!({ "all": true })).await, 1);
    assert_eq!(
        api.order("replay", json!({ "key": "web", "since": "1h", "outcome": "done" })).await,
        2
    );
    pipeline
        .wait_for_outcomes(4, |it| it.outcome == OutcomeKind::Done && &*it.route == "job")
        .await;

    api.order("routes/job/pause", json!({})).await;
    pipeline.publish_all("job", (0..1100).map(|n| (format!("k{n}"), format!("e{n}"))), "").await;
    eventually("all to wait", || async { api.get("tenants").await["rows"][0]["waiting"] == 1100 })
        .await;
    assert_eq!(column(&api.get("keys?prefix=k10&after=k10&limit=1").await, "key"), json!(["k100"]));
    assert_eq!(api.order("events/e0/cancel", json!({})).await, 1);
    assert_eq!(api.order("cancel", json!({ "prefix": "k" })).await, 1099);
    api.order("routes/job/resume", json!({})).await;

    api.order("groups/db/scale", json!({ "by": 1 })).await;
    api.order("groups/db/deploy", json!({ "version": "v2" })).await;
    pipeline.run(&["group", "wait", "db"]).await.expect(0);
    assert_eq!(api.get("groups/db").await["members"][1]["version"], "v2");
    assert_eq!(api.order("groups/db/replace", json!({ "index": 1 })).await, 1);

    let arrivals = async || {
        let minutes = api.get("samples?step=minute").await;
        minutes.as_array().unwrap().iter().map(|it| it["arrived"].as_u64().unwrap()).sum::<u64>()
    };
    eventually("the charts to count every event", || async { arrivals().await >= 1103 }).await;
    services.coordinator.stop().await;
    eventually("a takeover", || async { api.try_get("status").await.1["takeovers"] == 1 }).await;
    assert!(arrivals().await >= 1103);
}
