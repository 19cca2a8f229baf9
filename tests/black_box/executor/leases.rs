//! What happens to running actions when executors, guards and the broker fail.

use keylane_tests::{Process, Proxy, RECORDED, Reason, Signal, eventually, skip};

use super::{Pid, Rig, SHORT_LEASE, expect_done};

/// The first run starts a child, and a daemon that leaves its session and loses its parent and its
/// environment. A later run fails for good if any of them is still there.
const FAMILY: &str = r#"
    [routes.job]
    shell = '''
    if [ -e parent.pid ]; then
        for pid in $(cat ./*.pid); do ps -o stat= -p "$pid" | grep -qv Z && exit 65; done
        exit 0
    fi
    echo "$KEYLANE_FENCE" >fence
    echo "$PPID" >guard
    trap '' TERM HUP
    sh hold.sh child &
    [ -e no-daemon ] || (env -i PATH="$PATH" setsid sh hold.sh daemon &)
    exec sh hold.sh parent
    '''
"#;

const ONCE: &str = r#"
    [routes.job]
    shell = 'echo "$KEYLANE_ID" >>runs; sh hold.sh "$KEYLANE_ID"; echo writing && echo on && touch ended'
    idempotent = false
"#;

async fn start_family(rig: &Rig) -> [Pid; 3] {
    rig.publish("job", "key", "one", "").await;
    [rig.held("parent").await, rig.held("child").await, rig.held("daemon").await]
}

async fn expect_rerun_alone(rig: &Rig) {
    let outcome = rig.outcome("one").await;
    expect_done(&outcome);
    assert!(outcome.fence.unwrap().0 > rig.read("fence").trim().parse().unwrap());
}

async fn executor_behind(rig: &Rig, proxy: &Proxy) -> Process {
    let executor = rig.spawn(&["executor", "--name", "first", "--nats", &proxy.url()]);
    executor.slot().await;
    executor
}

