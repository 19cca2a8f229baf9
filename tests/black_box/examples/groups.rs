//! examples/autoscale and examples/database-rollout.

use keylane_tests::Pipeline;

use super::{example, lines};

async fn signal(pipeline: &Pipeline, path: &str, body: &'static str) -> (u16, String) {
    let answer = pipeline.request(path).body(body).send().await.unwrap();
    (answer.status().as_u16(), answer.text().await.unwrap())
}

async fn workers(pipeline: &Pipeline) -> Vec<usize> {
    pipeline.run(&["group", "wait", "workers"]).await.expect(0);
    (0..20).filter(|index| pipeline.path(&format!("workers/{index}")).exists()).collect()
}

#[tokio::test]
async fn two_secret_urls_add_up() {
    let pipeline = example("autoscale", &[("BUSY_TOKEN", "two"), ("SWAMPED_TOKEN", "five")]).await;
    let swamped = || signal(&pipeline, "/in/swamped?token=five&wait=2m", "");
    let answers = tokio::join!(signal(&pipeline, "/in/busy?token=two&wait=2m", ""), swamped());
    assert_eq!((answers.0.0, answers.1.0), (200, 200));
    assert_eq!(signal(&pipeline, "/in/swamped?token=two", "").await.0, 401);
    assert_eq!(workers(&pipeline).await, Vec::from_iter(0..8));

    assert!(swamped().await.1.contains("clamped to max"));
    pipeline.run(&["group", "scale", "workers", "-8"]).await.expect(0);
    assert_eq!(workers(&pipeline).await, [0, 1]);
}

#[tokio::test]
async fn databases_are_upgraded_one_at_a_time_on_their_own_volumes_and_a_killed_one_is_replaced() {
    let pipeline = example("database-rollout", &[]).await;
    pipeline.run(&["group", "wait", "db"]).await.expect(0);
    assert_eq!(signal(&pipeline, "/in/upgrade?wait=2m", r#"{"version": "16"}"#).await.0, 200);
    pipeline.run(&["group", "wait", "db"]).await.expect(0);

    let pid = std::fs::read_to_string(pipeline.path("volumes/1.pid")).unwrap();
    let kill = std::process::Command::new("sh").args(["-c", "kill -9 $0", pid.trim()]).status();
    assert!(kill.unwrap().success());
    lines(&pipeline, "rollout.log", 10).await;
    pipeline.run(&["group", "wait", "db"]).await.expect(0);
    let failed = pipeline.run(&["history", "--route", "db:health", "--json"]).await;
    failed.expect(0).says("nothing holds volume 1");
    pipeline.run(&["group", "scale", "db", "0"]).await.expect(0);

    let log = "opened 0 at 15, opened 1 at 15, opened 2 at 15, \
               closed 0, opened 0 at 16, closed 1, opened 1 at 16, closed 2, opened 2 at 16, \
               opened 1 at 16, closed 2, closed 1, closed 0";
    assert_eq!(lines(&pipeline, "rollout.log", 13).await.join(", "), log);
}
