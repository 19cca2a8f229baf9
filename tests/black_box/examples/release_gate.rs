//! examples/release-gate.

use super::{example, lines, script};

#[tokio::test]
async fn a_release_waits_for_both_webhooks_and_production_for_a_person() {
    let pipeline = example("release-gate", &[]).await;
    let hook = async |source, target| {
        script(&pipeline, &["hook.sh", source, target, "c0ffee", &pipeline.url("")])
            .await
            .expect(0);
    };
    let body = r#"{"target": "a", "sha": "b"}"#;
    pipeline.run(&["try", "image", "-d", body]).await.expect(0).says("waits_for");
    hook("image", "staging/shop").await;
    hook("ci", "prod/shop").await;
    hook("image", "prod/shop").await;
    let asked = lines(&pipeline, "chat.log", 1).await.remove(0);
    assert_eq!(
        asked,
        "prod/shop: approval, run `keylane approve c0ffee@release:3 --route release --seq 4`"
    );
    pipeline.run(&["why", "staging/shop"]).await.expect(0).says("missing: ci").says("until");
    pipeline.run(&["why", "prod/shop"]).await.expect(0).says("keylane approve c0ffee@release:3");
    pipeline.run(&["status"]).await.expect(0).says("awaits approval");

    hook("ci", "staging/shop").await;
    assert_eq!(lines(&pipeline, "deploys.log", 1).await, ["deployed shop:c0ffee to staging/shop"]);
    pipeline.run(&["approve", "c0ffee@release:3", "--seq", "99"]).await.expect(1).says("seq 99");
    pipeline.run(&["approve", "ci-prod/shop-c0ffee", "--reason", "looks fine"]).await.expect(0);
    assert_eq!(lines(&pipeline, "deploys.log", 2).await[1], "deployed shop:c0ffee to prod/shop");
    assert_eq!(lines(&pipeline, "chat.log", 3).await[2], "prod/shop: released");
    pipeline.outcome("c0ffee@release:3").await;
    pipeline.run(&["show", "c0ffee@release:3"]).await.expect(0).says("looks fine");
    pipeline.run(&["audit"]).await.expect(0).says("approve").says("looks fine");
    pipeline.run(&["reject", "c0ffee@release:3"]).await.expect(1);
}
