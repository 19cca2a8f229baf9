//! Breakers, through a target's outage.

use std::time::{Duration, Instant};

use async_nats::HeaderMap;
use futures_util::StreamExt;
use keylane_tests::{Answer, eventually};
use serde_json::{Value, json};

use super::{Rig, apart, route};

const FEW_ATTEMPTS: &str = "attempts = 2\nbackoff = { min = '10ms', max = '10ms' }\n";

/// Waits until the breaker is open, and nothing runs that began before that.
async fn opened(rig: &Rig, name: &str) -> Value {
    eventually(&format!("the breaker of {name} to open"), || async {
        let limit = rig.json(&["limits", name]).await[0].take();
        let is_open = limit["open_breakers"] == 1 && limit["running"].as_u64() <= Some(1);
        if is_open { Ok(limit) } else { Err(limit) }
    })
    .await
}

#[tokio::test]
async fn a_breaker_carries_a_route_through_an_outage_with_few_probes_and_no_dead_letter() {
    const PROBE: Duration = Duration::from_millis(200);
    let rules = format!("{FEW_ATTEMPTS}breaker = {{ failures = 30, probe = '{PROBE:?}' }}");
    let mut rig = Rig::start(&[route("job", &rules)]).await;
    let open_breakers = async |rig: &Rig, count| {
        let metric = || rig.services.coordinator.metric("keylane_limit_open_breakers", &[]);
        eventually("the metric", || async { metric().await == Some(count) }).await;
    };
    open_breakers(&rig, 0.0).await;
    rig.receiver().answer(|_| Answer::status(503));
    let events = (0..600).map(|n| (format!("key{}", n % 300), format!("e{n}")));
    rig.publish_all("job", events, "").await;

    opened(&rig, "job").await;
    let (began, first_calls) = (Instant::now(), rig.receiver().calls().len());
    rig.run(&["status"]).await.expect(0).says("the breaker of the route job is open");
    assert_eq!(rig.services.coordinator.logs("breaker").len(), 1);
    rig.take_over().await;
    open_breakers(&rig, 1.0).await;
    let so_far = rig.receiver().calls().len();
    let calls = rig.receiver().wait_for(so_far + 4, |_| true).await;

    let probes = &calls[first_calls..];
    assert!(first_calls < 300, "{first_calls} calls came before it opened");
    assert!(probes.len() as f64 <= 2.0 + began.elapsed().div_duration_f64(PROBE));
    assert!(probes.windows(2).all(|pair| pair[0].key != pair[1].key));
    assert_eq!(rig.outcomes().await.len(), 0);
    let logged = rig.services.executor.logs("action failed").len();
    assert!(logged < calls.len(), "{logged} lines for {} failures", calls.len());

    rig.receiver().answer(|_| Answer::ok());
    rig.check_all_done().await;
    open_breakers(&rig, 0.0).await;
}

#[tokio::test]
async fn one_bad_event_dies_and_opens_no_breaker() {
    let rules = "attempts = 6\nbackoff = { min = '10ms', max = '10ms' }\nbreaker.failures = 2";
    let rig = Rig::start(&[route("job", rules)]).await;
    rig.receiver().answer(|call| Answer::status(if call.id == "bad" { 500 } else { 200 }));

    rig.publish("job", "bad", "bad", "").await;

    rig.expect("bad:failed").await;
    assert_eq!(rig.json(&["status"]).await["incidents"], json!([]));
    rig.run(&["limits", "reset", "job"]).await.expect(1).says("was open");
}

#[tokio::test]
async fn retry_after_holds_back_other_routes_until_the_breaker_is_reset() {
    let limit = "[limits.api]\nbreaker = { probe = '10ms' }\n";
    let parts = [route("one", "limits = ['api']"), route("two", "limits = ['api']"), limit.into()];
    let rig = Rig::start(&parts).await;
    rig.receiver().answer(|call| match &*call.id {
        "first" => Answer::status(429).header("Retry-After", "3600"),
        _ => Answer::ok(),
    });
    rig.publish("one", "first", "first", "").await;
    opened(&rig, "api").await;

    rig.publish("two", "other", "other", "").await;

    rig.waits_for("other", "breaker").await;
    rig.run(&["why", "other"]).await.expect(0).says("keylane limits reset api");
    rig.run(&["limits", "api"]).await.expect(0).says("next probe in 5");
    assert_eq!(rig.receiver().ids(), ["first"]);
    rig.run(&["limits", "reset", "apo"]).await.expect(1).says("no limit");
    assert_eq!(rig.json(&["limits", "reset", "api"]).await["changed"], 1);
    rig.expect("other:done").await;
}

#[tokio::test]
async fn a_nats_service_opens_a_breaker_by_its_absence_or_with_retry_after() {
    let config = format!(
        "[routes.job]\npublish = {{ subject = 'service', mode = 'request' }}\n\
         {FEW_ATTEMPTS}breaker = {{ failures = 5, probe = '100ms' }}"
    );
    let rig = Rig::start(&[config]).await;
    rig.publish_all("job", apart("early", 20), "").await;
    opened(&rig, "job").await;
    rig.services.executor.mentioned("no responders on service").await;

    let client = rig.jetstream().await.client();
    let mut requests = client.subscribe("service").await.unwrap();
    tokio::spawn(async move {
        while let Some(request) = requests.next().await {
            let mut headers = HeaderMap::new();
            if request.payload == "too much" {
                headers.insert("Nats-Service-Error-Code", "429");
                headers.insert("retry-after", "3600");
            }
            client.publish_with_headers(request.reply.unwrap(), headers, "".into()).await.unwrap();
        }
    });
    let outcomes = rig.wait_for_outcomes(20, |_| true).await;
    assert!(outcomes.iter().all(|outcome| outcome.reason.is_none()), "{outcomes:?}");

    rig.publish("job", "greedy", "greedy", "too much").await;
    opened(&rig, "job").await;
    rig.publish("job", "late", "late", "").await;
    rig.waits_for("late", "breaker").await;
    rig.run(&["limits"]).await.expect(0).says("next probe in 5");
}
