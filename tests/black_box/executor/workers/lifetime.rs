//! When a worker's processes end: recycling, reloads, drains and leases.

use keylane_tests::{Reason, Signal};

use super::{WorkerRig, done_by};
use crate::executor::{SHORT_LEASE, expect_done};

#[tokio::test]
async fn a_process_is_replaced_after_its_share_of_tasks() {
    let config = "[routes.job]\nworker = { exec = [$WORKER], processes = 1, recycle = 2 }";
    let Some(rig) = WorkerRig::new(config).await else { return };
    for id in ["a", "b", "c", "d", "e"] {
        rig.publish("job", "key", id, "").await;
    }

    expect_done(&rig.outcome("e").await);

    let events = rig.read("events");
    let events = Vec::from_iter(events.lines().filter(|line| !line.starts_with("end")));
    assert_eq!(events.join(","), "up ,start a,start b,eof ,up ,start c,start d,eof ,up ,start e");
}

#[tokio::test]
async fn a_reload_keeps_an_unchanged_worker_and_lets_a_changed_one_finish() {
    let config = |version, more| {
        format!("[routes.job]\nworker = [$WORKER]\nenv.VERSION = '{version}'\n{more}")
    };
    let Some(rig) = WorkerRig::new(&config("old", "")).await else { return };
    let old = done_by(&rig.outcome_after("before", &[]).await);
    rig.reload(&config("old", "timeout = '10m'"));
    rig.executor.logged("config reloaded").await;
    rig.tell("during", &["hold"]).await;
    assert_eq!(rig.held("during").await.0, old.0);
    let idle = done_by(&rig.outcome_after("beside", &[]).await);

    rig.reload(&config("new", ""));

    idle.gone().await;
    expect_done(&rig.outcome_after("after", &[]).await);
    assert_eq!(rig.noted("up new"), 1);
    rig.let_go("during");
    assert_eq!(done_by(&rig.outcome("during").await).0, old.0);
    old.gone().await;
    assert_eq!((rig.noted("eof old"), rig.noted("signal 15")), (2, 0));
}

#[tokio::test]
async fn a_drain_closes_the_input_and_holds_the_slot_until_the_worker_has_exited() {
    let config = "[routes.job]\nworker = [$WORKER, 'linger']\ngrace = '10m'";
    let Some(rig) = WorkerRig::new(config).await else { return };
    rig.tell("last", &["hold"]).await;
    let process = rig.held("last").await;

    rig.executor.signal(Signal::TERM);
    rig.executor.logged("finishing running tasks").await;
    rig.let_go("last");

    expect_done(&rig.outcome("last").await);
    rig.held("exit").await;
    assert!(rig.executor.is_running() && rig.executor.logs("slot released").is_empty());
    rig.let_go("exit");
    rig.executor.exited().await.expect(0);
    assert!(!process.is_alive());
    assert_eq!(rig.noted("signal 15"), 0);
}

#[tokio::test]
async fn a_cancel_and_a_worker_that_never_exits_get_the_stop_signal() {
    let config = "[routes.job]\nworker = [$WORKER, 'linger']\ngrace = '2s'\nstop_signal = 'INT'";
    let Some(rig) = WorkerRig::new(config).await else { return };
    rig.tell("slow", &["hold"]).await;
    let process = rig.held("slow").await;

    rig.run(&["cancel", "slow"]).await.expect(0);

    assert_eq!(rig.outcome("slow").await.reason, Some(Reason::Cancelled));
    assert!(!process.is_alive());
    let idle = done_by(&rig.outcome_after("quick", &[]).await);
    rig.executor.stop().await;
    assert!(!idle.is_alive());
    assert_eq!(rig.noted("signal 2"), 2);
}

#[tokio::test]
async fn a_frozen_executor_s_workers_are_dead_before_their_task_runs_elsewhere() {
    let config = format!("{SHORT_LEASE}[routes.job]\nworker = [$WORKER]");
    let Some(rig) = WorkerRig::new(&config).await else { return };
    rig.tell("slow", &["keep", "hold"]).await;
    let busy = rig.held("slow").await;
    let idle = done_by(&rig.outcome_after("quick", &[]).await);
    let first_fence = rig.line("slow")["fence"].as_u64();
    std::fs::remove_file(rig.path("slow.pid")).unwrap();

    rig.executor.freeze();
    let second = rig.rig.executor("second").await;

    rig.held("slow").await;
    assert!(!busy.is_alive() && !idle.is_alive());
    let again = rig.line("slow");
    assert!(again["fence"].as_u64() > first_fence && again["slot"] == 1, "{again}");
    assert_eq!(again["previous"], "lost");

    rig.let_go("slow");
    rig.executor.thaw();
    second.stop().await;
    expect_done(&rig.outcome_after("later", &[]).await);
}

#[tokio::test]
async fn a_worker_dies_with_its_executor_unless_it_is_not_idempotent() {
    let config = r#"
        [routes.job]
        worker = [$WORKER]
        [routes.pay]
        worker = [$WORKER]
        idempotent = false
    "#;
    let Some(rig) = WorkerRig::new(config).await else { return };
    rig.tell("job", &["hold"]).await;
    let steps = r#"{"do": ["hold", "chatter", "large"], "bytes": 1000000}"#;
    rig.publish("pay", "pay", "pay", steps).await;
    let (job, pay) = (rig.held("job").await, rig.held("pay").await);

    rig.executor.kill().await;

    job.gone().await;
    rig.let_go("pay");
    rig.until_noted("eof").await;
    pay.gone().await;
    assert_eq!((rig.noted("end job"), rig.noted("end pay")), (0, 1));
}
