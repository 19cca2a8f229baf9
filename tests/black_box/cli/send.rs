//! `keylane send`.

use keylane_tests::{Answer, Broker, Pipeline, RECORDED};

use super::running;

#[tokio::test]
async fn key_id_headers_and_body_arrive_untouched() {
    let (_broker, pipeline) = running(RECORDED).await;
    let (key, body) = ("a.b *> 50%25 ключ", b"\xff\xfe\0\r\n");
    let args = [
        "send",
        "job",
        key,
        "--id",
        " 1 ",
        "-H",
        "Content-Type: image/png",
        "-H",
        "Nats-Rollup: all",
    ];
    assert_eq!(pipeline.run_with_stdin(&args, body).await.expect(0).stdout, " 1 \n");
    assert_eq!(&*pipeline.outcome(" 1 ").await.key, key);
    let call = &pipeline.receiver().calls()[0];
    assert_eq!((&call.body[..], call.header("content-type")), (&body[..], Some("image/png")));

    assert_eq!(pipeline.json(&["send", "job", "-H", "Idempotency-Key: own"]).await["id"], "own");
}

#[tokio::test]
async fn wait_reports_the_outcomes_and_fails_for_a_dead_one() {
    let (_broker, pipeline) = running(RECORDED).await;
    pipeline.receiver().answer(|call| Answer::status(if call.text() == "bad" { 400 } else { 200 }));
    let _gate = pipeline.receiver().hold(|call| call.text() == "slow");
    assert_eq!(pipeline.json(&["send", "job", "-d", "good", "--wait"]).await[0]["outcome"], "done");
    pipeline.run(&["send", "job", "-d", "bad", "--wait"]).await.expect(1).says("dead (failed)");
    pipeline
        .run(&["send", "jobs", "--wait"])
        .await
        .expect(1)
        .says("Did you mean job?")
        .says("unrouted");
    let slow = pipeline.run(&["send", "job", "-d", "slow", "--wait", "--timeout", "10ms"]).await;
    slow.expect(1).says("is stored").says("timed out");

    let lines =
        pipeline.run_with_stdin(&["send", "job", "k", "--lines", "--wait"], "a\nbad\nc\n").await;
    lines.expect(1).says("Sent 3 events; 1 dead.");
}

#[tokio::test]
async fn lines_arrive_in_order_and_a_second_run_repeats_none() {
    let (_broker, pipeline) = running(&format!("{RECORDED}batch = {{ size = 500 }}")).await;
    let text: String = (0..1000).map(|number| format!("{number}\r\n")).collect();
    let utf16: Vec<u8> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let args = ["send", "job", "web", "--lines", "--id", "import", "--wait"];
    for input in [utf16, text.into_bytes()] {
        pipeline.run_with_stdin(&args, input).await.expect(0).says("Sent 1000 events");
    }
    let calls = pipeline.receiver().calls();
    let got = calls.iter().flat_map(|call| call.json().as_array().unwrap().clone());
    let got: Vec<u64> =
        got.map(|line| line.to_string().trim_matches('"').parse().unwrap()).collect();
    assert_eq!(got, Vec::from_iter(0..1000));
}

#[tokio::test]
async fn an_action_that_signals_its_own_key_and_waits_does_not_deadlock() {
    let inner = r#"keylane send job "$KEYLANE_KEY" --id inner --wait"#;
    let (_broker, pipeline) =
        running(&format!("{RECORDED}[routes.outer]\nshell = '{inner}'")).await;
    pipeline.run(&["send", "outer", "web", "--wait"]).await.expect(0);
    let call = pipeline.receiver().call("inner").await;
    assert!(call.header("keylane-cause").unwrap().ends_with("/outer/job"));
}

#[tokio::test]
async fn a_body_past_max_payload_is_sent_to_http() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let large = "x".repeat(1 << 20);
    pipeline.run_with_stdin(&["send", "job"], &large).await.expect(1).says("over HTTP");
    let lines =
        pipeline.run_with_stdin(&["send", "job", "--lines"], format!("a\nb\n{large}\nd")).await;
    lines.expect(1).says("stored 2 events").says("line 3");
    assert_eq!(pipeline.stream_state("INBOX").await.messages, 2);
}

#[tokio::test]
async fn without_a_config_no_pipeline_is_created() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    std::fs::remove_file(pipeline.path("keylane.toml")).unwrap();
    pipeline.run(&["send", "job"]).await.expect(1).says("no pipeline");
}
