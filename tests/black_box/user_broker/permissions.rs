//! The permissions in docs/broker.md are enough, and so are those that the release documented.
//! One that is missing is named.

use async_nats::jetstream::{kv, stream};
use keylane_tests::{Broker, Pipeline, Process, RECORDED, eventually, repository};

const USERS: [&str; 6] = ["ingest", "coordinator", "executor", "sender", "operator", "reader"];
const DOCUMENTED: &str = "docs/broker.md";
const RELEASED: &str = "tests/black_box/user_broker/released_permissions.md";

/// What the page's table lets `user` do: `right` is `publish` or `subscribe`.
pub(crate) fn documented(page: &str, user: &str, right: &str) -> Vec<String> {
    let page = std::fs::read_to_string(repository().join(page)).unwrap();
    let rows = page.lines().map(|line| line.split('|').map(str::trim).collect::<Vec<_>>());
    let cells = rows.filter_map(|row| match row[..] {
        ["", who, may, subjects, ""] if who.contains(user) && may == right => Some(subjects),
        _ => None,
    });
    let subjects: Vec<_> =
        cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).flat_map(expand).collect();
    // The release documented no reader.
    assert!(!subjects.is_empty() || user == "reader", "the page lets {user} {right} nothing");
    subjects
}

/// Expands braces as a shell does.
fn expand(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('{') else { return vec![pattern.into()] };
    let (choices, after) = rest.split_once('}').unwrap();
    choices.split(',').flat_map(|choice| expand(&format!("{before}{choice}{after}"))).collect()
}

/// A broker with the documented users, less one subject for one of them.
async fn broker_without(missing: (&str, &str)) -> Broker {
    broker_granting(|user, right| {
        let mut subjects = documented(DOCUMENTED, user, right);
        subjects.retain(|subject| (user, &**subject) != missing);
        subjects
    })
    .await
}

/// A broker whose users have the subjects that `granted` gives for each user and right. The
/// test's own connection needs no credentials and may do anything.
async fn broker_granting(granted: impl Fn(&str, &str) -> Vec<String>) -> Broker {
    Broker::down().config(&config_granting(granted)).started().await
}

fn config_granting(granted: impl Fn(&str, &str) -> Vec<String>) -> String {
    let users = USERS.map(|user| {
        let [publish, subscribe] = ["publish", "subscribe"].map(|right| {
            let mut subjects = granted(user, right);
            // To the server, an empty list allows everything.
            subjects.push("unused".into());
            subjects
        });
        format!(
            "{{ user: {user}, password: {user}, \
             permissions: {{ publish: {publish:?}, subscribe: {subscribe:?} }} }}"
        )
    });
    let users = users.join("\n");
    format!(
        "authorization {{ users: [\n{users}\n{{ user: test, password: test }}] }}\nno_auth_user: test"
    )
}

fn spawn_as(pipeline: &Pipeline, broker: &Broker, user: &str, args: &[&str]) -> Process {
    let url = format!("nats://{user}:{user}@{}", broker.addr());
    pipeline.spawn(&[args, &["--nats", &url]].concat())
}

#[tokio::test]
async fn the_documented_permissions_are_enough() {
    expect_enough(DOCUMENTED).await;
}

#[tokio::test]
async fn the_released_permissions_are_enough() {
    expect_enough(RELEASED).await;
}

