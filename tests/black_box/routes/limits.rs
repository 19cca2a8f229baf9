//! Named limits.

use std::time::{Duration, Instant};

use keylane_tests::{Answer, Run, eventually};
use serde_json::json;

use super::{Rig, apart, config, route};

/// The most of these runs that were under way at once.
fn most_at_once(runs: &[&Run]) -> usize {
    let beside = |run: &Run| {
        runs.iter().filter(|it| it.started <= run.started && Some(run.started) < it.ended).count()
    };
    runs.iter().map(|run| beside(run)).max().unwrap()
}

#[tokio::test]
async fn a_named_limit_is_exact_across_routes_executors_a_takeover_and_a_reload() {
    let parts = |most: u32| {
        let limit = format!("[limits.api]\nconcurrency = {most}\n");
        [route("one", "limits = ['api']"), route("two", "limits = ['api']"), limit]
    };
    let mut rig = Rig::start(&parts(3)).await;
    rig.executor("second").await;
    rig.receiver().answer(|_| Answer::ok().after(Duration::from_millis(10)));
    let gate = rig.receiver().hold(|_| true);
    rig.publish_all("one", apart("one", 40), "").await;
    rig.publish_all("two", apart("two", 40), "").await;
    rig.receiver().wait_for(3, |_| true).await;

    rig.take_over().await;
    rig.waits_for("two39", "concurrency").await;
    rig.run(&["why", "two39"]).await.expect(0).says("the limit api");
    assert_eq!(rig.receiver().calls().len(), 3);
    let limit = &rig.json(&["limits"]).await[0];
    assert_eq!(json!([limit["name"], limit["running"], limit["waiting"]]), json!(["api", 3, 77]));
    rig.run(&["limits"]).await.expect(0).says("3 at once");
    rig.run(&["limits", "apo"]).await.expect(1).says("no limit \"apo\"");

    rig.configure(&config(&parts(5)));
    rig.receiver().wait_for(5, |_| true).await;
    let (coordinator, label) = (&rig.services.coordinator, [("limit", "api"), ("kind", "limit")]);
    eventually("the metrics", || async {
        let running = coordinator.metric("keylane_limit_running_tasks", &label).await;
        let waiting = coordinator.metric("keylane_limit_waiting_events", &label).await;
        (running, waiting) == (Some(5.0), Some(75.0))
    })
    .await;
    gate.open();

    let runs = rig.check_all_done().await.runs;
    assert_eq!(most_at_once(&Vec::from_iter(&runs)), 5);
    assert!([0, 1].iter().all(|&slot| runs.iter().any(|run| run.slot == slot)));
}

#[tokio::test]
async fn each_value_has_its_own_allowance() {
    let limit = "[limits.api]\nper = '{{ body }}'\nconcurrency = 2\n";
    let rig = Rig::start(&[route("job", "limits = ['api']"), limit.into()]).await;
    let gate = rig.receiver().hold(|call| call.text() == "slow");
    rig.publish_all("job", apart("slow", 10), "slow").await;
    rig.publish_all("job", apart("quick", 10), "quick").await;
    rig.wait_for_outcomes(10, |outcome| outcome.id.starts_with("quick")).await;

    let values = json!([{ "value": "slow", "running": 2, "waiting": 8, "breaker": null }]);
    assert_eq!(rig.json(&["limits", "api"]).await[0]["values"], values);
    rig.run(&["why", "slow9"]).await.expect(0).says(r#"the limit api for "slow""#);
    let opened = Instant::now();
    gate.open();

    let runs = rig.check_all_done().await.runs;
    let slow = Vec::from_iter(runs.iter().filter(|run| run.id.starts_with("slow")));
    assert_eq!(most_at_once(&slow), 2);
    assert!(slow.iter().filter(|run| run.started < opened).count() <= 2);
    assert_eq!(rig.json(&["limits", "api"]).await[0]["values"], json!([]));
}

#[tokio::test]
async fn routes_share_a_rate_and_its_burst_through_a_takeover() {
    let limit = "[limits.api]\nrate = '1/h'\nburst = 3\n";
    let parts = [route("one", "limits = ['api']"), route("two", "limits = ['api']"), limit.into()];
    let mut rig = Rig::start(&parts).await;
    rig.publish_all("one", apart("one", 2), "").await;
    rig.expect("one0:done one1:done").await;

    rig.take_over().await;
    rig.publish_all("two", apart("two", 2), "").await;

    rig.expect("two0:done").await;
    rig.waits_for("two1", "rate").await;
    assert_eq!(rig.receiver().calls().len(), 3);
}
