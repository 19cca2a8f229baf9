//! examples/multi-tenant and examples/preview-builds.

use keylane_tests::{Pipeline, Reason, eventually};

use super::{example, lines, script};

async fn open_breakers(pipeline: &Pipeline, count: u64) {
    eventually(&format!("{count} open breakers"), || async {
        pipeline.json(&["limits"]).await[0]["open_breakers"] == count
    })
    .await;
}

#[tokio::test]
async fn a_flood_delays_no_other_account_and_an_outage_loses_nothing() {
    let pipeline = example("multi-tenant", &[]).await;
    for args in ["invoice bigcorp free 1 5000", "invoice tiny pro 1", "refund bigcorp free 9001"] {
        script(&pipeline, &Vec::from_iter(["send.sh"].into_iter().chain(args.split(' '))))
            .await
            .expect(0);
    }
    pipeline.wait_for_outcomes(2, |it| ["tiny/1", "bigcorp/9001"].contains(&&*it.key)).await;
    assert!(pipeline.read("billing.log").contains("invoice tiny/1 for tiny\n"));
    assert!(pipeline.json(&["tenants"]).await[0]["waiting"].as_u64() > Some(2500));

    let down = pipeline.write("down", "");
    open_breakers(&pipeline, 1).await;
    pipeline.run(&["why", "bigcorp/5000"]).await.expect(0).says("breaker");
    std::fs::remove_file(down).unwrap();
    open_breakers(&pipeline, 0).await;
    pipeline.run(&["status"]).await.expect(0).says(" 0 dead");
}

#[tokio::test]
async fn a_new_push_stops_its_pull_request_s_build_and_no_other() {
    let pipeline = example("preview-builds", &[]).await;
    script(&pipeline, &["push.sh", "12", "c0ffee", "600"]).await.expect(0);
    script(&pipeline, &["push.sh", "13", "facade", "1"]).await.expect(0);
    lines(&pipeline, "builds.log", 2).await;

    script(&pipeline, &["push.sh", "12", "decade", "0"]).await.expect(0);

    let log = lines(&pipeline, "builds.log", 6).await;
    let of = |key| Vec::from_iter(log.iter().filter_map(|line| line.strip_prefix(key)));
    let expected = ["building c0ffee", "stopped c0ffee", "building decade", "published decade"];
    assert_eq!(of("pr-12: "), expected);
    assert_eq!(of("pr-13: "), ["building facade", "published facade"]);
    assert_eq!(pipeline.outcome("12 c0ffee").await.reason, Some(Reason::Superseded));
}
