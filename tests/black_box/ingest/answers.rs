//! Senders that need another method, a handshake or an answer of their own.

use keylane_tests::{Pipeline, RECORDED, Signal, eventually, http};
use serde_json::json;

use super::{accepted, hmac_hex, ingest_alone, running};

const CONFIG: &str = r#"
[sources.shop]
verify = { scheme = "hmac", header = "X-Sig", secret = "s" }
handshake = { when = "query.challenge is defined", body = "{{ query.challenge }}" }
[sources.grid]
token = "t"
handshake.when = "body[0].eventType == 'validation'"
handshake.body = '{"validationResponse": {{ body[0].code | tojson }}}'
handshake.content_type = "application/json"
[sources.build]
token = "secret-t"
token_header = "X-Build"
methods = ["GET", "POST"]
answer = { status = 201, body = "queued {{ id }} for {{ query.job }}" }
[sources.slack]
verify = { scheme = "slack", secret = "s" }
[routes]
shop.http.url = "$RECEIVER"
grid.http.url = "$RECEIVER"
build.http = { url = "$RECEIVER", body = "{{ [headers, query] }}" }
slack.http.url = "$RECEIVER"
"#;

async fn told(request: reqwest::RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

/// Waits for the event `last`, behind which nothing was sent, and expects that only it was stored.
async fn assert_only(pipeline: &Pipeline, last: &str) {
    pipeline.outcome(last).await;
    let status = pipeline.json(&["status"]).await;
    assert_eq!((&status["waiting"], &status["running"]), (&json!(0), &json!(0)));
    assert_eq!(pipeline.outcomes().await.len(), 1);
    assert_eq!(pipeline.receiver().ids(), [last]);
}

#[tokio::test]
async fn a_handshake_needs_the_token_but_no_signature_and_runs_nothing() {
    let (_broker, pipeline, _) = running(CONFIG).await;
    let (get, post) = (|path| http().get(pipeline.url(path)), |path| pipeline.request(path));
    let validation = r#"[{"eventType":"validation","code":"a\"b"}]"#;

    let echo = get("/in/shop?challenge=%3Cb%3E").send().await.unwrap();
    assert_eq!(echo.headers()["content-type"], "text/plain; charset=utf-8");
    assert_eq!(echo.headers()["x-content-type-options"], "nosniff");
    assert_eq!((echo.status().as_u16(), echo.text().await.unwrap()), (200, "<b>".into()));
    assert_eq!(told(post("/in/shop?challenge=c")).await, (200, "c".into()));
    let grid = post("/in/grid?token=t").body(validation).send().await.unwrap();
    assert_eq!(grid.headers()["content-type"], "application/json");
    assert_eq!(grid.text().await.unwrap(), r#"{"validationResponse": "a\"b"}"#);
    assert_eq!(told(http().head(pipeline.url("/in/shop"))).await, (200, String::new()));

    for (expected, request) in [
        (405, get("/in/shop")),
        (401, post("/in/shop")),
        (401, post("/in/shop?challenge=c").header("X-Sig", hmac_hex("other", ""))),
        (401, post("/in/shop?challenge=c").body("x".repeat(9000))),
        (401, post("/in/grid").body(validation)),
        (400, post("/in/grid?token=t").body(r#"[{"eventType":"validation"}]"#)),
    ] {
        let (status, body) = told(request).await;
        assert_eq!(status, expected, "{body}");
    }
    // `when` fails on this body, which must not lose the event.
    assert_only(&pipeline, &accepted(post("/in/grid?token=t").body("[{")).await).await;
}

#[tokio::test]
async fn a_source_has_its_own_methods_token_header_and_answer() {
    let (_broker, pipeline, services) = running(CONFIG).await;
    let send = |method: &str, query: &str, id: &str| {
        let url = pipeline.url(&format!("/in/build?{query}"));
        http().request(method.parse().unwrap(), url).header("Keylane-Id", id)
    };
    let with_token = |method, query, id| send(method, query, id).header("X-Build", "secret-t");

    assert_eq!(told(send("GET", "job=web", "x").header("X-Build", "wrong")).await.0, 401);
    let put = with_token("PUT", "job=web", "x").send().await.unwrap();
    assert_eq!(put.status(), 405);
    assert_eq!(put.headers()["allow"], "GET, POST, OPTIONS, HEAD");
    assert_eq!(told(with_token("HEAD", "job=web", "x")).await.0, 200);
    assert_eq!(told(with_token("GET", "job=web", "a")).await, (201, "queued a for web".into()));
    assert_eq!(told(with_token("POST", "", "b")).await, (201, String::new()));
    services.ingest.logged("cannot render the body of `answer`").await;
    let (status, outcomes) = told(with_token("GET", "job=web&wait=2m", "c")).await;
    assert!(status == 200 && outcomes.contains("\"done\""), "{status} {outcomes}");

    assert_eq!(pipeline.receiver().ids(), ["a", "b", "c"]);
    let first = pipeline.receiver().call("a").await;
    assert_eq!(first.json()[1], json!({ "job": "web" }));
    assert!(!first.text().contains("secret-t"), "{}", first.text());
}

#[tokio::test]
async fn an_answer_follows_a_reload_and_is_given_for_a_spooled_event() {
    let (broker, pipeline, ingest) = ingest_alone(RECORDED).await;
    let first = accepted(pipeline.request("/in/job")).await;

    pipeline.configure(&format!("[sources.job]\nanswer.body = 'ok'\n{RECORDED}"));
    ingest.signal(Signal::HUP);
    eventually("the new answer", || async {
        let answer = told(pipeline.request("/in/job").header("Keylane-Id", "b")).await;
        if answer == (200, "ok".into()) { Ok(()) } else { Err(answer) }
    })
    .await;
    let last = told(pipeline.request("/in/job").header("Keylane-Id", "c")).await;
    assert_eq!(last, (200, "ok".into()));

    broker.up().await;
    tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
    pipeline.outcome("c").await;
    assert_eq!(pipeline.receiver().ids(), [&first, "b", "c"]);
}

#[tokio::test]
async fn slack_s_certificate_check_is_unsigned_and_a_command_gets_an_empty_200() {
    let (_broker, pipeline, _) = running(CONFIG).await;
    let now = jiff::Timestamp::now().as_second();
    let unsigned = |body: &'static str| pipeline.request("/in/slack").body(body);
    let signed = |body, id| {
        let signature = format!("v0={}", hmac_hex("s", format!("v0:{now}:{body}")));
        let request = unsigned(body).header("X-Slack-Request-Timestamp", now);
        request.header("X-Slack-Signature", signature).header("Keylane-Id", id)
    };
    let (command, click) = ("team_id=T&command=%2Fdeploy&text=ssl_check%3D1", "payload=%7B%7D");

    assert_eq!(told(unsigned("ssl_check=1&token=t")).await.0, 200);
    assert_eq!(told(unsigned("command=%2Fdeploy&ssl_check=1")).await.0, 200);
    assert_eq!(told(unsigned(command)).await.0, 401);
    assert_eq!(told(signed(command, "command")).await, (200, String::new()));
    assert_only(&pipeline, "command").await;

    assert_eq!(told(signed(click, "click")).await, (200, String::new()));
    assert_eq!(pipeline.receiver().call("click").await.text(), click);
}

#[tokio::test]
async fn try_shows_a_handshake_s_answer() {
    let pipeline = Pipeline::without_broker(CONFIG).await;
    let tried = pipeline.run(&["try", "shop", "-d", "", "--query", "challenge=c"]).await;
    tried.expect(0).says("handshake").says("answered with \"c\"");
    assert_eq!(pipeline.json(&["try", "shop", "-d", ""]).await[0]["result"], "matched");
}
