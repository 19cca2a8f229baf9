//! What the services export, held against Prometheus's linter, the alerts, the dashboard and docs.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    process::Command,
};

use keylane_tests::{Answer, Broker, Pipeline, Process, eventually, repository, skip};

const CONFIG: &str = r#"
[sources.nightly]
cron = "0 3 29 2 *"

[routes.nightly]
exec = ["true"]

[routes.job]
http = { url = "$RECEIVER/job" }
contention = { writer = "{{ body.by }}", value = "{{ body.state }}", limit = 1, window = "1h" }

tenant = "{{ key }}"
limits = ["api"]

[limits.api]
per = "{{ tenant }}"
breaker = { failures = 20 }

[routes.anywhere]
pool = "{{ key }}"
exec = ["true"]

[groups.db]
max = 1
count = 1
version = "v1"
start = { exec = ["true"] }
stop = { exec = ["true"] }
"#;

/// Every key, id and unknown source that the test sends holds this.
const MARK: &str = "from-a-sender";

/// Series that an alert or an operator's first question rests on.
const PROMISED: &[&str] = &[
    "keylane_accepted_total{source=\"job\"}",
    "keylane_source_refused_total{source=\"job\"} 0",
    "keylane_spooled_total ",
    "keylane_outcomes_total{route=\"job\",outcome=\"dead\",reason=\"failed\"} 1",
    "keylane_outcomes_total{route=\"job\",outcome=\"skipped\",reason=\"contended\"}",
    "keylane_waiting_events{route=\"anywhere\"} 1",
    "keylane_oldest_waiting_seconds ",
    "keylane_runnable{pool=\"default\"} 0",
    "keylane_wait_seconds_count{route=\"job\"}",
    "keylane_action_duration_seconds_count{route=\"job\"}",
    "keylane_leases_lost_total ",
    "keylane_incidents_total{kind=\"stale_result\"}",
    "keylane_takeovers_total ",
    "keylane_incidents_total{kind=\"breaker\"} 0",
    "keylane_limit_open_breakers{limit=\"api\",kind=\"limit\"} 0",
    "keylane_tenants 0",
    "keylane_storage_bytes{stream=\"JOURNAL\"}",
    "keylane_storage_cap_bytes{stream=\"JOURNAL\"}",
    "keylane_group_failing_members{group=\"db\"} 0",
    "keylane_group_halted{group=\"db\"} 0",
];

fn read(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

fn words<'a>(text: &'a str, prefix: &str) -> BTreeSet<&'a str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with(prefix)).collect()
}

/// Each service's page, after events that were done, dead, contended, unrouted and left waiting.
async fn pages_after_traffic(pipeline: &Pipeline) -> Vec<String> {
    let services = pipeline.start_all().await;
    let standby = pipeline.coordinator().await;
    // An alert sees the first fight as an increase only if the count was there before it.
    let fights =
        || services.coordinator.metric("keylane_outcomes_total", &[("reason", "contended")]);
    assert_eq!(eventually("the count of fights", fights).await, 0.0);
    pipeline.receiver().answer(|call| Answer::status(if call.id == MARK { 422 } else { 200 }));
    pipeline.post("job", MARK, MARK, r#"{"by": "c", "state": "c"}"#).await;
    for (turn, by) in ["a", "b"].repeat(3).into_iter().enumerate() {
        let body = format!(r#"{{"by": "{by}", "state": "{by}"}}"#);
        pipeline.post("job", MARK, &format!("{MARK}-{turn}"), body).await;
    }
    pipeline.post(MARK, MARK, &format!("{MARK}-unrouted"), "").await;
    pipeline.post("anywhere", MARK, &format!("{MARK}-waiting"), "").await;
    pipeline.wait_for_outcomes(8, |outcome| outcome.id.contains(MARK)).await;

    eventually("the promised series", || async {
        let mut pages = Vec::new();
        for service in [&services.ingest, &services.coordinator, &standby, &services.executor] {
            pages.push(service.admin("/metrics").await.1);
        }
        let all = pages.concat();
        let bridged = ["keylane_bridge_held{source=\"nightly\"} 1"];
        let promised = PROMISED.iter().copied().chain(bridged);
        let missing: Vec<_> = promised.filter(|series| !all.contains(series)).collect();
        if missing.is_empty() { Ok(pages) } else { Err((missing, all)) }
    })
    .await
}

#[tokio::test]
async fn metrics_are_well_formed_free_of_senders_text_and_all_that_deploy_needs() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), CONFIG).await;
    let pages = pages_after_traffic(&pipeline).await;
    let all = pages.concat();

    let leaks: Vec<_> = all.lines().filter(|line| line.contains(MARK)).collect();
    assert!(leaks.is_empty(), "a label holds a sender's text: {leaks:?}");

    let exported = words(&all, "keylane_");
    for path in [
        "deploy/grafana/dashboard.json",
        "deploy/kubernetes/autoscaler.yaml",
        "deploy/prometheus/adapter-values.yaml",
        "deploy/prometheus/alerts.yaml",
        "docs/operating.md",
    ] {
        let text = read(path);
        let mut named = words(&text, "keylane_");
        // A stream's name starts the same way.
        named.retain(|name| !name.contains(char::is_uppercase));
        let missing: Vec<_> = named.difference(&exported).collect();
        assert!(!named.is_empty() && missing.is_empty(), "{path} names {missing:?}");
    }

    let docs = ["docs/operating.md", "docs/executors.md", "docs/teams.md"].map(read).concat();
    for line in all.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let name = line.split(' ').next().unwrap();
        assert!(words(&docs, name).contains(name), "the docs do not describe {name}");
    }

    if Command::new("promtool").arg("--version").output().is_err() {
        return skip("promtool is not installed; Debian has it in the package prometheus");
    }
    for page in pages {
        let page = File::open(pipeline.write("page.txt", page)).unwrap();
        let mut promtool = Command::new("promtool");
        promtool.args(["check", "metrics"]).stdin(page);
        Process::spawn("promtool", &mut promtool).exited().await.expect(0);
    }
}

#[test]
fn the_docs_say_what_to_do_for_each_alert() {
    let (alerts, docs) = (read("deploy/prometheus/alerts.yaml"), read("docs/operating.md"));
    let mut documented = words(&docs, "Keylane");
    documented.remove("Keylane");
    assert_eq!(words(&alerts, "Keylane"), documented);
}
