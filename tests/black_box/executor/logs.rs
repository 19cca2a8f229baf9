//! The whole output of attempts, through `keylane logs` and as the console reads it.

use keylane_config::{Config, Secret};
use keylane_service::logs::{Excerpt, LogFilter, LogStore, Part};
use keylane_tests::{Output, eventually};

use super::{Pid, Rig, SHORT_LEASE, expect_done};

impl Rig {
    async fn logs(&self, args: &[&str]) -> Output {
        self.run(&[&["logs"], args].concat()).await.expect(0)
    }
}

fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

const DEPLOY: &str = r#"
[routes.job]
shell = """
printf '\\033[32mtry %s\\033[0m\\033[2J\\033]0;title\\007 with top-s' "$KEYLANE_ATTEMPT"
sh hold.sh "$KEYLANE_ID"
echo 'ecret!' >&2
seq 30000
[ "$KEYLANE_ATTEMPT" = 2 ] || exit 3
printf '\\033[1;31mlast\\033[K\\n'
"""
env = { TOKEN = { file = "token" } }
backoff = { min = "10ms" }

[routes.quiet]
exec = ["true"]

[routes.unlogged]
exec = ["echo", "said"]
log = false
"#;

#[tokio::test]
async fn a_log_is_live_whole_masked_and_outlives_its_services() {
    let rig = Rig::new(DEPLOY).await;
    rig.write("token", "top-secret");
    let executor = rig.executor("first").await;
    rig.stream("LOGS").await;
    expect_done(&rig.outcome_of("quiet", "quiet", "").await);
    expect_done(&rig.outcome_of("unlogged", "unlogged", "").await);
    rig.publish("job", "web", "deploy", "").await;

    let following = rig.spawn(&["logs", "deploy", "-f"]);
    eventually("the start", || async { following.stdout() == "try 1 with " }).await;
    rig.logs(&["--key", "web"]).await.says("try 1 with").says("still running");
    assert_eq!(rig.stream_state("LOGS").await.messages, 1, "only one action has a log");
    rig.let_go("deploy");

    let first = format!("try 1 with [secret]!\n{}", numbers(30_000));
    let second = first.replace("try 1", "try 2") + "last\n";
    let followed = following.exited().await.expect(0).says("exit status 3").says("Done after");
    assert!(followed.stdout == format!("{first}{second}"), "{:.200}", followed.stdout);
    assert!(rig.logs(&["deploy", "--route", "job", "--attempt", "1"]).await.stdout == first);
    rig.run(&["logs", "deploy", "--attempt", "3"]).await.expect(1).says("no such attempt");
    rig.run(&["logs", "unknown"]).await.expect(1).says("no log of the id");
    rig.logs(&["unlogged"]).await.says("log = false");
    rig.run(&["show", "deploy"]).await.says("| last\n");

    rig.set_env("NO_COLOR", "");
    rig.set_env("CLICOLOR_FORCE", "1");
    rig.run(&["show", "deploy"]).await.says("\x1b[0;1;31mlast\x1b[0m\n");
    executor.stop().await;
    rig.coordinator.stop().await;
    let coloured = rig.logs(&["deploy"]).await.stdout;
    assert!(coloured.starts_with("\x1b[0;32mtry 2\x1b[0m with [secret]!\n1\n"), "{coloured:.50}");
    rig.run(&["destroy", "--yes"]).await.expect(0).says("keylane_LOGS");
    rig.run(&["logs", "deploy"]).await.expect(1).says("no logs are kept");
}

fn text(excerpt: &Excerpt) -> String {
    let text = |part: &Part| match part {
        Part::Text(span) => span.text.clone(),
        Part::Dropped { dropped } => format!("<{dropped}>"),
    };
    excerpt.parts.iter().map(text).collect()
}

