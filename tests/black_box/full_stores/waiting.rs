//! The cap on waiting events, which is a tenth of the cap of SNAPSHOTS.

use keylane_tests::{Answer, Broker, Pipeline, eventually};

use super::{KIB, MIB, capped, warning};

const CONFIG: &str =
    "[routes.job]\nhttp.url = '$RECEIVER/job'\nbackoff = { min = '1h', max = '1h' }";

async fn with_room_for_100_kib() -> (Broker, Pipeline) {
    let (broker, pipeline, _) = capped(CONFIG, "SNAPSHOTS", MIB).await;
    eventually("the coordinator to measure the cap", || async {
        let storage = pipeline.json(&["status"]).await["storage"].take();
        storage.as_array().unwrap().iter().any(|it| it["stream"] == "SNAPSHOTS" && it["cap"] == MIB)
    })
    .await;
    (broker, pipeline)
}

#[tokio::test]
async fn the_output_of_retrying_keys_does_not_stop_intake() {
    let (_broker, pipeline) = with_room_for_100_kib().await;
    pipeline.receiver().answer(|call| match call.key.starts_with("failing") {
        true => Answer::status(500).body("x".repeat(2 * KIB)),
        false => Answer::ok(),
    });
    let events = (0..200).map(|n| (format!("failing-{n}"), format!("e{n}")));
    pipeline.publish_all("job", events, "{}").await;
    pipeline.receiver().wait_for(200, |_| true).await;
    eventually("the failures", || async { pipeline.json(&["status"]).await["running"] == 0 }).await;

    pipeline.post("job", "web", "later", "{}").await;
    assert_eq!(pipeline.outcome("later").await.reason, None);
    pipeline.run(&["status"]).await.says("old output of failed attempts was dropped");
}

#[tokio::test]
async fn the_key_that_fills_the_cap_is_named_with_the_cure() {
    let (_broker, pipeline) = with_room_for_100_kib().await;
    pipeline.run(&["pause", "web"]).await.expect(0);
    pipeline.publish_all("job", (0..100).map(|n| ("web".into(), format!("{n:x>1000}"))), "").await;

    let full = warning(&pipeline, "the cap on waiting events is reached").await;
    assert!(
        ["keys \"web\"", "routes \"job\"", "`keylane resume web`"]
            .iter()
            .all(|it| full.contains(it)),
        "{full}"
    );
    pipeline.run(&["resume", "web"]).await.expect(0);
    pipeline.check_all_done().await;
}
