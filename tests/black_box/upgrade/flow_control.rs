//! Tenants and limits beside services of the release, which know neither.

use keylane_tests::{Broker, Pipeline, RECORDED, eventually, released};

#[tokio::test]
async fn a_released_executor_gets_no_route_that_has_a_tenant() {
    let Some(released) = released() else { return };
    let broker = Broker::start().await;
    let billed = "[routes.billed]\nhttp.url = '$RECEIVER/billed'\n";
    let config = format!("{RECORDED}{billed}tenant = '{{{{ body }}}}'");
    let pipeline = Pipeline::new(&broker.url(), &config).await;
    let old_config = format!("{RECORDED}{billed}").replace("$RECEIVER", &pipeline.receiver().url());
    pipeline.write("old.toml", old_config);
    pipeline.coordinator().await;
    let args = ["executor", "--name", "old", "--config", "old.toml"];
    let old = pipeline.launch(&mut pipeline.command_of(&released.join("keylane"), &args));
    let old_slot = old.slot().await;

    pipeline.publish("billed", "billed", "billed", "acme").await;
    pipeline.publish("job", "plain", "plain", "").await;

    assert_eq!(pipeline.outcome("plain").await.slot, Some(old_slot));
    let why = pipeline.json(&["why", "billed"]).await;
    assert_eq!(why["events"][0]["obstacle"]["kind"], "no_executor", "{why}");
    pipeline.executor("new").await;
    let call = pipeline.receiver().call("billed").await;
    assert_eq!(call.header("keylane-tenant"), Some("acme"));
}

#[tokio::test]
async fn the_new_commands_say_that_a_released_coordinator_is_too_old() {
    let Some(released) = released() else { return };
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    pipeline.launch(&mut pipeline.command_of(&released.join("keylane"), &["coordinator"]));
    eventually("a status", || async { pipeline.run(&["status"]).await.code == Some(0) }).await;

    for command in [&["limits"][..], &["limits", "reset", "job"], &["tenants"]] {
        pipeline.run(command).await.expect(1).says("upgrade the coordinators first");
    }
}
