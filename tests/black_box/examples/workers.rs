//! examples/workers, in each language.

use std::process::Command;

use keylane_tests::{Pipeline, Reason, has_program};
use serde_json::json;

use super::example;

async fn greets(pipeline: &Pipeline, route: &str) {
    let large = json!({ "padding": "x".repeat(200_000), "name": "wörld \"\\\u{2028}" });
    for (id, body) in [("nameless", "plain text".into()), ("large", large.to_string())] {
        pipeline.post(route, "key", id, body).await;
    }
    let (nameless, large) = (pipeline.outcome("nameless").await, pipeline.outcome("large").await);
    assert_eq!((nameless.reason, nameless.attempts), (Some(Reason::Failed), Some(1)));
    assert_eq!(nameless.detail.as_deref(), Some("the body has no name"));
    assert_eq!(large.output.as_deref(), Some("hello wörld \"\\\u{2028}"), "{large:?}");
}

#[tokio::test]
async fn in_python() {
    if has_program("python3") {
        greets(&example("workers", &[]).await, "python").await;
    }
}

#[tokio::test]
async fn in_node() {
    if has_program("node") {
        greets(&example("workers", &[]).await, "node").await;
    }
}

#[tokio::test]
async fn in_shell() {
    if has_program("jq") {
        greets(&example("workers", &[]).await, "shell").await;
    }
}

#[tokio::test]
async fn in_go() {
    if has_program("go") {
        let pipeline = example("workers", &[]).await;
        let mut build = Command::new("go");
        build.args(["build", "-o", "worker-go", "worker.go"]).current_dir(pipeline.dir());
        pipeline.launch(&mut build).exited().await.expect(0);
        greets(&pipeline, "go").await;
    }
}
