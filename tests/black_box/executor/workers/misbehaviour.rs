//! A worker that misbehaves fails at most the tasks that it holds, and says why.

use keylane_tests::{Reason, eventually};

use super::{WorkerRig, done_by};
use crate::executor::{expect_done, expect_failed};

#[tokio::test]
async fn each_fault_fails_its_task_with_the_cause_and_the_next_task_runs() {
    let Some(rig) = WorkerRig::new("[routes.job]\nworker = [$WORKER]\nattempts = 1").await else {
        return;
    };
    for (steps, cause) in [
        (&["crash"][..], "exited with status 1 before it answered"),
        (&["exit"], "exited with status 0 before it answered"),
        (&["kill"], "killed by signal 9"),
        (&["half", "exit"], "after half a line"),
        (&["garbage"], r#"wrote "Starting up..." to file descriptor 4"#),
        (&["endless", "hold"], "more than 1 MiB"),
        (&["other"], "which it does not hold"),
        (&["close", "hold"], "closed file descriptor 4"),
    ] {
        let id = steps[0];
        expect_failed(&rig.outcome_after(id, steps).await, 1, cause);
        expect_done(&rig.outcome_after(&format!("after-{id}"), &[]).await);
    }
    assert!(rig.outcome("crash").await.output.unwrap().contains("RuntimeError: it broke"));

    done_by(&rig.outcome_after("twice", &["answer"]).await).gone().await;
    expect_done(&rig.outcome_after("after-twice", &[]).await);
    let failures = rig.executor.metric("keylane_worker_failures_total", &[]).await;
    assert_eq!(failures, Some(9.0));
}

#[tokio::test]
async fn what_a_worker_started_is_dead_before_its_task_ends() {
    let Some(rig) = WorkerRig::new("[routes.job]\nworker = [$WORKER]\nattempts = 1").await else {
        return;
    };
    expect_failed(&rig.outcome_after("left", &["child", "exit"]).await, 1, "status 0");
    assert!(!rig.held("left-child").await.is_alive());
}

#[tokio::test]
async fn a_hang_times_out_and_says_what_the_worker_left_undone() {
    let config = "[routes.job]\nworker = [$WORKER]\nattempts = 1\ntimeout = '2s'";
    let Some(rig) = WorkerRig::new(config).await else { return };
    rig.ingest().await;
    expect_done(&rig.outcome_after("deaf", &["answer", "hold"]).await);
    let deaf = rig.held("deaf").await;

    rig.post("job", "unread", "unread", "x".repeat(1 << 20)).await;
    expect_failed(&rig.outcome("unread").await, 1, "had stopped reading");
    assert!(!deaf.is_alive());

    let (silent, half) = tokio::join!(
        rig.outcome_after("silent", &["hold"]),
        rig.outcome_after("half", &["half", "hold"])
    );
    expect_failed(&silent, 1, "timed out after 2s; the worker did not answer");
    expect_failed(&half, 1, "half a line");
}

#[tokio::test]
async fn a_task_that_its_process_never_read_spends_no_attempt() {
    let config = "[routes.job]\nworker = [$WORKER]\nidempotent = false";
    let Some(rig) = WorkerRig::new(config).await else { return };
    expect_done(&rig.outcome_after("first", &["answer", "hold", "crash"]).await);
    rig.tell("second", &[]).await;
    let tasks = || rig.executor.metric("keylane_executor_tasks", &[]);
    eventually("the second task", || async { tasks().await == Some(1.0) }).await;

    rig.let_go("first");

    let second = rig.outcome("second").await;
    assert_ne!(done_by(&second).0, rig.held("first").await.0);
    assert_eq!((second.attempts, rig.noted("start second")), (Some(1), 1));
}

#[tokio::test]
async fn a_worker_that_cannot_start_makes_its_route_wait_and_spends_no_attempt() {
    let config = r#"
        [routes.job]
        worker = [$WORKER]
        attempts = 1
        [routes.missing]
        worker = ["./later.sh"]
        attempts = 1
        [routes.stuck]
        worker = ["sh", "-c", 'sh hold.sh stuck && exec "$@"', "sh", $WORKER]
        attempts = 1
        timeout = "1s"
        [routes.other]
        exec = ["true"]
    "#;
    let Some(rig) = WorkerRig::new(config).await else { return };
    rig.write("broken", "");
    for route in ["job", "missing", "stuck"] {
        rig.publish(route, route, route, "").await;
    }

    for (key, cause) in [
        ("job", "cannot start: it read no task, and exited with status 1: no database"),
        ("missing", r#"cannot start: cannot run "./later.sh": not found"#),
        ("stuck", "cannot start: it read no task"),
    ] {
        let detail = rig.obstacle(key, "worker").await;
        assert!(detail.contains(cause) && detail.contains("\"first\""), "{detail}");
    }
    expect_done(&rig.outcome_of("other", "other", "").await);
    std::fs::remove_file(rig.path("broken")).unwrap();
    rig.write("later.sh", format!("#!/bin/sh\nexec '{}' worker.py", rig.python));
    rig.let_go("stuck");

    for id in ["job", "missing", "stuck"] {
        expect_done(&rig.outcome(id).await);
        assert_eq!(rig.line(id)["attempt"], 1);
    }
}

#[tokio::test]
async fn a_worker_that_keeps_crashing_is_started_ever_more_slowly() {
    let config = r#"
        [routes.job]
        worker = [$WORKER]
        attempts = "unlimited"
        backoff = { min = "1ms", max = "1ms" }
    "#;
    let Some(rig) = WorkerRig::new(config).await else { return };
    rig.tell("poison", &["crash"]).await;

    let detail = rig.obstacle("poison", "worker").await;

    assert!(detail.contains("keeps failing: it exited with status 1"), "{detail}");
    expect_done(&rig.outcome_after("sound", &[]).await);
}

#[tokio::test]
async fn an_unanswered_cancel_kills_the_process_and_its_other_tasks_spend_no_attempt() {
    let config = r#"
        [routes.job]
        worker = { exec = [$WORKER, "concurrent"], tasks = 8 }
        attempts = 1
        grace = "3s"
    "#;
    let Some(rig) = WorkerRig::new(config).await else { return };
    for (id, step) in [("heeds", "heed"), ("ignores", "hold"), ("beside", "hold")] {
        rig.tell(id, &["keep", step]).await;
        rig.held(id).await;
    }
    let process = rig.held("beside").await;

    rig.run(&["cancel", "heeds"]).await.expect(0);
    assert_eq!(rig.outcome("heeds").await.reason, Some(Reason::Cancelled));
    assert!(process.is_alive());
    rig.run(&["cancel", "ignores"]).await.expect(0);
    assert_eq!(rig.outcome("ignores").await.reason, Some(Reason::Cancelled));
    assert!(!process.is_alive());

    rig.let_go("beside");
    expect_done(&rig.outcome("beside").await);
    assert_eq!((rig.noted("start beside"), &rig.line("beside")["attempt"]), (2, &1.into()));
    assert_eq!(rig.noted("signal 15"), 0);
}

#[tokio::test]
async fn a_task_that_is_not_idempotent_is_never_cut_short_or_repeated() {
    let config = r#"
        [routes.job]
        worker = { exec = [$WORKER, "concurrent"], tasks = 8 }
        idempotent = false
        grace = "10ms"
    "#;
    let Some(rig) = WorkerRig::new(config).await else { return };
    rig.tell("crashed", &["kill"]).await;
    assert!(rig.obstacle("crashed", "held").await.contains("may have taken effect"));

    for id in ["ignores", "payment"] {
        rig.tell(id, &["hold"]).await;
        rig.held(id).await;
    }
    let process = rig.held("payment").await;
    rig.run(&["cancel", "ignores"]).await.expect(0);
    // Once the grace is over, new tasks go to another process.
    let mut probes = (0..).map(|number| format!("probe{number}"));
    while done_by(&rig.outcome_after(&probes.next().unwrap(), &[]).await).0 == process.0 {}
    rig.let_go("payment");

    assert_eq!(done_by(&rig.outcome("payment").await).0, process.0);
    assert_eq!(rig.outcome("ignores").await.reason, Some(Reason::Cancelled));
    assert_eq!((rig.noted("start crashed"), rig.noted("start payment")), (1, 1));
}
