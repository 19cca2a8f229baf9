//! An input takes its room once, however many routes and elements have it, and no longer than needed.

use keylane_tests::{Pipeline, RECORDED, Reason, eventually};
use serde_json::{Value, json};

use super::{KIB, MIB, capped, filled_beyond, warning};

fn routes(count: usize, rules: &str) -> String {
    let route =
        |n| format!("[routes.r{n}]\nsource = 'job'\nhttp.url = '$RECEIVER/r{n}'\n{rules}\n");
    (0..count).map(route).collect()
}

/// 1.4 MiB, in elements that travel in their task and elements that are too large for that.
fn array() -> Vec<Value> {
    let text = |n: usize| format!("{n:02}").repeat(if n < 8 { 50 * KIB } else { 15 * KIB });
    (0..28).map(|n| json!(text(n))).collect()
}

async fn each_route_got_each_element(pipeline: &Pipeline) {
    let array = array();
    for call in pipeline.receiver().wait_for(3 * array.len(), |_| true).await {
        let index: usize = call.id.strip_prefix("array#").unwrap().parse().unwrap();
        assert!(call.json() == array[index], "{} on {}", call.id, call.route);
    }
    pipeline.emptied("ASIDE").await;
}

#[tokio::test]
async fn three_routes_share_the_elements_of_a_split() {
    let (_broker, pipeline, _) = capped(&routes(3, "split = 'body'"), "ASIDE", 2 * MIB).await;
    pipeline.post("job", "web", "array", json!(array()).to_string()).await;
    each_route_got_each_element(&pipeline).await;
}

#[tokio::test]
async fn a_split_that_can_never_fit_is_a_dead_letter_that_runs_once_it_does() {
    let (_broker, pipeline, _) = capped(&routes(3, "split = 'body'"), "ASIDE", MIB).await;
    pipeline.post("job", "web", "array", json!(array()).to_string()).await;
    for dead in pipeline.wait_for_outcomes(3, |it| &*it.id == "array").await {
        assert_eq!(dead.reason, Some(Reason::Invalid));
        assert!(dead.detail.unwrap().contains("can never fit"));
    }
    pipeline.set_cap("ASIDE", 8 << 20).await;
    pipeline.run(&["dead", "replay", "--all"]).await.expect(0);
    each_route_got_each_element(&pipeline).await;
}

#[tokio::test]
async fn twenty_routes_share_a_waiting_body() {
    let (_broker, pipeline, services) = capped(&routes(20, ""), "ASIDE", 64 * MIB).await;
    pipeline.run(&["pause", "web"]).await.expect(0);
    let body_of = |id: &str| id.repeat(10 * KIB);
    for id in (0..10).map(|n| format!("e-{n}")) {
        pipeline.post("job", "web", &id, body_of(&id)).await;
    }
    filled_beyond(&pipeline, "ASIDE", 300 * KIB).await;
    pipeline.emptied("INBOX").await;
    assert!(pipeline.stream_state("ASIDE").await.bytes < 330 * KIB as u64);

    // A new coordinator has no body in memory.
    services.coordinator.stop().await;
    pipeline.coordinator().await;
    pipeline.run(&["resume", "web"]).await.expect(0);
    let calls = pipeline.receiver().wait_for(200, |_| true).await;
    assert!(calls.iter().all(|call| call.text() == body_of(&call.id)));
    pipeline.emptied("ASIDE").await;
}

#[tokio::test]
async fn a_few_small_events_do_not_keep_the_room_of_all_that_waited_beside_them() {
    let (_broker, pipeline, _) = capped(RECORDED, "ASIDE", 2 * MIB).await;
    for key in ["few", "many"] {
        pipeline.run(&["pause", key]).await.expect(0);
    }
    for n in 0..100 {
        pipeline.publish("job", "few", &format!("few-{n}"), format!("few-{n}")).await;
        pipeline.publish("job", "many", &format!("many-{n}"), vec![b'x'; 19 * KIB]).await;
    }
    let crowded = warning(&pipeline, "ASIDE is short of room").await;
    assert!(crowded.contains("keys \"many\" (1.9 MiB), \"few\""), "{crowded}");

    pipeline.run(&["resume", "many"]).await.expect(0);
    eventually("ASIDE to be repacked", || async {
        pipeline.stream_state("ASIDE").await.bytes < MIB as u64 * 3 / 2
    })
    .await;
    pipeline.run(&["resume", "few"]).await.expect(0);
    pipeline.check_all_done().await;
    let few = pipeline.receiver().calls_where(|call| call.key == "few");
    assert!(few.iter().all(|call| call.text() == call.id));
}
