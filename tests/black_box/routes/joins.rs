//! Joins of large parts, across a takeover.

use keylane_model::Reason;
use keylane_tests::{Broker, OutcomeKind, Pipeline, eventually};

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
