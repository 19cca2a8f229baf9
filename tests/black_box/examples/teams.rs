//! examples/teams.

use keylane_tests::eventually;

use super::{example, lines};

#[tokio::test]
async fn one_team_s_missing_secret_does_not_keep_the_other_from_deploying() {
    let pipeline = example("teams", &[]).await;
    pipeline.run(&["check", "--strict"]).await.expect(0);
    pipeline.run(&["test"]).await.expect(0).says("3 passed");

    pipeline.post("invoice", "k", "invoice", r#"{"account": "acme"}"#).await;
    pipeline.post("push", "k", "push", pipeline.read("teams/shop/push.json")).await;
    assert_eq!(lines(&pipeline, "teams/shop/deploys.log", 1).await, ["deployed 4f2a9c1"]);
    eventually("the cause", || async {
        pipeline.run(&["why", "acme"]).await.stdout.contains("api-key")
    })
    .await;

    pipeline.write("teams/billing/api-key", "example");
    assert_eq!(lines(&pipeline, "teams/billing/invoices.log", 1).await, ["invoiced acme"]);
}
