//! The shipped image on a three-node broker, all in containers.
//!
//! `make test-containers` runs these. They need Docker on Linux, and no registry.

mod docker;
mod site;

use keylane_tests::{Loss, eventually, skip};
use site::{KEYS, Site};

#[tokio::test(flavor = "multi_thread")]
async fn the_image_runs_commands_unprivileged_and_drains_when_stopped() {
    if let Some(why) = docker::missing() {
        return skip(why);
    }
    let site = Site::start().await;
    let first = site.executor("first", &[0, 1, 2]).await;

    site.post("whoami", "key", "whoami").await;
    assert_eq!(site.pipeline.outcome("whoami").await.output.unwrap().trim(), "65532");

    let gate = site.pipeline.receiver().hold(|_| true);
    site.round("held").await;
    site.pipeline.receiver().wait_for(KEYS, |_| true).await;
    let _second = site.executor("second", &[0, 1, 2]).await;
    let finish = async {
        first.logged("draining").await;
        gate.open();
    };
    let (code, ()) = tokio::join!(first.stop(), finish);
    assert_eq!(code, Some(0));
    site.round("after").await;

    let history = site.check_all_done().await;
    assert_eq!(history.runs.len(), 2 * KEYS, "a drain repeats nothing");
}

#[tokio::test(flavor = "multi_thread")]
async fn work_moves_to_the_majority_in_a_partition_and_the_minority_rejoins() {
    if let Some(why) = docker::missing() {
        return skip(why);
    }
    let site = Site::start().await;
    let (pipeline, receiver) = (&site.pipeline, site.pipeline.receiver());
    let lone = site.leader_of("JOURNAL").await;
    let majority: Vec<_> = (0..3).filter(|&node| node != lone).collect();

    // Slot 0 has every key running when its only node is cut off from the other two.
    let stranded = site.executor("stranded", &[lone]).await;
    let gate = receiver.hold(|call| call.slot == 0);
    site.round("before").await;
    receiver.wait_for(KEYS, |call| call.slot == 0).await;
    let _survivor = site.executor("survivor", &majority).await;
    pipeline.note_loss(Loss::of(None));
    site.partition(lone);

    site.round("during").await;
    stranded.logged("lease lost").await;
    receiver.wait_for(KEYS, |call| call.id.starts_with("during") && call.succeeded).await;

    gate.open();
    site.heal(lone);
    eventually("the stranded executor to hold a slot again", || async {
        stranded.log().await.matches("holding slot").count() > 1
    })
    .await;
    site.leader_of("JOURNAL").await;
    site.round("after").await;

    let history = site.check_all_done().await;
    let mut moved = history.runs.iter().filter(|run| run.id.starts_with("before") && run.succeeded);
    assert!(moved.all(|run| run.slot == 1), "a stranded action outlived its lease");
}
