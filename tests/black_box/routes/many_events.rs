//! One message or request that holds many events.

use async_nats::{HeaderMap, jetstream::stream::Config};
use keylane_tests::Reason;
use serde_json::json;

use super::{Rig, route};

const MANY: &str = "application/x-keylane-events";

fn lines(way: &str) -> String {
    let large = json!({"id": format!("{way}-large"), "body": "x".repeat(100_000)});
    format!(
        "{{\"id\": \"{way}-json\", \"body\": {{\"n\": 1.50}}}}\r\nnot json\n\n{large}\n\
         {{\"id\": \"{way}-json\"}}\n{{\"key\": \"own\", \"body_base64\": \"/wA=\"}}\n"
    )
}

async fn publish(rig: &Rig, subject: &'static str, id: &str, body: String) {
    let mut headers = HeaderMap::new();
    headers.insert("Content-Type", MANY);
    headers.insert("Keylane-Id", id);
    let sent = rig.jetstream().await.publish_with_headers(subject, headers, body.into());
    sent.await.unwrap().await.unwrap();
}

#[tokio::test]
async fn each_line_is_an_event_by_http_by_nats_and_through_a_bridge() {
    let bridge = "[sources.job]\nstream = 'ORDERS'\nstart = 'all'\n".to_owned();
    let mut rig = Rig::start(&[bridge, route("job", "")]).await;
    let orders =
        Config { name: "ORDERS".into(), subjects: vec!["orders".into()], ..Config::default() };
    rig.jetstream().await.create_stream(orders).await.unwrap();
    rig.run(&["pause", "--route", "job"]).await.expect(0);

    let post = rig.request("/in/job/web").header("Content-Type", MANY).header("Keylane-Id", "http");
    let answer = post.body(lines("http")).send().await.unwrap().text().await.unwrap();
    let ids = json!(["http-json", "http#1", "http-large", "http-json", "http#4"]);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&answer).unwrap()["ids"], ids);
    publish(&rig, "keylane.in.job.web", "nats", lines("nats")).await;
    publish(&rig, "keylane.in.job.web", "empty", String::new()).await;
    publish(&rig, "orders", "bridge", lines("bridge")).await;
    rig.wait_for_outcomes(3, |it| it.reason == Some(Reason::Duplicate)).await;
    // The next leader has to read each line again from where it is stored.
    rig.take_over().await;
    rig.run(&["resume", "--route", "job"]).await.expect(0);

    rig.wait_for_outcomes(15, |_| true).await;
    for (way, key) in [("http", "web"), ("nats", "web"), ("bridge", "orders")] {
        let mut calls = rig.receiver().calls_where(|call| call.id.starts_with(way));
        calls.sort_by_key(|call| call.key == "own");
        let seen = Vec::from_iter(calls.iter().map(|call| (&*call.key, &call.body[..])));
        assert!(
            seen == [(key, &b"{\"n\": 1.50}"[..]), (key, &[b'x'; 100_000]), ("own", b"\xff\0")],
            "{way}"
        );
        let bad = rig.outcome(&format!("{way}#1")).await;
        assert!(bad.reason == Some(Reason::Invalid) && bad.detail.unwrap().contains("line 2"));
    }
}

#[tokio::test]
async fn send_puts_many_lines_in_a_message_and_each_is_as_if_sent_alone() {
    let rig = Rig::start(&[route("job", "pass_headers = ['x-team']")]).await;
    let mut input = Vec::from_iter((1..=500).flat_map(|n| format!("{n}\n").into_bytes()));
    input.extend(b"\xff\"\n");
    let args = [
        "send",
        "job",
        "web",
        "--lines",
        "--id",
        "run",
        "--wait",
        "-H",
        "X-Team: a",
        "-H",
        "Content-Type: text/csv",
    ];

    rig.run_with_stdin(&args, &input).await.expect(0);

    let calls = rig.receiver().calls();
    assert_eq!(
        Vec::from_iter(calls.iter().flat_map(|call| [&call.body[..], b"\n"].concat())),
        input
    );
    let last = &calls[500];
    assert_eq!((&*last.id, &*last.key), ("run-501", "web"));
    assert_eq!([last.header("x-team"), last.header("content-type")], [Some("a"), Some("text/csv")]);
    assert!(rig.stream_state("INBOX").await.last_sequence < 250);
}

#[tokio::test]
async fn an_atomic_batch_counts_only_once_it_is_committed() {
    let rig = Rig::start(&[route("job", "")]).await;
    let client = rig.jetstream().await.client();
    // CI runs on a broker without them too, so that is no reason to fail there.
    if !client.is_server_compatible(2, 12, 0) {
        return;
    }
    let headers = |batch: &str, number: u32| {
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Batch-Id", batch);
        headers.insert("Nats-Batch-Sequence", number.to_string());
        headers.insert("Keylane-Id", format!("{batch}-{number}"));
        if number == 3 {
            headers.insert("Nats-Batch-Commit", "1");
        }
        headers
    };

    for (batch, number) in [("open", 1), ("open", 2), ("whole", 1), ("whole", 2), ("whole", 3)] {
        let sent =
            client.request_with_headers("keylane.in.job.web", headers(batch, number), "".into());
        let answer = String::from_utf8(sent.await.unwrap().payload.into()).unwrap();
        assert!(!answer.contains("error"), "{answer}");
    }

    rig.outcome("whole-3").await;
    assert_eq!(rig.ran("job"), ["whole-1", "whole-2", "whole-3"]);
}
