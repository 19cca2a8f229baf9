//! Mistakes in a config, and events that no route can use.

use keylane_tests::{Broker, OutcomeKind, Pipeline, RECORDED, Reason};

#[tokio::test]
async fn a_config_mistake_exits_2_with_file_line_and_hint() {
    let broker = Broker::down();
    let config = "[routes.job]\nexec = ['true']\natempts = 3\n";
    let pipeline = Pipeline::new(&broker.url(), config).await;
    for command in ["check", "ingest", "coordinator", "executor", "dev"] {
        let output = pipeline.run(&[command]).await.expect(2);
        output.says("keylane.toml:3").says("atempts").says("attempts");
    }
}

#[tokio::test]
async fn a_config_with_a_byte_order_mark_and_crlf_runs() {
    let broker = Broker::start().await;
    let config = format!("\u{feff}{}", RECORDED.trim_start().replace('\n', "\r\n"));
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    pipeline.start_all().await;
    pipeline.post("job", "web", "first", "").await;
    pipeline.check_all_done().await;
}

#[tokio::test]
async fn an_event_that_no_route_can_use_is_a_dead_letter_that_says_why() {
    let broker = Broker::start().await;
    let config = format!("{RECORDED}key = '{{{{ body.service }}}}'");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    pipeline.start_all().await;
    let long_key = format!(r#"{{"service":"{}"}}"#, "x".repeat(2000));
    let cases = [
        ("nowhere", b"{}".to_vec(), Reason::Unrouted, "nowhere"),
        ("job", b"{}".to_vec(), Reason::Invalid, "body.service"),
        ("job", br#"{"service":"#.to_vec(), Reason::Invalid, "body"),
        ("job", vec![0xff, 0, 0xfe], Reason::Invalid, "body"),
        ("job", long_key.into_bytes(), Reason::Invalid, "key"),
    ];

    for (n, (source, body, ..)) in cases.iter().enumerate() {
        pipeline.post(source, "web", &format!("http-{n}"), body.clone()).await;
        pipeline.publish(source, "web", &format!("nats-{n}"), body.clone()).await;
    }
    pipeline.publish("job", "web", "good", r#"{"service":"web"}"#).await;

    assert_eq!(pipeline.outcome("good").await.outcome, OutcomeKind::Done);
    for (n, (.., reason, says)) in cases.iter().enumerate() {
        for way in ["http", "nats"] {
            let dead = pipeline.outcome(&format!("{way}-{n}")).await;
            assert_eq!(dead.reason, Some(*reason), "{dead:?}");
            assert!(dead.detail.as_ref().unwrap().contains(says), "{dead:?}");
        }
    }
    assert_eq!(pipeline.json(&["dead", "list"]).await.as_array().unwrap().len(), 2 * cases.len());
    assert_eq!(pipeline.receiver().ids(), ["good"]);
}

#[tokio::test]
async fn rubbish_on_the_internal_subjects_stalls_nothing() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    pipeline.start_all().await;

    for subject in ["ingest", "control.results", "control.commands", "work.default.0"] {
        for body in [&b""[..], b"\x01\xff\xff\xff\xff\xff\xff\xff\xff\xff", b"hello"] {
            let ack = broker.publish_raw(format!("keylane.{subject}").as_bytes(), b"", body).await;
            assert!(ack["error"].is_null(), "{ack}");
        }
    }
    pipeline.publish("job", "web", "good", "").await;

    assert_eq!(pipeline.outcome("good").await.outcome, OutcomeKind::Done);
}
