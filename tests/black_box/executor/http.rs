//! The `http` action.

use std::time::Duration;

use keylane_tests::{Answer, Port, RECORDED};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::{Rig, expect_done, expect_failed};

#[tokio::test]
async fn a_request_carries_the_body_and_every_header() {
    let config = r#"
        [routes.job]
        key = "{{ body.name }}"
        http = { url = "$RECEIVER/a/{{ key }}?q={{ key }}", method = "PUT", headers = { X-Id = "is {{ id }}" } }
        [routes.twin]
        source = "job"
        http = { url = "$RECEIVER/twin", body = "" }
    "#;
    let (rig, _) = Rig::with_executor(config).await;
    let body = r#"{ "name": "ü /&?" }"#;

    rig.publish("job", "key", "one", body).await;

    let call = rig.receiver().wait_for(1, |call| call.route == "job").await.remove(0);
    assert_eq!((call.method.as_str(), call.text()), ("PUT", body));
    assert_eq!(call.uri, "/a/%C3%BC%20%2F%26%3F?q=%C3%BC%20%2F%26%3F");
    for (name, value) in [
        ("content-length", &*body.len().to_string()),
        ("keylane-id", "one"),
        ("keylane-key", "%C3%BC%20/&?"),
        ("keylane-subject", "keylane.in.job.key"),
        ("keylane-attempt", "1"),
        ("keylane-slot", "0"),
        ("x-id", "is one"),
    ] {
        assert_eq!(call.header(name), Some(value), "{name}");
    }
    assert!(call.seq > 0 && call.fence > 0 && call.header("keylane-cause").is_some());
    let twin = rig.receiver().wait_for(1, |call| call.route == "twin").await.remove(0);
    assert_eq!(twin.header("content-length"), Some("0"));
    assert_ne!(twin.header("idempotency-key"), call.header("idempotency-key"));
}

#[tokio::test]
async fn the_status_decides_on_another_attempt() {
    let (rig, _) = Rig::with_executor(&format!("{RECORDED}attempts = 2")).await;
    rig.receiver().answer(|call| {
        let answer = Answer::status(call.id.parse().unwrap()).header("location", "/elsewhere");
        answer.body("x".repeat(5 << 20))
    });
    assert_eq!(expect_done(&rig.outcome_of("job", "202", "").await), "x".repeat(2048));
    for status in ["400", "410", "413", "415", "422"] {
        expect_failed(&rig.outcome_of("job", status, "").await, 1, status);
    }
    for status in ["307", "404", "500"] {
        expect_failed(&rig.outcome_of("job", status, "").await, 2, status);
    }
    assert!(rig.receiver().calls().iter().all(|call| call.uri == "/job"));
}

#[tokio::test]
async fn a_success_counts_whatever_headers_come_with_it() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let config = format!("routes.job = {{ http.url = '{url}', attempts = 1 }}");
    let (rig, _) = Rig::with_executor(&config).await;
    let many: String = (0..1000).map(|number| format!("X-{number}: 1\r\n")).collect();
    for (id, headers) in [("many", &*many), ("odd", "A: 1\r\n 2\r\nB : 3\r\nno colon\r\n")] {
        rig.publish("job", id, id, "").await;
        let mut socket = BufReader::new(listener.accept().await.unwrap().0).lines();
        while !socket.next_line().await.unwrap().unwrap().is_empty() {}

        let answer = format!("HTTP/1.1 200 OK\r\n{headers}Connection: close\r\n\r\nfine");
        socket.into_inner().write_all(answer.as_bytes()).await.unwrap();

        assert_eq!(expect_done(&rig.outcome(id).await), "fine");
    }
}

