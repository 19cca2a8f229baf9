//! examples/consul-watches, against a real Consul.

use std::process::Command;

use keylane_tests::{Port, Reason, eventually, http, skip};

use super::{example, lines, redirect, sender};

#[tokio::test]
async fn a_reload_runs_nothing_again_and_no_update_or_new_key_is_missed() {
    let consul = match sender("consul") {
        Ok(path) => path,
        Err(why) => return skip(&why),
    };
    let pipeline = example("consul-watches", &[]).await;
    let (api, server) = (Port::reserve(), Port::reserve());
    // Gossip binds UDP too, so Consul itself has to hold this reservation.
    let gossip = Port::reserve().addr().port();
    let ports = format!(
        "ports {{ http = {}, server = {}, serf_lan = {gossip}, serf_wan = -1, dns = -1, grpc = -1 }}",
        api.addr().port(),
        server.addr().port()
    );
    let mut agent = Command::new(consul);
    agent.args(["agent", "-dev", "-node=test", "-bind=127.0.0.1", "-client=127.0.0.1"]);
    agent.args(["-hcl", &ports, "-config-file"]).arg(redirect(&pipeline, "consul.json"));
    pipeline.launch(agent.env_clear().current_dir(pipeline.dir()));
    let put = async |path: &str, body: &'static str| {
        let url = format!("http://{}/v1/{path}", api.addr());
        eventually(path, || async { http().put(&url).body(body).send().await?.error_for_status() })
            .await;
    };
    let ended = |count, route: &'static str, reason| {
        pipeline.wait_for_outcomes(count, move |it| &*it.route == route && it.reason == reason)
    };

    ended(1, "deploy", Some(Reason::Filtered)).await;
    put("event/fire/deploy", "v1").await;
    ended(1, "deploy", None).await;
    put("kv/config/web", "3").await;
    ended(1, "config", None).await;

    put("agent/reload", "").await;
    ended(1, "deploy", Some(Reason::Duplicate)).await;
    ended(1, "config", Some(Reason::Unchanged)).await;
    tokio::join!(put("agent/reload", ""), put("kv/config/db", "1"), put("event/fire/deploy", "v2"));
    ended(2, "config", None).await;
    ended(2, "deploy", None).await;

    let mut applied = lines(&pipeline, "applied.log", 4).await;
    applied.sort();
    assert_eq!(applied, ["config/db=1", "config/web=3", "deploy=v1", "deploy=v2"]);

    let key = format!("http://{}/v1/kv/config/web", api.addr());
    http().delete(key).send().await.unwrap().error_for_status().unwrap();
    put("kv/config/web", "3").await;
    assert_eq!(lines(&pipeline, "applied.log", 5).await[4..], ["config/web=3"]);
}