async fn expect_enough(page: &str) {
    let broker = broker_granting(|user, right| documented(page, user, right)).await;
    let config = format!("lease = '2s'\ntakeover = '1s'\nnats.inbox_size = '1MiB'\n{RECORDED}");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    let start = |service| spawn_as(&pipeline, &broker, service, &[service]);
    let run = async |user, args: &[&str]| {
        spawn_as(&pipeline, &broker, user, args).exited().await.expect(0)
    };
    let leader = start("coordinator");
    leader.logged("active").await;
    let executor = start("executor");
    pipeline.send_to(&start("ingest")).await;
    // A small journal calls for snapshots soon.
    super::tune(&pipeline, "JOURNAL", |journal| journal.max_bytes = 256 << 10).await;

    // Large bodies, a wait, a dead letter, and bodies that are moved aside behind a paused key.
    let large = pipeline.request("/in/job/web?wait=100s").body(vec![b'x'; 2 << 20]);
    assert_eq!(large.send().await.unwrap().status(), 200);
    run("sender", &["send", "job", "web", "--body", "small", "--wait"]).await;
    run("sender", &["send", "nowhere", "--id", "dead", "--body", "small"]).await;
    run("operator", &["pause", "held"]).await;
    for n in 0..100 {
        pipeline.publish("job", "held", &format!("{n:0>1000}-held"), vec![b'x'; 15 << 10]).await;
    }

    // A takeover from a snapshot, and a lease that is revoked.
    let trimmed = || async { pipeline.stream_state("JOURNAL").await.first_sequence > 1 };
    eventually("JOURNAL to be trimmed", trimmed).await;
    let standby = start("coordinator");
    standby.logged("standing by").await;
    leader.stop().await;
    standby.logged("active").await;
    executor.kill().await;
    let executor = start("executor");
    let operations: [&[&str]; 5] = [
        &["status"],
        &["why", "held"],
        &["show", "dead"],
        &["dead", "drop", "dead"],
        &["resume", "held"],
    ];
    for args in operations {
        run("operator", args).await;
    }
    let tail = spawn_as(&pipeline, &broker, "operator", &["tail", "--json"]);
    pipeline.history().await.check();
    eventually("tail to show the last", || async { tail.stdout().contains("99-held") }).await;
    for label in ["INBOX", "WORK", "BODIES", "ASIDE"] {
        pipeline.emptied(label).await;
    }
    executor.stop().await;

    let violations = broker.process().logs("Violation");
    assert!(violations.is_empty(), "{violations:#?}");
}

#[tokio::test]
async fn the_released_permissions_are_enough_for_every_bridge() {
    let broker = broker_granting(|user, right| {
        let mut subjects = documented(RELEASED, user, right);
        if (user, right) == ("ingest", "publish") {
            subjects.extend(documented(RELEASED, "any", right));
            for name in ["ORDERS", "KV_settings"] {
                let of_stream = documented(RELEASED, "stream", right);
                subjects.extend(of_stream.iter().map(|subject| subject.replace("NAME", name)));
            }
        } else if user == "ingest" {
            subjects.push("doorbell".into());
        }
        subjects
    })
    .await;
    let bridges = [
        ("orders", "stream = 'ORDERS'"),
        ("settings", "kv = 'settings'"),
        ("doorbell", "subject = 'doorbell'"),
        ("ticks", "cron = '* * * * * *'"),
    ];
    let config = bridges.map(|(name, bridge)| {
        format!("sources.{name}.{bridge}\nroutes.{name}.http.url = '$RECEIVER'\n")
    });
    let pipeline = Pipeline::new(&broker.url(), &config.concat()).await;
    let jetstream = pipeline.jetstream().await;
    let orders = stream::Config { name: "ORDERS".into(), ..Default::default() };
    jetstream.create_stream(orders).await.unwrap();
    let settings = kv::Config { bucket: "settings".into(), ..Default::default() };
    let settings = jetstream.create_key_value(settings).await.unwrap();
    let start = |service| spawn_as(&pipeline, &broker, service, &[service]);
    start("coordinator").logged("active").await;
    start("executor");

    // The second ingest goes on from what the first has left.
    for round in ["first", "second"] {
        let ingest = start("ingest");
        ingest.logged_times("holding bridge", bridges.len()).await;
        jetstream.publish("ORDERS", round.into()).await.unwrap().await.unwrap();
        settings.put("round", round.into()).await.unwrap();
        jetstream.client().publish("doorbell", round.into()).await.unwrap();
        pipeline.receiver().wait_for(3, |call| call.text() == round).await;
        pipeline.receiver().wait_for(1, |call| call.route == "ticks").await;
        ingest.stop().await;
    }

    let violations = broker.process().logs("Violation");
    assert!(violations.is_empty(), "{violations:#?}");
}

