//! A missing secret holds back its own route or source, and no other.

use keylane_tests::{Broker, Pipeline, Signal, eventually};

const GAUGE: &str = "keylane_missing_secrets";

/// Waits until `status` has this warning, or with `false` until it has not.
async fn warns(pipeline: &Pipeline, words: &str, expected: bool) {
    eventually(words, || async {
        pipeline.json(&["status"]).await["warnings"].to_string().contains(words) == expected
    })
    .await;
}

#[tokio::test]
async fn a_route_waits_for_its_secret_while_the_others_run() {
    let config = r#"
        routes.other.shell = "true"
        routes.pay = { shell = 'test "$KEY" = sesame', env.KEY.file = "key", attempts = 1 }
        routes.signed.http = { url = "$RECEIVER", sign = "{{ body.secret }}" }
    "#;
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), config).await;
    let executor = pipeline.start_all().await.executor;
    pipeline.post("pay", "p", "first", "").await;
    pipeline.post("other", "o", "other", "").await;
    assert_eq!(pipeline.outcome("other").await.reason, None);

    warns(&pipeline, "the route pay is held back on executor first: cannot read the file", true)
        .await;
    pipeline.run(&["status"]).await.expect(0).says("the route signed is held back");
    pipeline.run(&["why", "p"]).await.expect(0).says("on executor first, cannot read the file");
    assert_eq!(executor.logged("held back for a missing secret").await.field("name"), "pay");
    assert_eq!(executor.metric(GAUGE, &[("kind", "route")]).await, Some(2.0));

    pipeline.write("key", "sesame\n");
    assert_eq!(pipeline.outcome("first").await.reason, None);
    warns(&pipeline, "the route pay", false).await;
    assert_eq!(executor.metric(GAUGE, &[("kind", "route")]).await, Some(1.0));

    // A new action that lacks its secret leaves the old one running, until that lacks its own.
    pipeline.configure(&config.replace("\"key\"", "\"new-key\""));
    warns(&pipeline, "the route pay keeps its former action", true).await;
    pipeline.post("pay", "p", "second", "").await;
    assert_eq!(pipeline.outcome("second").await.reason, None);
    std::fs::remove_file(pipeline.path("key")).unwrap();
    executor.signal(Signal::HUP);
    warns(&pipeline, "the route pay is held back", true).await;
    pipeline.post("pay", "p", "third", "").await;
    eventually("the event to wait", || async {
        pipeline.json(&["why", "p"]).await["events"][0]["obstacle"]["kind"] == "no_executor"
    })
    .await;
    pipeline.write("new-key", "sesame");
    assert_eq!(pipeline.outcome("third").await.reason, None);
    assert!(!executor.stderr().contains("sesame"));
}

#[tokio::test]
async fn a_source_without_its_secret_accepts_nobody_while_the_others_go_on() {
    let config = r#"
        [sources]
        shop.token.file = "token"
        hook.verify = { scheme = "github", secret.env = "NOT_SET" }
        hook.handshake.when = "query.ping is defined"
        [routes]
        all = { source = ["shop", "hook", "open"], shell = "true" }
    "#;
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), config).await;
    let ingest = pipeline.start_all().await.ingest;
    let status = async |path| pipeline.request(path).send().await.unwrap().status().as_u16();

    for path in ["/in/shop", "/in/shop?token=", "/in/shop?token=t", "/in/hook", "/in/hook?ping=1"] {
        assert_eq!(status(path).await, 503, "{path}");
    }
    pipeline.post("open", "k", "open", "").await;
    pipeline.outcome("open").await;
    warns(&pipeline, "the source hook refuses every request", true).await;
    assert_eq!(ingest.metric(GAUGE, &[("kind", "source")]).await, Some(2.0));

    pipeline.write("token", "t");
    ingest.signal(Signal::HUP);
    ingest.logged("no secret is missing any more").await;
    assert_eq!((status("/in/shop").await, status("/in/shop?token=t").await), (401, 202));
    assert_eq!(pipeline.wait_for_outcomes(2, |_| true).await.len(), 2);
}

#[tokio::test]
async fn a_service_that_is_left_nothing_to_do_does_not_start() {
    let config = "sources.a.token.env = 'ONE'\nroutes.a = { shell = 'x', env.A.env = 'TWO' }";
    let broker = Broker::down();
    let pipeline = Pipeline::new(&broker.url(), config).await;
    pipeline.run(&["ingest"]).await.expect(2).says("source a").says("ONE");
    pipeline.run(&["executor"]).await.expect(2).says("route a").says("TWO");
}

#[tokio::test]
async fn a_health_check_that_loses_its_secret_has_no_member_replaced() {
    let config = r#"
        [groups.db]
        max = 1
        count = 1
        version = "v1"
        start.shell = "echo start >> steps"
        stop.shell = "echo stop >> steps"
        health = { shell = "true", env.KEY.file = "key", every = "1s", failures = 1 }
    "#;
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), config).await;
    pipeline.write("key", "sesame");
    pipeline.start_all().await;
    let shows = async |words: &str| {
        eventually(words, || async {
            pipeline.run(&["group", "status", "db"]).await.stdout.contains(words)
        })
        .await;
    };
    shows("up, passing").await;

    std::fs::remove_file(pipeline.path("key")).unwrap();
    warns(&pipeline, "the route db:health is held back", true).await;
    shows("has the route db:health and its secrets").await;
    pipeline.write("key", "sesame");
    shows("up, passing\n").await;
    assert_eq!(std::fs::read_to_string(pipeline.path("steps")).unwrap(), "start\n");
}
