//! The executor as a library, and its example.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use keylane_config::Config;
use keylane_executor::{Failure, Handlers, Options, Task};
use keylane_service::service::Service;
use keylane_tests::{Proxy, Reason, eventually, keylane, skip};
use tokio::sync::{mpsc, watch};

use super::{Rig, SHORT_LEASE, expect_done, expect_failed};

const HANDLED: &str = r#"
    [routes.job]
    handler = "job"
    attempts = 2
    backoff = { min = "10ms", max = "10ms" }
"#;

/// Runs an executor in this process, which is spared the signals that `Executor` takes over.
fn embed(rig: &Rig, url: &str, handlers: Handlers) {
    let mut config = Config::load(&rig.path("keylane.toml")).unwrap();
    config.nats.urls = vec![keylane_config::Secret::Literal(url.into())];
    let service = Service {
        config: watch::channel(Arc::new(config)).1,
        drain: Default::default(),
        abort: Default::default(),
        health: Default::default(),
    };
    tokio::spawn(keylane_executor::run(service, Options { handlers, ..Options::default() }));
}

#[tokio::test]
async fn a_panic_fails_that_attempt_alone() {
    let rig = Rig::new(HANDLED).await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    let job = move |task: Task| {
        noted.lock().unwrap().push((task.id().to_owned(), task.attempt(), task.body().to_vec()));
        async move {
            match task.id() {
                "panics" => panic!("out of cheese"),
                "refuses" => Err(Failure::for_good("never")),
                _ => Ok(str::from_utf8(task.body())?.parse::<u32>().map(drop)?),
            }
        }
    };
    embed(&rig, &rig.broker.url(), Handlers::default().with("job", job));

    expect_failed(&rig.outcome_of("job", "panics", "").await, 2, "panicked: out of cheese");
    expect_failed(&rig.outcome_of("job", "refuses", "").await, 1, "never");
    expect_failed(&rig.outcome_of("job", "errs", "x").await, 2, "invalid digit");
    expect_done(&rig.outcome_of("job", "works", "7").await);
    assert_eq!(seen.lock().unwrap().last(), Some(&("works".into(), 1, b"7".to_vec())));
}