#[tokio::test]
async fn the_documented_permissions_cover_the_newer_ack_subjects() {
    if !Broker::start().await.is_at_least(14).await {
        return;
    }
    let users = config_granting(|user, right| {
        let mut subjects = documented(DOCUMENTED, user, right);
        if (user, right) == ("ingest", "publish") {
            let bridged = ["any", "stream"].map(|kind| documented("docs/bridges.md", kind, right));
            subjects.extend(bridged.concat().iter().map(|it| it.replace("NAME", "ORDERS")));
        }
        subjects
    });
    let config = format!("{users}\nfeature_flags {{ js_ack_fc_v2: true }}");
    let broker = Broker::down().config(&config).started().await;
    let config = format!("sources.job.stream = 'ORDERS'\n{RECORDED}");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    let jetstream = pipeline.jetstream().await;
    let retention = stream::RetentionPolicy::WorkQueue;
    let orders = stream::Config { name: "ORDERS".into(), retention, ..Default::default() };
    let orders = jetstream.create_stream(orders).await.unwrap();
    let start = |service| spawn_as(&pipeline, &broker, service, &[service]);
    start("coordinator").logged("active").await;
    start("executor");
    start("ingest").logged("holding bridge").await;

    jetstream.publish("ORDERS", "one".into()).await.unwrap().await.unwrap();

    pipeline.wait_for_outcomes(1, |_| true).await;
    pipeline.emptied("WORK").await;
    eventually("the ack", || async { orders.get_info().await.unwrap().state.messages == 0 }).await;
    let violations = broker.process().logs("Violation");
    assert!(violations.is_empty(), "{violations:#?}");
}

#[tokio::test]
async fn services_that_may_not_create_the_streams_wait_for_one_that_may() {
    let broker = broker_without(("", "")).await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let start = |service| spawn_as(&pipeline, &broker, service, &[service]);
    let [ingest, executor] = ["ingest", "executor"].map(start);
    executor.logged("waiting for the broker").await;
    pipeline.send_to(&ingest).await;
    pipeline.post("job", "web", "early", "").await;

    start("coordinator");

    pipeline.check_all_done().await;
}

#[tokio::test]
async fn a_missing_permission_is_named() {
    let cases = [
        ("ingest", "keylane.ingest", "keylane.ingest"),
        ("ingest", "_INBOX.>", "_INBOX."),
        ("coordinator", "$JS.API.STREAM.CREATE.keylane_JOURNAL", "CREATE.keylane_JOURNAL"),
        ("coordinator", "keylane.journal.*", "keylane.journal.commit"),
        ("executor", "keylane.control.lease.>", "keylane.control.lease.default.0"),
        ("executor", "$JS.API.CONSUMER.MSG.NEXT.keylane_WORK.*", "NEXT.keylane_WORK"),
    ];
    for (service, missing, named) in cases {
        let broker = broker_without((service, missing)).await;
        let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
        if service != "coordinator" {
            pipeline.coordinator().await;
        }
        let process = spawn_as(&pipeline, &broker, service, &[service]);
        if missing == "keylane.ingest" {
            pipeline.send_to(&process).await;
            pipeline.post("job", "web", "spooled", "").await;
        }
        let names_it = |log: &keylane_tests::Log| {
            log.line.contains("permission")
                && log.line.to_lowercase().contains(&named.to_lowercase())
        };
        process.log_where(&format!("that it lacks {missing}"), names_it).await;
    }
}

#[tokio::test]
async fn a_sender_without_the_permission_is_told_which() {
    let broker = broker_without(("sender", "keylane.in.>")).await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    pipeline.coordinator().await;
    let send = spawn_as(&pipeline, &broker, "sender", &["send", "job", "--body", "x"]);
    send.exited().await.expect(1).says("permission").says("keylane.in.job");
}

const LOGGED: &str = "routes.job.exec = ['echo', 'said']";

async fn from_api(coordinator: &Process, path: &str) -> (u16, String) {
    coordinator.admin(&format!("/api/v1/{path}")).await
}

