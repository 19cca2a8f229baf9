//! An ingest whose large bodies find no room in BODIES.

use keylane_tests::{RECORDED, Reason, eventually};
use serde_json::json;

use super::{KIB, MIB, capped};

/// The key is in the body, so the sender's keys say nothing of which events must keep their order.
#[tokio::test]
async fn other_keys_pass_a_paused_key_s_large_bodies_and_its_own_events_do_not() {
    let config = format!("ingest.max_body = '1MiB'\n{RECORDED}key = '{{{{ body.service }}}}'");
    let (_broker, pipeline, services) = capped(&config, "BODIES", 2 * MIB).await;
    pipeline.run(&["pause", "web"]).await.expect(0);
    let post = async |service: &str, id: &str, bytes: usize| {
        let body = json!({ "service": service, "padding": "x".repeat(bytes) });
        pipeline.post("job", id, id, body.to_string()).await;
    };
    let mut web = Vec::from_iter((0..8).map(|n| format!("large-{n}")));
    for id in &web {
        post("web", id, 400 * KIB).await;
    }
    post("web", "small-1", 0).await;
    post("db", "passes-1", 0).await;
    pipeline.receiver().call("passes-1").await;

    // A new ingest has only its spool to tell it which keys wait.
    services.ingest.kill().await;
    let ingest = pipeline.ingest().await;
    post("web", "small-2", 0).await;
    post("db", "passes-2", 0).await;
    pipeline.receiver().call("passes-2").await;
    let spooled = async || ingest.metric("keylane_spool_bytes", &[]).await.unwrap();
    assert!(spooled().await > MIB as f64);

    pipeline.run(&["resume", "web"]).await.expect(0);
    web.extend(["small-1", "small-2"].map(String::from));
    let calls = pipeline.receiver().wait_for(web.len(), |call| call.key == "web").await;
    assert_eq!(Vec::from_iter(calls.iter().map(|call| call.id.clone())), web);
    assert!(calls[..8].iter().all(|call| call.body.len() > 400 * KIB));
    eventually("the spool to drain", || async { spooled().await == 0.0 }).await;
}

/// Had it gone ahead, a coordinator that read it under the new rules would run it first.
#[tokio::test]
async fn an_event_that_no_route_wants_yet_stays_behind_its_key_s_large_bodies() {
    let config = format!("takeover = '1s'\ningest.max_body = '1MiB'\n{RECORDED}");
    let choosy = format!("{config}when = 'body.wanted'");
    let (_broker, pipeline, services) = capped(&choosy, "BODIES", 2 * MIB).await;
    pipeline.run(&["pause", "web"]).await.expect(0);
    let mut web = Vec::from_iter((0..8).map(|n| format!("large-{n}")));
    for id in &web {
        let body = json!({ "wanted": true, "padding": "x".repeat(400 * KIB) });
        pipeline.post("job", "web", id, body.to_string()).await;
    }
    pipeline.post("job", "web", "unwanted", r#"{"wanted":false}"#).await;
    pipeline.post("job", "db", "passes", r#"{"wanted":false}"#).await;
    assert_eq!(pipeline.outcome("passes").await.reason, Some(Reason::Filtered));
    assert_eq!(pipeline.outcomes().await.len(), 1);

    services.coordinator.stop().await;
    pipeline.configure(&config);
    pipeline.coordinator().await.logged("rules in force").await;
    pipeline.run(&["resume", "web"]).await.expect(0);

    web.push("unwanted".into());
    let calls = pipeline.receiver().wait_for(web.len(), |call| call.key == "web").await;
    assert_eq!(Vec::from_iter(calls.iter().map(|call| call.id.clone())), web);
}

#[tokio::test]
async fn a_body_larger_than_all_of_bodies_is_a_dead_letter_that_says_so() {
    let (_broker, pipeline, _) = capped(RECORDED, "BODIES", MIB).await;
    pipeline.post("job", "web", "huge", vec![b'x'; 2 * MIB]).await;
    pipeline.post("job", "web", "next", "{}").await;

    let huge = pipeline.outcome("huge").await;
    assert_eq!(huge.reason, Some(Reason::Invalid));
    assert!(huge.detail.unwrap().contains("can never fit BODIES"));
    assert_eq!(pipeline.outcome("next").await.reason, None);
}