#[tokio::test]
async fn a_trace_travels_whole_if_its_traceparent_is_valid_and_else_not_at_all() {
    let config = format!(
        "{RECORDED}pass_headers = ['trace*']\n[routes.first]\nshell = 'keylane send job --id $KEYLANE_ID'"
    );
    let (rig, _) = Rig::with_executor(&config).await;
    rig.ingest().await;
    let valid = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let whole = [Some(valid), Some("a=1,b=2"), Some("user=7")];
    for (source, id, parent, expected) in [
        ("job", "valid", valid, whole),
        ("first", "by-a-command", valid, whole),
        ("job", "invalid", &valid[1..], [None; 3]),
    ] {
        let request = rig.request(&format!("/in/{source}")).header("Keylane-Id", id);
        let request = request.header("tracestate", "a=1").header("tracestate", "b=2");
        request.header("traceparent", parent).header("baggage", "user=7").send().await.unwrap();

        let call = rig.receiver().call(id).await;

        let seen = ["traceparent", "tracestate", "baggage"].map(|name| call.header(name));
        assert_eq!(seen, expected, "{id}");
    }
}

#[tokio::test]
async fn a_retry_keeps_its_idempotency_key_and_honours_retry_after() {
    let (rig, _) = Rig::with_executor(RECORDED).await;
    rig.receiver().answer(|call| match call.attempt {
        1 => Answer::status(429).header("retry-after", "1"),
        _ => Answer::ok(),
    });

    expect_done(&rig.outcome_of("job", "one", "").await);

    let [first, second] = &rig.receiver().calls()[..] else { panic!("not two calls") };
    assert_eq!(first.header("idempotency-key").unwrap(), second.header("idempotency-key").unwrap());
    assert!(second.started - first.started >= Duration::from_millis(900));
}

#[tokio::test]
async fn a_time_out_hangs_up() {
    let (rig, _) = Rig::with_executor(&format!("{RECORDED}timeout = '1s'\nattempts = 1")).await;
    let _never = rig.receiver().hold(|_| true);
    expect_failed(&rig.outcome_of("job", "one", "").await, 1, "timed out after 1s");
    rig.receiver().wait_for(1, |call| call.ended.is_some()).await;
}

#[tokio::test]
async fn a_secret_url_reaches_no_outcome_or_log() {
    let config = r#"
        [routes.job]
        http = { url = { file = "url" } }
        attempts = 1
    "#;
    let rig = Rig::new(config).await;
    rig.write("url", format!("{}/hooks/t0ps3cr3t-path\n", rig.receiver().url()));
    rig.receiver().answer(|call| Answer::status(404).body(format!("no {} here", call.uri)));
    let executor = rig.executor("first").await;

    let quoted = rig.outcome_of("job", "quoted", "").await;
    let closed = Port::reserve();
    rig.write("url", format!("http://{}/hooks/t0ps3cr3t-path", closed.addr()));
    let refused = rig.outcome_of("job", "refused", "").await;

    assert_eq!(quoted.output.as_deref(), Some("no [secret] here"));
    expect_failed(&refused, 1, "refused");
    assert!(!format!("{refused:?}{}", executor.stderr()).contains("t0ps3cr3t"));
}

#[tokio::test]
async fn a_signed_request_passes_a_standard_webhooks_check() {
    let config = r#"
        [sources.inner]
        verify = { scheme = "standard", secret = "whsec_c2VjcmV0LWtleQ==" }
        [routes.inner]
        shell = "cat"
        [routes.job]
        http = { url = { file = "url" }, sign = ["b2xk", { file = "key" }], body = "to {{ key }}" }
        attempts = 1
    "#;
    let rig = Rig::new(config).await;
    rig.ingest().await;
    rig.write("url", rig.url("/in/inner"));
    rig.write("key", "whsec_d3Jvbmcta2V5");
    rig.executor("first").await;
    expect_failed(&rig.outcome_of("job", "forged", "").await, 1, "401");

    rig.write("key", "whsec_c2VjcmV0LWtleQ");
    rig.publish("job", "web", "signed", "").await;

    let inner = rig.wait_for_outcomes(1, |outcome| &*outcome.route == "inner").await;
    assert_eq!(expect_done(&inner[0]), "to web");
}
