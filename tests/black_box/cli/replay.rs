//! `keep` and `replay`.

use keylane_tests::{Answer, Broker, OutcomeKind, Pipeline, RECORDED};

#[tokio::test]
async fn kept_events_run_again_whole_and_in_order_after_a_takeover() {
    let broker = Broker::start().await;
    let deploy = "[routes.deploy]\nhttp.url = '$RECEIVER/deploy'\nversion = 'body'\nkeep = '1h'";
    let config = format!("{RECORDED}keep = '7d'\n{deploy}\n[routes.plain]\nshell = 'true'");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    let services = pipeline.start_all().await;
    let (receiver, run) = (pipeline.receiver(), async |line: &str| {
        pipeline.run(&Vec::from_iter(line.split(' '))).await
    });
    receiver.answer(|call| if call.id == "b" { Answer::status(400) } else { Answer::ok() });
    let large = Vec::from_iter((0..600_000u32).map(|n| (n % 251) as u8));
    run("pause web").await.expect(0);
    for (id, body) in
        [("a", large.clone()), ("b", vec![b'b'; 5000]), ("off", vec![]), ("c", vec![1])]
    {
        pipeline.post("job", "web", id, body).await;
    }
    // By then their inputs have left the coordinator's memory too.
    pipeline.emptied("INBOX").await;
    run("cancel off").await.expect(0);
    run("resume web").await.expect(0);
    pipeline.outcome("c").await;
    services.coordinator.kill().await;
    pipeline.coordinator().await.logged("active").await;
    receiver.answer(|_| Answer::ok());

    run("replay --route job --since 1h --dry-run").await.expect(0).says("would replay 3 events");
    pipeline.emptied("BODIES").await;
    assert_eq!(receiver.ids(), ["a", "b", "c"]);
    run("replay b").await.expect(0).says("replayed 1 event");
    pipeline.wait_for_outcomes(3, |it| it.outcome == OutcomeKind::Done).await;
    run("replay --route job --since 1h --reason fixed").await.expect(0).says("replayed 3 events");
    pipeline.wait_for_outcomes(6, |it| it.outcome == OutcomeKind::Done).await;
    assert_eq!(receiver.ids(), ["a", "b", "c", "b", "a", "b", "c"]);
    let calls = receiver.calls();
    assert!(calls[4].body == large && calls[5].body == calls[1].body);
    let key = |at: usize| calls[at].header("idempotency-key");
    assert!(key(3) == key(1) && key(4) != key(0) && key(5) != key(3));
    assert_eq!(pipeline.json(&["status"]).await["dead"], 0);
    assert_eq!(pipeline.json(&["audit"]).await[0]["effect"], "replayed 3 events");

    for version in ["1", "2"] {
        run(&format!("send deploy shop --id v{version} --body {version} --wait")).await.expect(0);
    }
    run("replay v1").await.expect(1).says("overtaken").says("--force");
    run("replay v1 --force").await.expect(0);
    receiver.wait_for(2, |call| call.id == "v1").await;
    run("replay --route plain --since 1h")
        .await
        .expect(1)
        .says(r#"error: route "plain" keeps no events; give it `keep`"#);
    run("replay --route job").await.expect(2).says("--since");
    run("replay nobody").await.expect(1).says("no kept event");
    pipeline.emptied("ASIDE").await;
    let age = pipeline.stream("KEPT").await.cached_info().config.max_age;
    assert_eq!(age.as_secs(), 7 * 24 * 3600);
}

#[tokio::test]
async fn a_full_kept_drops_its_oldest_events_and_holds_up_nothing() {
    let (_broker, pipeline) = super::running(&format!("{RECORDED}keep = '1h'")).await;
    let replay = async |id: &str| pipeline.run(&["replay", id]).await;
    pipeline.publish("job", "web", "oldest", "x").await;
    pipeline.set_cap("KEPT", 1 << 20).await;

    let events = (0..60).map(|n| (format!("key-{n}"), format!("filler-{n}")));
    pipeline.publish_all("job", events, "x".repeat(50 << 10)).await;
    pipeline.wait_for_outcomes(61, |it| it.outcome == OutcomeKind::Done).await;
    pipeline.publish("job", "web", "newest", "whole").await;
    pipeline.outcome("newest").await;

    replay("newest").await.expect(0).says("replayed 1 event");
    assert_eq!(
        pipeline.receiver().wait_for(2, |call| call.id == "newest").await[1].text(),
        "whole"
    );
    replay("oldest").await.expect(1).says("no kept event");
    assert!(pipeline.stream_state("KEPT").await.bytes <= 1 << 20);
    pipeline.emptied("ASIDE").await;
    assert_eq!(pipeline.json(&["status"]).await["warnings"], serde_json::json!([]));
}
