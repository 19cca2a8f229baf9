//! examples/state-lock, with a real OpenTofu.

use std::process::Command;

use keylane_tests::{Port, Process, eventually, has_program, http, python, repository};
use serde_json::Value;

use super::{Rig, SHORT_LEASE, expect_done};

/// The example, whose apply of N servers lasts until the test lets `N` go. Also returns the state's
/// URL.
async fn example() -> Option<(Rig, String)> {
    let python = python("json").filter(|_| has_program("tofu"))?;
    let file = |name| {
        std::fs::read_to_string(repository().join("examples/state-lock").join(name)).unwrap()
    };
    let config = file("keylane.toml").replace("30s", "10s");
    let rig = Rig::new(&format!("{SHORT_LEASE}{config}")).await;
    for name in ["apply.sh", "main.tf", "backend.py"] {
        rig.write(name, file(name));
    }
    rig.write("provision.sh", "exec sh hold.sh \"$1\"");
    let port = Port::reserve();
    let mut backend = Command::new(python);
    backend.args(["backend.py", &port.addr().port().to_string()]).current_dir(rig.dir());
    rig.launch(&mut backend);
    let url = format!("http://{}", port.addr());
    eventually("the backend", || http().get(&url).send()).await;
    rig.set_env("BACKEND", &url);
    Some((rig, format!("{url}/prod")))
}

async fn killed_during(rig: &Rig, route: &str) -> Process {
    let executor = rig.executor("first").await;
    rig.publish(route, "prod", "one", r#"{"servers": 3}"#).await;
    rig.held("3").await;
    executor.kill().await;
    executor
}

async fn servers(state: &str) -> Value {
    let state = http().get(state).send().await.unwrap().bytes().await.unwrap();
    serde_json::from_slice::<Value>(&state).unwrap()["outputs"]["servers"]["value"].clone()
}

#[tokio::test]
async fn an_apply_whose_executor_is_killed_frees_its_lock_and_runs_again() {
    let Some((rig, state)) = example().await else { return };
    killed_during(&rig, "apply").await;
    rig.held("3").await.gone().await;
    rig.let_go("3");
    rig.executor("second").await;

    let outcome = rig.outcome("one").await;
    assert!(expect_done(&outcome).starts_with("no lock was left"), "{outcome:?}");
    assert_eq!((outcome.attempts, servers(&state).await), (Some(2), 3.into()));
}

#[tokio::test]
async fn an_apply_that_is_not_idempotent_finishes_and_its_key_goes_on() {
    let Some((rig, state)) = example().await else { return };
    killed_during(&rig, "migrate").await;
    rig.let_go("5");
    rig.publish("apply", "prod", "two", r#"{"servers": 5}"#).await;
    rig.executor("first").await;
    rig.obstacle("prod", "still_running").await;
    rig.let_go("3");

    let outcome = rig.outcome("one").await;
    assert!(expect_done(&outcome).contains("Apply complete!"), "{outcome:?}");
    assert_eq!(outcome.attempts, Some(1));
    expect_done(&rig.outcome("two").await);
    assert_eq!(servers(&state).await, 5);
}
