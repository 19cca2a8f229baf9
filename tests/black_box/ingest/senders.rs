//! Senders' own ids, handshakes and keys, and waiting for outcomes.

use keylane_tests::{Answer, RECORDED, Reason, http};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::{accepted, answer, hmac_hex, ingest_alone, invalid, running, status};

#[tokio::test]
async fn a_redelivery_runs_once_and_a_handshake_not_at_all() {
    let config = r#"
        [sources]
        github.verify = { scheme = "github", secret = "s" }
        stripe.verify = { scheme = "stripe", secret = "s" }
        slack.verify = { scheme = "slack", secret = "s" }
        [routes]
        github.http.url = "$RECEIVER"
        stripe.http.url = "$RECEIVER"
        slack.http.url = "$RECEIVER"
        job.http.url = "$RECEIVER"
    "#;
    let (_broker, pipeline, _) = running(config).await;
    let now = jiff::Timestamp::now().as_second();
    let slack = |body: &'static str| {
        let signature = format!("v0={}", hmac_hex("s", format!("v0:{now}:{body}")));
        let request = pipeline.request("/in/slack").header("X-Slack-Request-Timestamp", now);
        request.header("X-Slack-Signature", signature).body(body)
    };
    let stripe = |time: i64| {
        let body = r#"{"id":"evt_1"}"#;
        let signature = format!("t={time},v1={}", hmac_hex("s", format!("{time}.{body}")));
        pipeline.request("/in/stripe").header("Stripe-Signature", signature).body(body)
    };
    let github = || {
        let request = pipeline.request("/in/github").header("X-GitHub-Delivery", "guid");
        request.header("X-Hub-Signature-256", format!("sha256={}", hmac_hex("s", "{}"))).body("{}")
    };

    let challenge = answer(slack(r#"{"type":"url_verification","challenge":"c"}"#)).await;
    assert_eq!(challenge, (200, json!({ "challenge": "c" })));
    assert_eq!(status(slack("ssl_check=1&token=t")).await, 200);
    let options = http().request(reqwest::Method::OPTIONS, pipeline.url("/in/job"));
    let leave = options.header("WebHook-Request-Origin", "grid.example").send().await.unwrap();
    assert_eq!(leave.headers()["webhook-allowed-origin"], "*");
    assert!(!leave.headers().contains_key("access-control-allow-origin"));
    assert_eq!(status(stripe(now - 3600)).await, 401);
    for again in 0..2 {
        assert_eq!(accepted(github()).await, "guid");
        assert_eq!(accepted(stripe(now + again)).await, "evt_1");
        assert_eq!(accepted(slack(r#"{"type":"event_callback","event_id":"Ev1"}"#)).await, "Ev1");
    }

    pipeline.wait_for_outcomes(3, |outcome| outcome.reason == Some(Reason::Duplicate)).await;
    pipeline.wait_for_outcomes(3, |outcome| outcome.reason.is_none()).await;
    assert_eq!((pipeline.outcomes().await.len(), pipeline.receiver().calls().len()), (6, 3));
}

#[tokio::test]
async fn a_cloud_event_is_one_event_in_any_of_three_forms() {
    let (_broker, pipeline, _) = running(RECORDED).await;
    let event = |id: &str| json!({ "specversion": "1.0", "source": "/shop", "id": id, "data": 1 });
    let typed = |form: &str, body: String| {
        let media_type = format!("application/{form}+json; charset=utf-8");
        pipeline.request("/in/job").header("Content-Type", media_type).body(body)
    };
    let batch = |body| typed("cloudevents-batch", body);

    let binary = pipeline.request("/in/job").header("ce-source", "/shop").header("ce-id", "1");
    assert_eq!(accepted(binary).await, "/shop#1");
    assert_eq!(accepted(typed("cloudevents", event("2").to_string())).await, "/shop#2");
    let all = answer(batch(json!([event("1"), event("2"), event("3")]).to_string())).await;
    assert_eq!(all, (202, json!({ "id": "/shop#1", "ids": ["/shop#1", "/shop#2", "/shop#3"] })));
    let named = batch(json!([event("4"), event("5")]).to_string()).header("Idempotency-Key", "k");
    assert_eq!(answer(named).await.1["ids"], json!(["k#0", "k#1"]));
    assert_eq!(answer(batch("[]".into())).await, (202, json!({ "id": null, "ids": [] })));
    invalid(&pipeline, batch("[{".into()), "batch cannot be read").await;
    invalid(&pipeline, batch(json!(vec![0; 10_001]).to_string()), "over 10000 events").await;

    pipeline.outcome("k#1").await;
    assert_eq!(pipeline.receiver().ids(), ["/shop#1", "/shop#2", "/shop#3", "k#0", "k#1"]);
    let third = pipeline.receiver().call("/shop#3").await;
    assert_eq!(third.header("content-type"), Some("application/cloudevents+json"));
    assert_eq!(third.json(), event("3"));
}

#[tokio::test]
async fn a_cloud_event_by_nats_runs_once_without_any_header() {
    let (broker, pipeline, _) = running(RECORDED).await;
    let event = json!({ "specversion": "1.0", "source": "/shop", "id": "1" }).to_string();

    for _ in 0..2 {
        broker.publish_raw(b"keylane.in.job", b"", event.as_bytes()).await;
    }

    pipeline.wait_for_outcomes(2, |_| true).await;
    assert_eq!(pipeline.receiver().ids(), ["/shop#1"]);
}

#[tokio::test]
async fn a_cloud_event_s_attributes_are_decoded_once_and_passed_on_as_sent() {
    let config = r#"
        [routes.job]
        key = "{{ headers['ce-subject'] }}"
        pass_headers = ["ce-*"]
        http.url = "$RECEIVER"
    "#;
    let (_broker, pipeline, _) = running(config).await;
    let sent = "caf%C3%A9%20%2541";

    let id = accepted(pipeline.request("/in/job").header("ce-subject", sent)).await;

    let call = pipeline.receiver().call(&id).await;
    assert_eq!((&*call.key, call.header("ce-subject")), ("café %41", Some(sent)));
}

#[tokio::test]
async fn an_idempotency_key_in_quotes_is_the_same_id() {
    let (_broker, pipeline, _) = running(RECORDED).await;

    for key in ["x", "\"x\""] {
        assert_eq!(accepted(pipeline.request("/in/job").header("Idempotency-Key", key)).await, "x");
    }

    pipeline.wait_for_outcomes(2, |_| true).await;
    assert_eq!(pipeline.receiver().ids(), ["x"]);
}

#[tokio::test]
async fn lines_of_json_are_split_and_gitlab_s_times_are_versions_and_delays() {
    let config = r#"
        [routes.job]
        split = "body"
        version = "item.at"
        delay = "{{ item.at }}"
        http.url = "$RECEIVER"
    "#;
    let (_broker, pipeline, _) = running(config).await;
    let lines = |id: &str, times: &[&str]| {
        let body: String = times.iter().map(|at| format!("{}\n", json!({ "at": at }))).collect();
        let request = pipeline.request("/in/job").header("Keylane-Id", id);
        request.header("Content-Type", "application/x-ndjson").body(body)
    };

    accepted(lines("one", &["2020-01-31 10:00:05 UTC"])).await;
    accepted(lines("two", &["2020-01-31 12:00:04 +0200", "2020-01-31 12:00:09 +0200"])).await;
    invalid(&pipeline, lines("bad", &[]).body("{}\n{oops\n"), "line 2").await;

    assert_eq!(pipeline.outcome("two#0").await.reason, Some(Reason::Stale));
    let last = pipeline.receiver().call("two#1").await;
    assert_eq!(last.json(), json!({ "at": "2020-01-31 12:00:09 +0200" }));
    assert_eq!(pipeline.receiver().ids(), ["one#0", "two#1"]);
}

#[tokio::test]
async fn any_text_is_a_key_of_its_own_by_url_or_by_header() {
    let (_broker, pipeline, _) = running(RECORDED).await;
    let longest = "k".repeat(1024);
    let keys = [
        "a b",
        "a+b",
        "a%20b",
        "100%",
        "a/b/",
        "a.b",
        "*",
        ">",
        " ",
        "ключ 🔑",
        "a\r\nb",
        &longest,
    ];
    for (index, key) in keys.into_iter().enumerate() {
        pipeline.post("job", key, &format!("url-{index}"), "").await;
        let mut headers = async_nats::HeaderMap::new();
        headers.insert("Keylane-Key", utf8_percent_encode(key, NON_ALPHANUMERIC).to_string());
        headers.insert("Nats-Msg-Id", format!("nats-{index}"));
        let jetstream = pipeline.jetstream().await;
        let ack = jetstream.publish_with_headers("keylane.in.job", headers, "".into()).await;
        ack.unwrap().await.unwrap();
    }
    for (index, key) in keys.into_iter().enumerate() {
        for way in ["url", "nats"] {
            assert_eq!(pipeline.receiver().call(&format!("{way}-{index}")).await.key, key);
        }
    }
}

#[tokio::test]
async fn what_passes_a_limit_is_a_dead_letter_that_says_which() {
    let (_broker, pipeline, _) = running(RECORDED).await;
    let (long, post) = ("k".repeat(1025), |path: &str| pipeline.request(path));

    invalid(&pipeline, post(&format!("/in/job/{long}")), "the key is 1025 bytes").await;
    invalid(&pipeline, post("/in/job").header("Keylane-Id", &long), "the id is 1025 bytes").await;
    invalid(&pipeline, post("/in/job/caf%E9"), "not UTF-8").await;
    invalid(&pipeline, post("/in/job").header("X-Large", "v".repeat(70_000)), "headers").await;
    invalid(&pipeline, post("/in/a.b%20c"), "cannot be a source").await;
    invalid(&pipeline, post("/in/"), "cannot be a source").await;

    let too_large = post("/in/job").header("X-Large", "v".repeat(200_000));
    assert_eq!(too_large.send().await.unwrap().status(), 431);
    assert_eq!(status(http().put(pipeline.url("/in/other"))).await, 202);
    assert_eq!(status(post("/job")).await, 404);
    assert_eq!(status(http().get(pipeline.url("/in/job"))).await, 405);
    assert!(pipeline.receiver().calls().is_empty());
}

#[tokio::test]
async fn a_wait_gives_one_outcome_per_route_and_element() {
    let each = "[routes.each]\nsource = \"job\"\nsplit = \"body\"\nhttp.url = \"$RECEIVER\"";
    let (_broker, pipeline, _) = running(&format!("{RECORDED}\n{each}")).await;
    pipeline.receiver().answer(|call| Answer::status(if call.id == "a#1" { 400 } else { 200 }));
    let send = |id, wait| {
        pipeline.request(&format!("/in/job?wait={wait}")).header("Keylane-Id", id).body("[1,2]")
    };

    // The second time it is a duplicate, and gets its original's.
    for wait in ["2m", "true"] {
        let (status, outcomes) = answer(send("a", wait)).await;
        let ended = outcomes.as_array().unwrap().iter();
        let mut ended: Vec<_> = ended.map(|o| format!("{} {}", o["id"], o["outcome"])).collect();
        ended.sort();
        assert_eq!(status, 200);
        assert_eq!(ended, [r#""a" "done""#, r#""a#0" "done""#, r#""a#1" "dead""#]);
    }

    let _gate = pipeline.receiver().hold(|_| true);
    assert_eq!(accepted(send("b", "50ms")).await, "b");
    assert_eq!(
        accepted(send("c", "1h").header("Keylane-Cause", "00000000000000ff/job")).await,
        "c"
    );
    assert_eq!(accepted(send("d", "false")).await, "d");
    assert_eq!(status(send("e", "soon")).await, 400);
}

#[tokio::test]
async fn a_wait_outlasts_a_broker_that_starts_late() {
    let (broker, pipeline, ingest) = ingest_alone(RECORDED).await;
    let start = async {
        ingest.logged("spooling events to disk").await;
        broker.up().await;
        tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
    };
    let ((status, outcomes), ()) = tokio::join!(answer(pipeline.request("/in/job?wait=2m")), start);
    assert_eq!((status, &outcomes[0]["outcome"]), (200, &json!("done")));
}
