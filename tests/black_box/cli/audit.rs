//! Bulk controls, who gave them, and what `status` flags.

use keylane_tests::{Broker, Pipeline, RECORDED, eventually};
use serde_json::json;

use super::running;

#[tokio::test]
async fn an_operator_acts_in_bulk_and_the_audit_outlives_a_takeover() {
    let broker = Broker::start().await;
    let other = "[routes.other]\nsource = 'job'\nhttp.url = '$RECEIVER/other'";
    let config = format!("takeover = '1s'\n{RECORDED}tenant = '{{{{ key[:2] }}}}'\n{other}");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    let (active, _) = tokio::join!(pipeline.coordinator(), pipeline.executor("first"));
    active.logged("active").await;
    let standby = pipeline.coordinator().await;
    pipeline.set_env("KEYLANE_USER", "ann");
    let run = async |line: &str| pipeline.run(&Vec::from_iter(line.split(' '))).await;

    run("pause idle").await.expect(0).says("nothing waiting or running");
    run("pause --prefix eu/ --for 2h --reason migration").await.expect(0).says("resumes at");
    let events = (0..1100).map(|n| (format!("eu/{}", n % 7), format!("e{n}")));
    pipeline.publish_all("job", events, "{}").await;
    eventually("all to wait", || async { pipeline.json(&["status"]).await["waiting"] == 2200 })
        .await;
    run("cancel e0 --route other").await.expect(0).says("cancelled 1 waiting event");
    run("cancel --tenant eu --reason obsolete").await.expect(0).says("cancelled 1100 events");
    run("cancel --route other --prefix eu/1").await.expect(0).says("cancelled 157 waiting events");
    run("cancel").await.expect(2).says("--prefix");
    active.mentioned("obsolete").await;

    active.kill().await;
    standby.logged("active").await;
    run("why eu/2").await.expect(0).says(r#"by ann (claimed): "migration""#).says("(in 1h59m)");
    run("pause --route other").await.expect(0);
    run("status").await.expect(0).says(r#"! route "other" is paused"#).says("resume --prefix eu/");
    let audit = pipeline.json(&["audit"]).await;
    let changed = Vec::from_iter(audit.as_array().unwrap().iter().map(|it| it["changed"].clone()));
    assert_eq!(json!(changed), json!([1, 157, 1100, 1, 1, 1]));
    let told = ["who", "claimed", "control", "target", "reason"].map(|name| &audit[2][name]);
    assert_eq!(json!(told), json!(["ann", true, "cancel", r#"tenant "eu""#, "obsolete"]));
    assert_eq!(pipeline.json(&["audit", "--since", "2999-01-01"]).await, json!([]));
    assert!(pipeline.receiver().ids().is_empty());

    run("pause --key us/1 --route job --for 200ms").await.expect(0);
    pipeline.publish("job", "us/1", "later", "{}").await;
    pipeline.outcome("later").await;
    run("audit").await.expect(0).says("its time was up").says("ann (claimed)");
}

#[tokio::test]
async fn reports_say_what_failed_and_what_comes_next() {
    let fails =
        r#"shell = 'echo building; printf "\033[31mno disk\033[0m\n"; exit 1', attempts = 1"#;
    let config = format!(
        "routes.job = {{ {fails} }}\nsources.job = {{ cron = '0 0 1 1 *', timezone = 'UTC' }}\n\
         [groups.db]\nmax = 1\ncount = 1\nversion = 'v1'\nstart = {{ {fails} }}\nstop.shell = 'true'"
    );
    let (_broker, pipeline) = running(&config).await;
    pipeline.ingest().await;
    let said = "exit status 1: no disk";
    for id in ["release-17a", "release-18b"] {
        pipeline.run(&["send", "job", "web", "--id", id, "--wait"]).await.expect(1);
    }
    pipeline.run(&["dead", "list", "--key", "web"]).await.expect(0).says(said);
    pipeline.run(&["group", "wait", "db"]).await.expect(1).says(said);
    pipeline.run(&["group", "status", "db"]).await.expect(0).says(said);
    let has_schedule =
        || async { pipeline.json(&["status"]).await["schedules"][0]["next"].is_string() };
    eventually("the schedule", has_schedule).await;
    pipeline.run(&["status"]).await.expect(0).says("! the group db is halted").says("0 0 1 1 *");

    pipeline.run(&["dead", "drop", "--prefix", "we"]).await.expect(0).says("2 dead letters");
    pipeline.run(&["show", "release-17"]).await.expect(0).says("Event release-17a");
    pipeline.run(&["show", "release"]).await.expect(1).says("release-17a").says("release-18b");
    pipeline.run(&["show", "release-17", "--json"]).await.expect(1);
}

#[tokio::test]
async fn every_control_takes_a_reason() {
    let pipeline = Pipeline::without_broker(RECORDED).await;
    let controls = "pause,resume,cancel,retry,forget,unlock,approve,reject,replay,dead replay,\
                    dead drop,limits reset,group scale,group deploy,group rollback,group replace";
    for control in controls.split(',') {
        let args = Vec::from_iter(control.split(' ').chain(["--help"]));
        pipeline.run(&args).await.expect(0).says("--reason <TEXT>");
    }
}
