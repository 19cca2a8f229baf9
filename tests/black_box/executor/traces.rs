//! OpenTelemetry spans, as the official definitions of OTLP decode them.

use std::process::Command;

use keylane_tests::{Broker, Pipeline, Port, Process, eventually, python};
use serde_json::Value;

use super::{Rig, expect_done};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const SENDER: &str = "b7ad6b7169203331";

const ROUTES: &str = r#"
[routes.job]
shell = 'printf %s "$TRACEPARENT"; [ "$KEYLANE_ATTEMPT" = 2 ]'
backoff = { min = "10ms" }
on_done = "report"

[routes.report]
http = { url = "$RECEIVER/report" }
"#;

/// Waits for a span with this name and this field.
async fn span(collector: &Process, name: &str, (field, value): (&str, Value)) -> Value {
    eventually(name, || async {
        let lines = collector.stdout();
        let mut spans = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        spans.find(|span| span["name"] == name && span[field] == value).ok_or(lines.clone())
    })
    .await
}

fn traceparent(span: &Value) -> String {
    format!("00-{}-{}-01", span["trace"].as_str().unwrap(), span["span"].as_str().unwrap())
}

#[tokio::test]
async fn an_event_s_life_is_in_its_sender_s_trace_with_the_action_as_a_child() {
    let Some(python) = python("opentelemetry.proto") else { return };
    let script = include_str!("collector.py");
    let collector = Process::spawn("collector", Command::new(python).args(["-c", script]));
    let port: u16 = eventually("its port", || async { collector.stdout().trim().parse() }).await;
    let broker = Broker::start().await;
    let config = format!("telemetry.otlp = 'http://127.0.0.1:{port}'\n{ROUTES}");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    pipeline.set_env("OTEL_SERVICE_NAME", "shop");
    pipeline.set_env("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=a%20b");
    pipeline.start_all().await;
    let send = async |id: &str, flags: &str| {
        let request = pipeline.request("/in/job/web?wait=100s").header("Keylane-Id", id);
        let request = request.header("traceparent", format!("00-{TRACE}-{SENDER}-{flags}"));
        request.header("tracestate", "vendor=1").send().await.unwrap();
    };

    send("unsampled", "00").await;
    send("traced", "01").await;
    send("traced", "01").await;
    pipeline.post("job", "web", "untraced", "").await;

    let accepted = span(&collector, "accepted job", ("keylane.service", "executor".into())).await;
    let under = |parent: &Value| ("parent", parent["span"].clone());
    let waited = span(&collector, "waited job", under(&accepted)).await;
    let failed = span(&collector, "attempt job", ("keylane.attempt", 1.into())).await;
    let done = span(&collector, "attempt job", ("keylane.attempt", 2.into())).await;
    let follow_up = span(&collector, "follow-up report", under(&accepted)).await;
    let reported = span(&collector, "attempt report", under(&follow_up)).await;
    let repeat = span(&collector, "accepted job", ("keylane.reason", "duplicate".into())).await;
    for span in [&accepted, &waited, &failed, &done, &follow_up, &reported, &repeat] {
        let fields = ["trace", "state", "service.name", "api_key", "keylane.key"];
        assert_eq!(fields.map(|it| span[it].clone()), [TRACE, "vendor=1", "shop", "a b", "web"]);
    }
    assert_eq!([&accepted["parent"], &repeat["parent"]], [SENDER; 2]);
    assert_eq!([&failed["parent"], &done["parent"]], [&accepted["span"]; 2]);
    assert_eq!((&failed["error"], &done["error"]), (&"exit status 1".into(), &Value::Null));
    let outcome = pipeline.outcome("traced").await;
    assert_eq!(waited["start"], outcome.received.0 * 1000);
    assert_eq!(waited["end"], failed["start"]);
    assert_eq!(expect_done(&outcome), traceparent(&done));
    let call = pipeline.receiver().call(reported["keylane.id"].as_str().unwrap()).await;
    assert_eq!(call.header("traceparent").unwrap(), traceparent(&reported));

    let root = span(&collector, "accepted job", ("keylane.id", "untraced".into())).await;
    assert!(root["parent"] == "" && root["trace"] != TRACE, "{root}");
    assert_eq!(span(&collector, "follow-up report", under(&root)).await["trace"], root["trace"]);
    assert!(!collector.stdout().contains("unsampled"));
    let untouched = format!("00-{TRACE}-{SENDER}-00");
    assert_eq!(expect_done(&pipeline.outcome("unsampled").await), untouched);
}

#[tokio::test]
async fn a_collector_that_is_down_or_silent_holds_nothing_up() {
    let rig = Rig::new("routes.job.exec = ['true']").await;
    let (closed, silent) = (Port::reserve(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    rig.set_env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", closed.addr()));
    rig.set_env("OTEL_EXPORTER_OTLP_TIMEOUT", "0");
    let executor = rig.executor("first").await;

    expect_done(&rig.outcome_of("job", "first", "").await);
    executor.mentioned("cannot send spans").await;
    let url = format!("http://{}", silent.local_addr().unwrap());
    rig.configure(&format!("telemetry.otlp = '{url}'\nroutes.job.exec = ['true']"));
    executor.logged_times("sending spans", 2).await;
    expect_done(&rig.outcome_of("job", "second", "").await);
    silent.set_nonblocking(true).unwrap();
    let _unanswered = eventually("a request", || async { silent.accept() }).await;

    expect_done(&rig.outcome_of("job", "third", "").await);
    executor.stop().await;
    assert_eq!(executor.logs("cannot send spans").len(), 1);
}