#[tokio::test]
async fn a_handler_is_told_its_tenant() {
    let rig = Rig::new(&format!("{HANDLED}tenant = '{{{{ body }}}}'")).await;
    let job = |task: Task| async move { Err(Failure::for_good(format!("{:?}", task.tenant()))) };
    embed(&rig, &rig.broker.url(), Handlers::default().with("job", job));

    expect_failed(&rig.outcome_of("job", "one", "acme").await, 1, r#"Some("acme")"#);
}

#[tokio::test]
async fn a_handler_is_told_how_its_previous_attempt_ended() {
    let rig = Rig::new(&HANDLED.replace("attempts = 2", "attempts = 3\ntimeout = '1s'")).await;
    let (sender, mut told) = mpsc::unbounded_channel();
    let job = move |task: Task| {
        sender.send(task.previous().map(String::from)).unwrap();
        async move {
            match task.attempt() {
                1 => return Err(Failure::retry("not yet")),
                2 => task.cancelled().await,
                _ => {}
            }
            Ok(())
        }
    };
    embed(&rig, &rig.broker.url(), Handlers::default().with("job", job));

    expect_done(&rig.outcome_of("job", "one", "").await);
    for expected in [None, Some("failed"), Some("timeout")] {
        assert_eq!(told.try_recv().unwrap().as_deref(), expected);
    }
}

#[tokio::test]
async fn a_handler_s_result_is_in_its_outcome_and_reaches_a_follow_up() {
    let rest = r#"
        result = true
        on_done = { source = "next", send = "result" }
        [routes.next]
        http.url = "$RECEIVER"
        [routes.plain]
        handler = "job"
    "#;
    let rig = Rig::new(&format!("{HANDLED}{rest}")).await;
    let job = |task: Task| async move {
        match (task.id(), task.attempt()) {
            ("typed", _) => task.set_result_as("text/csv", "a,b"),
            ("retried", 2) => {}
            _ => task.set_result(task.body()),
        }
        match (task.id(), task.attempt()) {
            ("retried", 1) | ("dead", _) => Err(Failure::retry("no")),
            _ => Ok(()),
        }
    };
    embed(&rig, &rig.broker.url(), Handlers::default().with("job", job));

    assert_eq!(rig.outcome_of("job", "typed", "").await.result.as_deref(), Some("a,b"));
    let next = rig.receiver().wait_for(1, |_| true).await.remove(0);
    assert_eq!((next.header("content-type"), next.text()), (Some("text/csv"), "a,b"));
    let binary = rig.outcome_of("job", "binary", vec![0xff, 0]).await;
    assert_eq!(binary.result_base64.as_deref(), Some("/wA="));
    assert_eq!(rig.outcome_of("job", "retried", "first").await.result.as_deref(), Some(""));
    let dead = rig.outcome_of("job", "dead", "why").await;
    expect_failed(&dead, 2, "no");
    assert_eq!(dead.result.as_deref(), Some("why"));
    let large = rig.outcome_of("job", "large", vec![b'x'; (64 << 10) + 1]).await;
    expect_done(&large);
    assert!(large.result_error.unwrap().contains("larger than 65536 bytes"));
    assert_eq!(rig.outcome_of("plain", "plain", "unasked").await.result, None);
}

#[tokio::test]
async fn a_handler_is_told_of_a_cancel_and_dropped_with_the_lease() {
    let rig = Rig::new(&format!("{SHORT_LEASE}{HANDLED}")).await;
    let proxy = Proxy::to(rig.broker.addr());
    let (sender, mut runs) = mpsc::unbounded_channel();
    let job = move |task: Task| {
        let (task, (alive, dropped)) = (Arc::new(task), tokio::sync::oneshot::channel::<()>());
        sender.send((task.clone(), dropped)).unwrap();
        async move {
            let _alive = alive;
            match task.id() {
                "polite" => task.cancelled().await,
                _ => std::future::pending().await,
            }
            Ok(())
        }
    };
    embed(&rig, &proxy.url(), Handlers::default().with("job", job));

    rig.publish("job", "key", "polite", "").await;
    let (polite, _) = keylane_tests::in_time("the handler", runs.recv()).await.unwrap();
    rig.run(&["cancel", "polite"]).await.expect(0);
    assert_eq!(rig.outcome("polite").await.reason, Some(Reason::Cancelled));
    assert!(polite.is_cancelled());

    rig.publish("job", "key", "deaf", "").await;
    let (deaf, dropped) = keylane_tests::in_time("the handler", runs.recv()).await.unwrap();
    proxy.cut();
    assert!(keylane_tests::in_time("the drop", dropped).await.is_err());
    eventually("the cancellation", || async { deaf.is_cancelled() }).await;
}

#[tokio::test]
async fn the_example_keeps_balances_and_runs_commands_too() {
    let example = keylane().with_file_name("examples/balances");
    if !example.exists() {
        return skip("the example is not built; run `cargo test --workspace`");
    }
    let config = include_str!("../../../executor/examples/balances.toml");
    let rig = Rig::new(&format!("{config}\n[routes.command]\nshell = 'echo guarded'")).await;
    let mut command = Command::new(example);
    command.arg(rig.path("keylane.toml")).env("NATS_URL", rig.broker.url());
    let program = rig.launch(&mut command);

    for (id, amount) in [("in", 50), ("too-much", -80), ("out", -30)] {
        rig.publish("payment", "ada", id, format!(r#"{{"amount":{amount}}}"#)).await;
    }

    expect_failed(&rig.outcome("too-much").await, 1, "has only 50");
    expect_done(&rig.outcome("out").await);
    assert_eq!(expect_done(&rig.outcome_of("command", "command", "").await).trim(), "guarded");
    program.stop().await;
    assert_eq!(program.stdout(), "ada: 50\nada: 20\n");
}