async fn key_is_held(rig: &Rig) {
    eventually("the key to be held", || async {
        let why = rig.run(&["why", "key"]).await.stdout;
        if why.contains("keylane unlock") { Ok(()) } else { Err(why) }
    })
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_killed_executor_s_commands_die_and_its_work_restarts_elsewhere() {
    let (rig, first) = Rig::with_executor(&format!("{SHORT_LEASE}{FAMILY}")).await;
    start_family(&rig).await;
    rig.executor("second").await;

    first.signal_group(Signal::KILL);

    expect_rerun_alone(&rig).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_frozen_executor_s_commands_die_and_it_joins_again_when_it_wakes() {
    let (rig, first) = Rig::with_executor(&format!("{SHORT_LEASE}{FAMILY}")).await;
    start_family(&rig).await;
    rig.executor("second").await;

    first.freeze();
    expect_rerun_alone(&rig).await;
    first.thaw();

    assert_eq!(first.mentioned("lease lost").await.field("level"), "ERROR");
    assert_eq!(first.logged_times("holding slot", 2).await.field("slot"), "0");
    assert!(first.metric("keylane_leases_lost_total", &[]).await >= Some(1.0));
    assert_eq!(rig.outcomes().await.len(), 1);
}

#[tokio::test]
async fn a_cut_off_executor_hangs_up_before_its_successor_calls() {
    let rig = Rig::new(&format!("{SHORT_LEASE}{RECORDED}")).await;
    let proxy = Proxy::to(rig.broker.addr());
    let first = executor_behind(&rig, &proxy).await;
    let _never = rig.receiver().hold(|call| call.slot == 0);
    rig.publish("job", "key", "one", "").await;
    rig.receiver().call("one").await;
    rig.executor("second").await;

    proxy.stall();

    assert_eq!(rig.outcome("one").await.slot, Some(1));
    first.mentioned("lease lost").await;
    proxy.mend();
    first.logged_times("holding slot", 2).await;
    rig.check_all_done().await;
}

#[tokio::test]
async fn a_short_outage_or_lost_answers_interrupt_nothing() {
    let rig =
        Rig::new("lease = '1m'\n[routes.job]\nshell = 'echo run >>runs; sh hold.sh job'").await;
    let proxy = Proxy::to(rig.broker.addr());
    let executor = executor_behind(&rig, &proxy).await;
    rig.publish("job", "key", "one", "").await;
    rig.held("job").await;

    // A reload renews at once. That renewal lands unanswered, so its retry conflicts with it.
    proxy.stall_replies();
    executor.signal(Signal::HUP);
    executor.mentioned("cannot renew").await;
    proxy.cut();
    proxy.mend();
    executor.ready().await;
    rig.broker.stop().await;
    rig.let_go("job");
    executor.mentioned("cannot store results").await;
    rig.broker.up().await;

    expect_done(&rig.outcome("one").await);
    assert_eq!(rig.read("runs"), "run\n");
    assert!(executor.logs("lease lost").is_empty());
}

#[tokio::test]
async fn an_action_that_is_not_idempotent_outlives_the_lease_and_reports_late() {
    let rig = Rig::new(&format!("{SHORT_LEASE}{ONCE}")).await;
    let proxy = Proxy::to(rig.broker.addr());
    let executor = executor_behind(&rig, &proxy).await;
    rig.let_go("two");
    rig.publish("job", "key", "one", "").await;
    rig.publish("job", "key", "two", "").await;
    let command = rig.held("one").await;

    proxy.cut();
    key_is_held(&rig).await;
    proxy.mend();
    executor.logged_times("holding slot", 2).await;
    assert!(command.is_alive());
    assert_eq!(rig.read("runs"), "one\n");
    rig.let_go("one");

    expect_done(&rig.outcome("one").await);
    expect_done(&rig.outcome("two").await);
    assert_eq!(rig.read("runs"), "one\ntwo\n");
}

#[tokio::test]
async fn an_action_that_is_not_idempotent_outlives_its_executor_and_never_repeats() {
    let (rig, first) = Rig::with_executor(&format!("{SHORT_LEASE}{ONCE}")).await;
    rig.let_go("two");
    rig.publish("job", "key", "one", "").await;
    rig.publish("job", "key", "two", "").await;
    rig.held("one").await;

    first.kill().await;
    rig.executor("second").await;
    key_is_held(&rig).await;
    rig.let_go("one");
    eventually("the command to end well", || async { rig.path("ended").exists() }).await;
    assert_eq!(rig.read("runs"), "one\n");

    rig.run(&["unlock", "key", "--as", "done"]).await.expect(0);
    expect_done(&rig.outcome("two").await);
    assert_eq!(rig.read("runs"), "one\ntwo\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_dead_guard_s_command_is_ended_and_run_again() {
    let (rig, executor) = Rig::with_executor(FAMILY).await;
    // With its guard dead, nothing ties an orphan in another session to the command.
    rig.write("no-daemon", "");
    rig.publish("job", "key", "one", "").await;
    tokio::join!(rig.held("parent"), rig.held("child"));

    let guard = rustix::process::Pid::from_raw(rig.read("guard").trim().parse().unwrap()).unwrap();
    rustix::process::kill_process(guard, Signal::KILL).unwrap();

    expect_rerun_alone(&rig).await;
    assert_eq!(executor.metric("keylane_guards_lost_total", &[]).await, Some(1.0));
}

#[tokio::test]
async fn an_event_that_kills_every_executor_ends_as_lost() {
    let config = "lease = '2s'\n[routes.job]\nshell = 'sh hold.sh $KEYLANE_SLOT'";
    let rig = Rig::new(config).await;
    rig.publish("job", "key", "poison", "").await;
    for slot in ["0", "1", "2"] {
        let executor = rig.spawn(&["executor", "--slot", slot]);
        // A busy machine may cost a lease by itself, and so use up a loss.
        tokio::select! {
            command = rig.held(slot) => {
                executor.kill().await;
                command.gone().await;
            }
            _ = rig.outcome("poison") => break,
        }
    }
    assert_eq!(rig.outcome("poison").await.reason, Some(Reason::Lost));
}

#[tokio::test]
async fn deleted_consumers_and_streams_are_made_again() {
    let (rig, executor) = Rig::with_executor(&format!("lease = '8s'\n{RECORDED}")).await;
    expect_done(&rig.outcome_of("job", "before", "").await);

    rig.stream("WORK").await.delete_consumer("default_0").await.unwrap();
    expect_done(&rig.outcome_of("job", "consumer", "").await);

    rig.jetstream().await.delete_stream("keylane_WORK").await.unwrap();
    expect_done(&rig.outcome_of("job", "work", "").await);

    rig.jetstream().await.delete_stream("keylane_CONTROL").await.unwrap();
    executor.mentioned("lease lost").await;
    executor.logged_times("holding slot", 2).await;
    expect_done(&rig.outcome_of("job", "control", "").await);
}

#[tokio::test]
async fn a_consumer_that_skips_messages_is_replaced() {
    use async_nats::jetstream::consumer::{DeliverPolicy, pull};

    let rig = Rig::new(RECORDED).await;
    // It stands in for one that is ahead of a restored stream: it is there, and delivers nothing.
    let deaf = pull::Config {
        durable_name: Some("default_0".into()),
        filter_subject: "keylane.work.elsewhere.0".into(),
        deliver_policy: DeliverPolicy::All,
        ..Default::default()
    };
    rig.stream("WORK").await.create_consumer(deaf).await.unwrap();
    let executor = rig.executor("first").await;

    expect_done(&rig.outcome_of("job", "one", "").await);

    executor.mentioned("not being delivered").await;
}

#[tokio::test]
async fn as_pid_1_it_leaves_no_zombies() {
    let isolate = ["--user", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"];
    let allowed = std::process::Command::new("unshare").args(isolate).arg("true").output();
    if !allowed.is_ok_and(|output| output.status.success()) {
        return skip("`unshare` cannot make a PID namespace here");
    }
    let config = r#"
        [routes.leave]
        shell = "sh hold.sh orphan >/dev/null 2>&1 &"
        [routes.look]
        shell = 'until [ "$(ps -o ppid= -p "$(cat orphan.pid)")" -eq 1 ]; do sleep 0.05; done; touch orphan.go; while [ -e "/proc/$(cat orphan.pid)" ]; do sleep 0.05; done; cat /proc/1/comm'
    "#;
    let rig = Rig::new(config).await;
    let executor = rig.command(&["executor"]);
    let mut command = std::process::Command::new("unshare");
    command.args(isolate).arg(executor.get_program()).args(executor.get_args());
    command.envs(executor.get_envs().filter_map(|(name, value)| Some((name, value?))));
    rig.launch(command.current_dir(rig.dir()));

    expect_done(&rig.outcome_of("leave", "one", "").await);
    rig.held("orphan").await;

    // A zombie would keep its folder in /proc.
    assert_eq!(expect_done(&rig.outcome_of("look", "two", "").await).trim(), "keylane");
}
