//! The `publish` action.

use async_nats::{HeaderMap, jetstream::stream};
use futures_util::StreamExt;
use keylane_tests::{Reason, in_time};

use super::{Rig, expect_done, expect_failed};

fn route(mode: &str) -> String {
    format!(
        r#"
        [routes.job]
        publish = {{ subject = "target.{{{{ key }}}}", mode = "{mode}", headers = {{ X-Own = "mine" }} }}
        attempts = 2
        backoff = {{ min = "10ms", max = "10ms" }}
        "#
    )
}

#[tokio::test]
async fn jetstream_mode_is_done_only_once_a_stream_has_the_message() {
    let (rig, _) = Rig::with_executor(&route("jetstream")).await;
    expect_failed(&rig.outcome_of("job", "early", "").await, 2, "no stream takes target.early");
    let config = stream::Config {
        name: "TARGET".into(),
        subjects: vec!["target.>".into()],
        ..Default::default()
    };
    let target = rig.jetstream().await.create_stream(config).await.unwrap();

    expect_done(&rig.outcome_of("job", "one", &b"\xffraw"[..]).await);

    let message = target.get_raw_message(1).await.unwrap();
    assert_eq!((message.subject.as_str(), &*message.payload), ("target.one", &b"\xffraw"[..]));
    let header = |name: &str| message.headers.get(name).unwrap().as_str();
    assert_eq!(
        [header("Keylane-Id"), header("Keylane-Route"), header("X-Own")],
        ["one", "job", "mine"]
    );
    assert_eq!(header("Nats-Msg-Id"), header("Idempotency-Key"));
}

#[tokio::test]
async fn a_message_too_large_fails_for_good_and_the_next_goes_out() {
    let (rig, _) = Rig::with_executor(&route("core")).await;
    rig.ingest().await;
    let client = rig.broker.client().await;
    let mut messages = client.subscribe("target.>").await.unwrap();
    client.request("$JS.API.INFO", "".into()).await.unwrap();

    // The body alone would fit.
    rig.post("job", "key", "large", vec![b'x'; client.max_payload() - 10]).await;
    rig.post("job", "key", "small", "fits").await;

    expect_failed(&rig.outcome("large").await, 1, "max_payload");
    expect_done(&rig.outcome("small").await);
    assert_eq!(in_time("the message", messages.next()).await.unwrap().payload, "fits");
}

#[tokio::test]
async fn request_mode_takes_the_reply_as_its_result() {
    let (rig, _) = Rig::with_executor(&route("request")).await;
    expect_failed(&rig.outcome_of("job", "early", "").await, 2, "no responders on target.early");
    let client = rig.broker.client().await;
    let mut requests = client.subscribe("target.>").await.unwrap();
    client.request("$JS.API.INFO", "".into()).await.unwrap();
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            let mut headers = HeaderMap::new();
            if !request.payload.is_empty() {
                headers
                    .insert("Nats-Service-Error-Code", str::from_utf8(&request.payload).unwrap());
            }
            client
                .publish_with_headers(request.reply.unwrap(), headers, "pong".into())
                .await
                .unwrap();
        }
    });

    assert_eq!(expect_done(&rig.outcome_of("job", "fine", "").await), "pong");
    expect_failed(&rig.outcome_of("job", "busy", "503").await, 2, "503");
    expect_failed(&rig.outcome_of("job", "wrong", "400").await, 1, "400");
}

#[tokio::test]
async fn a_rendered_subject_may_reach_a_source_but_not_the_pipeline_s_own_streams() {
    let config = r#"
        [routes.job]
        publish = { subject = "keylane.{{ body }}" }
        [routes.next]
        shell = "cat"
    "#;
    let (rig, _) = Rig::with_executor(config).await;
    assert_eq!(rig.outcome_of("job", "stray", "history").await.reason, Some(Reason::Invalid));

    rig.publish("job", "key", "chained", "in.next").await;

    let next = rig.wait_for_outcomes(1, |outcome| &*outcome.route == "next").await.remove(0);
    assert_eq!((&*next.id, &*next.key, expect_done(&next)), ("chained", "key", "in.next"));
}