#[tokio::test]
async fn the_documented_permissions_cover_logs() {
    let broker = broker_without(("", "")).await;
    let pipeline = Pipeline::new(&broker.url(), LOGGED).await;
    let start = |service| spawn_as(&pipeline, &broker, service, &[service]);
    let coordinator = start("coordinator");
    coordinator.logged("active").await;
    start("executor");
    pipeline.publish("job", "web", "one", "").await;
    pipeline.stream("LOGS").await;

    let logs = spawn_as(&pipeline, &broker, "operator", &["logs", "one", "-f"]);
    assert_eq!(logs.exited().await.expect(0).stdout, "said\n");
    assert!(from_api(&coordinator, "logs?id=one").await.1.contains(r#""key":"web""#));
    assert_eq!(from_api(&coordinator, "history").await.0, 200);
    let url = format!("http://{}/api/v1/keys/web/pause", coordinator.addr("admin").await);
    assert_eq!(keylane_tests::http().post(url).send().await.unwrap().status(), 200);
    pipeline.configure(&format!("history = '1h'\n{LOGGED}"));
    let age = || async { super::settings(&pipeline, "LOGS").await.max_age.as_secs() == 3600 };
    eventually("logs to be kept as long as outcomes", age).await;
    let violations = broker.process().logs("Violation");
    assert!(violations.is_empty(), "{violations:#?}");
}

#[tokio::test]
async fn under_the_released_permissions_commands_run_and_each_service_says_once_that_logs_are_off()
{
    let broker = broker_granting(|user, right| documented(RELEASED, user, right)).await;
    let pipeline = Pipeline::new(&broker.url(), LOGGED).await;
    let start = |service| spawn_as(&pipeline, &broker, service, &[service]);
    let coordinator = start("coordinator");
    coordinator.logged("active").await;
    let executor = start("executor");

    for id in ["first", "second", "third"] {
        pipeline.publish("job", "web", id, "").await;
        assert_eq!(pipeline.outcome(id).await.output.as_deref(), Some("said\n"));
        executor.mentioned("keylane.object.logs.>").await;
    }

    let logs = spawn_as(&pipeline, &broker, "operator", &["logs", "first"]);
    logs.exited().await.expect(1).says("permission").says("keylane_LOGS");
    coordinator.mentioned("no logs are kept").await;
    for service in [executor, coordinator] {
        service.stop().await;
        assert_eq!(
            service.stderr().matches("denies a permission").count(),
            1,
            "{}",
            service.stderr()
        );
    }
}

#[tokio::test]
async fn under_the_released_permissions_the_api_names_what_it_lacks() {
    let broker = broker_granting(|user, right| documented(RELEASED, user, right)).await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let coordinator = spawn_as(&pipeline, &broker, "coordinator", &["coordinator"]);
    coordinator.logged("active").await;
    for (path, subject) in
        [("status", "keylane.query"), ("audit", "keylane.query"), ("logs", "keylane_LOGS")]
    {
        let (status, answer) = from_api(&coordinator, path).await;
        assert!(status == 501 && answer.contains(subject), "{status} {answer}");
    }
    coordinator.stop().await;
    assert_eq!(coordinator.logs("keylane.query").len(), 1);
}

#[tokio::test]
async fn a_reader_sees_every_report_and_can_change_nothing() {
    let broker = broker_without(("", "")).await;
    let pipeline = Pipeline::new(&broker.url(), &format!("{LOGGED}\nroutes.job.keep = '1h'")).await;
    let start = |service| spawn_as(&pipeline, &broker, service, &[service]);
    let run = async |user, line: &str| {
        spawn_as(&pipeline, &broker, user, &Vec::from_iter(line.split(' '))).exited().await
    };
    start("coordinator").logged("active").await;
    start("executor");
    pipeline.stream("LOGS").await;
    pipeline.publish("job", "web", "one", "").await;
    pipeline.outcome("one").await;

    let reports =
        "status,keys,why web,show one,history,audit,dead list,limits,tenants,group status";
    for report in reports.split(',').chain(["logs one", "replay one --dry-run"]) {
        run("reader", report).await.expect(0);
    }
    let tail = spawn_as(&pipeline, &broker, "reader", &["tail"]);
    run("operator", "replay one").await.expect(0);
    eventually("tail to show both", || async { tail.stdout().matches("id=one").count() == 2 })
        .await;
    let violations = broker.process().logs("Violation");
    assert!(violations.is_empty(), "{violations:#?}");

    for control in ["pause web", "replay one"] {
        run("reader", control).await.expect(1).says("permission");
    }
    run("reader", "send job --body x").await.expect(1).says("permission");
    assert_eq!(pipeline.json(&["audit"]).await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn under_the_released_permissions_nothing_is_kept_and_status_says_why() {
    let broker = broker_granting(|user, right| documented(RELEASED, user, right)).await;
    let pipeline = Pipeline::new(&broker.url(), &format!("{RECORDED}keep = '1h'")).await;
    let start = |service| spawn_as(&pipeline, &broker, service, &[service]);
    let coordinator = start("coordinator");
    coordinator.logged("active").await;
    start("executor");
    pipeline.send_to(&start("ingest")).await;

    pipeline.post("job", "web", "large", vec![b'x'; 1 << 20]).await;

    coordinator.mentioned("ended events are not kept").await;
    pipeline.emptied("BODIES").await;
    pipeline.run(&["status"]).await.expect(0).says("not kept");
    pipeline.run(&["replay", "large"]).await.expect(1).says("keylane_KEPT");
}
