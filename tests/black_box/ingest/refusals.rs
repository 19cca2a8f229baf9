//! What an operator learns of the requests that were refused.

use keylane_tests::{RECORDED, eventually};
use serde_json::json;

use super::{running, status};

#[tokio::test]
async fn status_sums_the_refusals_of_all_ingests_by_source_also_after_a_takeover() {
    let config = format!("[ingest]\ntoken = 'right'\nmax_body = '1KiB'\n{RECORDED}");
    let (_broker, pipeline, services) = running(&config).await;
    assert_eq!(status(pipeline.request("/in/job/k?token=hunter2")).await, 401);
    assert_eq!(status(pipeline.request("/in/hunter2")).await, 401);
    let second = pipeline.spawn(&["ingest", "--data", "second"]);
    pipeline.send_to(&second).await;
    assert_eq!(status(pipeline.request("/in/job").bearer_auth("hunter2")).await, 401);
    let large = pipeline.request("/in/job").bearer_auth("right").body("x".repeat(2000));
    assert_eq!(status(large).await, 413);

    let are_listed = async || {
        let status = pipeline.run(&["status", "--json"]).await;
        let status: serde_json::Value = serde_json::from_str(&status.stdout).unwrap_or_default();
        let refusals = status["refusals"].as_array().into_iter().flatten();
        let listed = json!(Vec::from_iter(
            refusals.map(|refusal| ["source", "status", "count"].map(|field| &refusal[field]))
        ));
        let expected = json!([["job", 413, 1], ["job", 401, 2], ["_unknown", 401, 1]]);
        if listed == expected { Ok(()) } else { Err(listed) }
    };
    eventually("the refusals", &are_listed).await;
    let text = pipeline.run(&["status"]).await.expect(0);
    let text = text.says("2 requests to the source job refused with 401").says("`max_body`");
    assert!(!text.stdout.contains("hunter2"), "{}", text.stdout);
    assert_eq!(
        second.metric("keylane_source_refused_total", &[("source", "job")]).await,
        Some(2.0)
    );

    services.coordinator.stop().await;
    pipeline.coordinator().await;
    eventually("the refusals at the successor", &are_listed).await;
}
