//! examples/fencing.

use std::process::Command;

use keylane_tests::{eventually, repository};

use super::{Rig, SHORT_LEASE, expect_done};

#[tokio::test]
async fn a_dead_holder_s_lock_frees_itself_and_its_late_write_is_refused() {
    let file =
        |name| std::fs::read_to_string(repository().join("examples/fencing").join(name)).unwrap();
    let rig = Rig::new(&format!("{SHORT_LEASE}{}", file("keylane.toml"))).await;
    for script in ["apply.sh", "store.sh"] {
        rig.write(script, file(script));
    }
    let executor = |name: &str, seconds: &str| {
        rig.launch(rig.command(&["executor", "--name", name]).env("APPLY_SECONDS", seconds))
    };
    let first = executor("first", "600");
    rig.publish("apply", "prod", "one", "3 servers").await;
    rig.publish("apply", "prod", "two", "5 servers").await;
    let old_fence =
        eventually("the lock", || async { rig.read("state/prod.fence").trim().parse::<u64>() })
            .await;

    first.kill().await;
    executor("second", "0");

    expect_done(&rig.outcome("two").await);
    let state = "serial 2: 5 servers\n";
    assert_eq!(rig.read("state/prod.state"), state);
    let mut late = Command::new("sh");
    late.args(["store.sh", "write", "prod", &old_fence.to_string(), "serial 1: 3 servers"]);
    rig.launch(late.current_dir(rig.dir())).exited().await.expect(1).says("refused");
    assert_eq!(rig.read("state/prod.state"), state);
}
