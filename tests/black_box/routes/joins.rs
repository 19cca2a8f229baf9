//! Routes with several sources, and joins.

use keylane_model::Reason;
use keylane_tests::{Broker, OutcomeKind, Pipeline, eventually};
use serde_json::json;

use super::{Rig, route};

const CONFIG: &str = r#"
takeover = "1s"
[routes.both]
source = ["a", "b"]
join.needs = ["a", "b"]
shell = "wc -c"
"#;

#[tokio::test]
async fn large_parts_are_joined_after_a_takeover_and_too_large_ones_are_dead() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), CONFIG).await;
    let services = pipeline.start_all().await;
    let text = |bytes| format!("{:?}", "x".repeat(bytes));
    pipeline.post("b", "fits", "b1", text(300_000)).await;
    pipeline.post("a", "huge", "a2", text(3 << 20)).await;
    eventually("both wait", || async { pipeline.json(&["status"]).await["waiting"] == 2 }).await;
    services.coordinator.kill().await;
    let _next = pipeline.coordinator().await;
    pipeline.post("b", "huge", "b2", text(3 << 20)).await;
    pipeline.post("a", "fits", "a1", text(10)).await;

    for id in ["a1", "b1"] {
        let outcome = pipeline.outcome(id).await;
        assert_eq!(
            (outcome.outcome, outcome.output.unwrap().trim()),
            (OutcomeKind::Done, "300025")
        );
    }
    assert_eq!(pipeline.outcome("a2").await.reason, Some(Reason::Invalid));
    pipeline.emptied("BODIES").await;
}

#[tokio::test]
async fn parts_are_named_by_a_template_and_a_join_that_stays_incomplete_is_dead() {
    let join = |wait| {
        let names = "on = '{{ body.sha }}', part = '{{ body.step }}', needs = ['ci', 'image']";
        format!("join = {{ {names}, wait = '{wait}' }}")
    };
    let rig = Rig::start(&[route("patient", &join("1h")), route("hasty", &join("200ms"))]).await;
    let part = |sha, step| json!({ "sha": sha, "step": step });
    rig.post("hasty", "web", "alone", part("c", "ci").to_string()).await;
    for (id, sha, step) in
        [("old", "a", "ci"), ("other", "b", "image"), ("new", "a", "ci"), ("last", "a", "image")]
    {
        rig.post("patient", "shop", id, part(sha, step).to_string()).await;
    }

    rig.expect("alone:incomplete old:superseded new:done last:done").await;
    let [call] = &rig.receiver().calls()[..] else { panic!("{:?}", rig.receiver().ids()) };
    assert_eq!(call.json(), json!({ "ci": part("a", "ci"), "image": part("a", "image") }));
}

#[tokio::test]
async fn a_route_without_a_join_runs_the_events_of_each_of_its_sources() {
    let rig = Rig::start(&[route("either", "source = ['ci', 'image']")]).await;
    for source in ["image", "ci"] {
        rig.post(source, "shop", source, "").await;
    }
    rig.expect("image:done ci:done").await;
    assert_eq!(rig.ran("either"), ["image", "ci"]);
}
