//! Events that would crash a template, or keep it busy for long.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use keylane_tests::{Broker, OutcomeKind, Pipeline, RECORDED, Reason, eventually};

/// minijinja panics on this format, with a message that quotes it.
const POISON: &str = r#"{"text":"hunter2 100%(é","n":1}"#;
const FORMAT: &str = "{{ body.text | format(body.n) }}";
const CHANGED: &str = "when = 'body.old != body.new'";

/// A few kilobytes of gzip, with two values that differ only at their end, 40 levels down.
fn packed_body() -> Vec<u8> {
    let side =
        |end| format!("{}\"{}{end}\"{}", "[".repeat(40), "x".repeat(4 << 20), "]".repeat(40));
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    write!(encoder, r#"{{"old":{},"new":{}}}"#, side(1), side(2)).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_template_that_panics_makes_its_event_invalid_wherever_it_is_rendered() {
    let broker = Broker::start().await;
    let config = format!(
        r#"{RECORDED}
        [routes.rule]
        changed = "{FORMAT}"
        exec = ["true"]
        [routes.action]
        exec = ["echo", "{FORMAT}"]
        [routes.first]
        exec = ["true"]
        on_done = "follow"
        [routes.follow]
        changed = "{{{{ (body.id ~ '100%(é') | format(1) }}}}"
        exec = ["true"]
        [groups.db]
        count = 1
        max = 1
        version = "100%(é"
        start = {{ exec = ["true"], pool = "{{{{ version | format(1) }}}}" }}
        stop = {{ exec = ["true"] }}
        "#
    );
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    let services = pipeline.start_all().await;
    for source in ["rule", "action", "first"] {
        pipeline.post(source, source, source, POISON).await;
    }
    let dead =
        |count| pipeline.wait_for_outcomes(count, |outcome| outcome.outcome == OutcomeKind::Dead);
    dead(4).await;
    pipeline.run(&["dead", "replay", "--route", "rule"]).await.expect(0);

    for outcome in dead(5).await {
        assert_eq!(outcome.reason, Some(Reason::Invalid), "{outcome:?}");
        assert!(outcome.detail.as_ref().unwrap().contains("fails on this input"), "{outcome:?}");
    }
    pipeline.post("job", "web", "good", "").await;
    assert_eq!(pipeline.outcome("good").await.outcome, OutcomeKind::Done);
    for process in [services.coordinator, services.executor] {
        assert!(process.is_running());
        assert!(!process.stderr().contains("hunter2"), "{}", process.stderr());
    }
    for source in ["rule", "action"] {
        let tried = pipeline.run(&["try", source, "-d", POISON]).await;
        assert!(!tried.stderr.contains("panicked"), "{tried:?}");
        tried.says("fails on this input");
    }
}

#[tokio::test]
async fn a_template_can_overflow_neither_the_stack_nor_memory() {
    let wrap = |how| {
        format!(
            "{{% set ns = namespace(x=[1]) %}}{{% for a in range(body.n) %}}\
             {{% set ns.x = {how} %}}{{% endfor %}}{{{{ ns.x }}}}"
        )
    };
    let cases = [
        (wrap("[ns.x]"), r#"{"n":99999}"#, "nested deeper"),
        (wrap("ns"), r#"{"n":99999}"#, "nested deeper"),
        ("{{ body.f.format(1) }}".into(), r#"{"f":"{:999999999999999}"}"#, "steps"),
        ("{{ body.f | format(1) }}".into(), r#"{"f":"%999999999999999d"}"#, "steps"),
        ("{{ ''.join(['x' * body.n] * body.n) }}".into(), r#"{"n":200000}"#, "steps"),
        ("{{ range(body.n) | list }}".into(), r#"{"n":999999999999}"#, "range"),
    ];
    let routes = cases.iter().enumerate().map(|(n, (template, ..))| {
        format!("[routes.case{n}]\nchanged = \"{template}\"\nexec = ['true']\n")
    });
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &String::from_iter(routes)).await;
    pipeline.start_all().await;

    for (n, (_, body, says)) in cases.into_iter().enumerate() {
        let name = format!("case{n}");
        pipeline.post(&name, "web", &name, body).await;
        let dead = pipeline.outcome(&name).await;
        assert_eq!(dead.reason, Some(Reason::Invalid), "{dead:?}");
        assert!(dead.detail.as_ref().unwrap().contains(says), "{dead:?}");
    }
}

#[tokio::test]
async fn costly_and_cheap_events_of_one_source_all_run_in_their_order() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &format!("{RECORDED}{CHANGED}")).await;
    pipeline.start_all().await;
    let bodies = [packed_body(), br#"{"old":1,"new":2}"#.to_vec()];
    let ids = Vec::from_iter((0..24).map(|n| format!("e{n}")));
    for (n, id) in ids.iter().enumerate() {
        pipeline.publish("job", "web", id, bodies[usize::from(n % 5 > 1)].clone()).await;
    }

    pipeline.check_all_done().await;
    assert_eq!(pipeline.receiver().ids(), ids);
}

#[tokio::test]
async fn a_hundred_costly_events_get_only_a_share_of_work_while_another_source_waits() {
    let broker = Broker::start().await;
    let config = format!("{RECORDED}[routes.bulk]\n{CHANGED}\nhttp.url = '$RECEIVER/bulk'");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    // They are stored while no coordinator runs, so all of them are ahead of the other source's.
    pipeline.ingest().await;
    pipeline.coordinator().await.stop().await;
    let costly = (0..100).map(|n| ("web".to_owned(), format!("costly-{n}")));
    pipeline.publish_all("bulk", costly, packed_body()).await;
    let records = |last| format!("[{}{last}]", r#"{"id":12345,"name":"a name"},"#.repeat(20_000));
    let ordinary = format!(r#"{{"old":{},"new":{}}}"#, records(1), records(2));
    pipeline.post("bulk", "web", "ordinary", ordinary).await;
    pipeline.post("job", "web", "other", "").await;
    eventually("all to be stored", || async {
        pipeline.stream_state("INBOX").await.last_sequence >= 102
    })
    .await;
    pipeline.coordinator().await;
    pipeline.executor("one").await;

    assert_eq!(pipeline.outcome("other").await.outcome, OutcomeKind::Done);
    let ran = pipeline.receiver().ids();
    let rendered = ran.len() - 2;
    let in_order = (0..rendered).map(|n| format!("costly-{n}"));
    assert_eq!(ran, Vec::from_iter(in_order.chain(["ordinary".into(), "other".into()])));
    assert!((1..25).contains(&rendered), "{rendered} were rendered in full");
    let last = pipeline.outcome("costly-99").await;
    assert_eq!(last.reason, Some(Reason::Invalid));
    assert!(last.detail.as_ref().unwrap().contains("holding up other sources"), "{last:?}");

    pipeline.run(&["dead", "replay", "costly-99"]).await.expect(0);
    pipeline.receiver().call("costly-99").await;
}

#[tokio::test]
async fn twenty_thousand_routes_run_and_a_misspelt_source_still_gets_its_hint() {
    let broker = Broker::start().await;
    let routes = (0..20_000).map(|n| format!("[routes.service-{n}]\nexec = ['true']\n"));
    let pipeline = Pipeline::new(&broker.url(), &String::from_iter(routes)).await;
    pipeline.start_all().await;
    pipeline.post("service-19999", "web", "good", "").await;
    pipeline.publish("servcie-12345", "web", "misspelt", "").await;

    assert_eq!(pipeline.outcome("good").await.outcome, OutcomeKind::Done);
    let dead = pipeline.outcome("misspelt").await;
    assert!(dead.detail.as_ref().unwrap().contains("mean \"service-12345\""), "{dead:?}");
}

#[tokio::test]
async fn check_warns_of_more_route_names_than_an_executor_can_list() {
    let routes = (0..16_000).map(|n| format!("[routes.r{n:063}]\nexec = ['true']\n"));
    let pipeline = Pipeline::without_broker(&String::from_iter(routes)).await;
    pipeline.run(&["check"]).await.expect(0).says("max_payload");
}

#[tokio::test]
async fn an_action_that_outgrows_its_short_try_is_rendered_whole() {
    let broker = Broker::start().await;
    let config = r#"[routes.job]
        http = { url = "$RECEIVER/job", body = "{% for i in range(body.n) %}x{% endfor %}" }"#;
    let pipeline = Pipeline::new(&broker.url(), config).await;
    pipeline.start_all().await;
    pipeline.post("job", "web", "long", r#"{"n":50000}"#).await;

    assert_eq!(pipeline.receiver().call("long").await.text(), "x".repeat(50_000));
}
