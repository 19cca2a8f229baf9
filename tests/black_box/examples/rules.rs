//! examples/github-deploy and examples/fighting-controllers.

use super::{example, lines, script};

#[tokio::test]
async fn a_push_to_the_default_branch_deploys_once_and_a_failure_pages() {
    let pipeline = example("github-deploy", &[("HOOK_SECRET", "change-me")]).await;
    for (commit, branch, answer) in [
        ("c0ffee", "main", "done"),
        ("c0ffee", "main", "done"),
        ("decade", "topic", "filtered"),
        ("oops", "main", "dead"),
    ] {
        script(&pipeline, &["push.sh", commit, branch, &pipeline.url("")])
            .await
            .expect(0)
            .says(answer);
    }
    assert_eq!(pipeline.try_post("github", "-", "unsigned", "{}").await.unwrap(), 401);

    let log = ["deployed example/shop at c0ffee", "the deploy of example/shop failed at oops"];
    assert_eq!(lines(&pipeline, "deploys.log", 2).await, log);
}

#[tokio::test]
async fn fighting_controllers_are_stopped_and_named() {
    let pipeline = example("fighting-controllers", &[]).await;
    for _ in 0..3 {
        for (name, replicas) in [("gitops", "2"), ("autoscaler", "5"), ("budget", "1")] {
            script(&pipeline, &["controller.sh", name, replicas]).await.expect(0);
        }
    }
    assert_eq!(pipeline.read("scaled.log").lines().count(), 15);
    pipeline.run(&["status"]).await.expect(0).says("autoscaler").says("jobs");

    script(&pipeline, &["controller.sh", "gitops", "4"]).await.expect(0);
    assert!(pipeline.read("scaled.log").ends_with("web=4\napi=4\njobs=4\n"));
}