#[tokio::test]
async fn a_log_past_its_cap_keeps_its_start_and_end_and_is_read_from_either() {
    let config = "routes.job = { exec = ['seq', '400000'], log = '1MiB' }";
    let (rig, executor) = Rig::with_executor(config).await;
    expect_done(&rig.outcome_of("job", "flood", "").await);
    executor.stop().await;

    let (written, shown) = (numbers(400_000), rig.logs(&["flood"]).await.stdout);
    let (start, rest) = shown.split_once("\n[keylane: ").unwrap();
    let (_, end) = shown.rsplit_once(" bytes dropped]\n").unwrap();
    assert!(written.starts_with(start) && written.ends_with(end), "{rest:.50}");
    assert!(start.len() > 480 << 10 && end.len() > 480 << 10 && shown.len() < 1025 << 10);
    assert_eq!(rig.stream_state("LOGS").await.messages, 64);

    let mut config = Config::default();
    config.nats.urls = vec![Secret::Literal(rig.broker.url().into())];
    let broker = Box::pin(keylane_service::broker::Broker::connect(&config, "test")).await;
    let store = LogStore::new(&broker.unwrap());
    let filter = LogFilter { id: Some("flood".into()), ..LogFilter::default() };
    let [log] = &store.list(&filter, 10).await.unwrap()[..] else { panic!("not one log") };
    let mut excerpt = store.read_end(&log.name).await.unwrap();
    assert_eq!(text(&store.read_from(&log.name, excerpt.next).await.unwrap()), "");
    let mut backwards = text(&excerpt);
    assert!(backwards.len() <= 256 << 10 && written.ends_with(&backwards));
    while let Some(earlier) = excerpt.earlier {
        excerpt = store.read_before(&log.name, earlier).await.unwrap();
        backwards.insert_str(0, &text(&excerpt));
    }
    assert!(backwards.starts_with(start.trim_end()) && backwards.ends_with(end));
    // The text and the marked gaps add up to all that was written.
    let sizes = backwards.split(['<', '>']).enumerate();
    let sizes =
        sizes.map(|(at, part)| if at % 2 == 0 { part.len() } else { part.parse().unwrap() });
    assert_eq!(sizes.sum::<usize>(), written.len());
}

#[tokio::test]
async fn each_task_of_a_worker_and_each_event_of_a_batch_finds_its_log() {
    let config = r#"
        [routes.job]
        worker = { exec = ["sh", "worker.sh"], processes = 1 }
        env = { TOKEN = { file = "token" } }
        [routes.batched]
        exec = ["cat"]
        batch = { size = 2, wait = "1h" }
    "#;
    let rig = Rig::new(config).await;
    rig.write("token", "top-secret");
    // A task's line is also an answer that says it is done.
    let script =
        r#"while read -r line <&3; do n=$((n + 1)); echo "$n $TOKEN"; echo "$line" >&4; done"#;
    rig.write("worker.sh", script);
    rig.executor("first").await;
    let ids = Vec::from_iter((1..=10).map(|number| number.to_string()));
    rig.publish_all("job", ids.iter().map(|id| ("web".into(), id.clone())), "").await;
    rig.publish_all("batched", ["a", "b"].map(|id| ("pair".into(), id.into())), "7").await;
    rig.wait_for_outcomes(12, |_| true).await;

    for id in &ids {
        assert_eq!(rig.logs(&[id]).await.stdout, format!("{id} [secret]\n"));
    }
    assert_eq!(rig.logs(&["--key", "web"]).await.stdout, "10 [secret]\n");
    assert_eq!(rig.logs(&["b"]).await.stdout, "[7,7]\n");
}

#[tokio::test]
async fn output_that_nobody_takes_delays_no_deadline() {
    let config = "routes.job = { shell = 'echo $$ >flood.pid; exec yes', log = '64KiB' }";
    let (rig, executor) = Rig::with_executor(&format!("{SHORT_LEASE}{config}")).await;
    rig.publish("job", "web", "flood", "").await;
    let flood: Pid = rig.held("flood").await;
    let is_full = || async { rig.stream_state("LOGS").await.messages == 4 };
    eventually("a full log", is_full).await;

    executor.freeze();

    flood.gone().await;
    executor.kill().await;
    let lost = || async { rig.json(&["status"]).await["running"] == 0 };
    eventually("the lease to end", lost).await;
    rig.logs(&["flood", "--attempt", "1", "-f"]).await.says("y\ny\n").says("executor was lost");
}
