//! The benchmark works. How fast it goes is not for a test to say.

use keylane_tests::{Broker, Pipeline, RECORDED, has_program};

#[tokio::test]
async fn every_usual_case_gives_a_figure_beside_its_baseline() {
    let pipeline = Pipeline::without_broker(RECORDED).await;
    let rows = pipeline.json(&["bench", "--runs", "1", "--size", "1"]).await;
    let rows = rows.as_array().unwrap();
    assert!(rows.len() >= 11, "{rows:?}");
    for row in rows {
        assert!(
            ["keylane", "baseline", "ratio"].iter().all(|field| row[field].as_f64() > Some(0.0)),
            "{row}"
        );
    }
}

#[tokio::test]
async fn so_does_each_case_of_flow_control() {
    let pipeline = Pipeline::without_broker(RECORDED).await;
    let cases = ["bench", "tenants", "limits", "flood", "--runs", "1", "--size", "1"];
    let rows = pipeline.json(&cases).await;
    let figures =
        rows.as_array().unwrap().iter().flat_map(|row| [&row["keylane"], &row["baseline"]]);
    assert_eq!(figures.filter(|figure| figure.as_f64() > Some(0.0)).count(), 8, "{rows}");
}

#[tokio::test]
async fn so_does_each_case_as_users_run_it() {
    let pipeline = Pipeline::without_broker(RECORDED).await;
    let cases = "bench bundles run-ahead http-action publish-action publish-fsync github ceiling";
    let args = Vec::from_iter(cases.split(' ').chain(["--runs", "1", "--size", "1"]));
    let rows = pipeline.json(&args).await;
    let figures =
        rows.as_array().unwrap().iter().flat_map(|row| [&row["keylane"], &row["baseline"]]);
    // The ceiling has no baseline.
    assert_eq!(figures.filter(|figure| figure.as_f64() > Some(0.0)).count(), 13, "{rows}");
}

#[tokio::test]
async fn so_does_each_case_of_a_worker() {
    if !has_program("python3") {
        return;
    }
    let pipeline = Pipeline::without_broker(RECORDED).await;
    let cases = ["bench", "worker", "worker-serial", "--runs", "1", "--size", "1"];
    let rows = pipeline.json(&cases).await;
    let ratios = rows.as_array().unwrap().iter().map(|row| row["ratio"].as_f64());
    assert_eq!(ratios.filter(|&ratio| ratio > Some(0.0)).count(), 2, "{rows}");
}

#[tokio::test]
async fn on_the_users_broker_it_leaves_nothing_and_touches_no_pipeline() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let _coordinator = pipeline.coordinator().await;
    pipeline.publish("job", "web", "kept", "{}").await;

    let load = ["--runs", "1", "--size", "1", "--routes", "3", "--backlog", "--duration", "1s"];
    pipeline.run(&[&["bench", "nats", "steady"], &load[..]].concat()).await.expect(0).says("relay");
    pipeline.run(&["bench", "spool"]).await.expect(2).says("broker of its own");

    assert_eq!(pipeline.jetstream().await.query_account().await.unwrap().streams, 8);
    assert_eq!(pipeline.json(&["status"]).await["waiting"], 1);
}
