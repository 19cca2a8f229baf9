//! Groups through restarts, lost executors, takeovers and reloads.

use serde_json::json;

use super::{Rig, config, route};

fn group(keys: &str, run: &str) -> String {
    let action = |step| {
        let url = format!("$RECEIVER/{step}/{{{{ index }}}}/{{{{ version }}}}/{{{{ host }}}}");
        format!("{step} = {{ http = {{ url = '{url}' }}, {run} }}\n")
    };
    format!(
        "[routes.scale]\ngroup = 'db'\nscale_by = 'body'
         [routes.deploy]\ngroup = 'db'\ndeploy = '{{{{ body }}}}'
         [groups.db]\n{keys}\n{}{}",
        action("start"),
        action("stop")
    )
}

impl Rig {
    /// Every step so far, once the group has settled.
    async fn steps(&self) -> Vec<String> {
        self.run(&["group", "wait", "db"]).await.expect(0);
        self.receiver().calls().iter().map(|call| call.uri.path()[1..].to_owned()).collect()
    }
}

#[tokio::test]
async fn signals_during_a_rollout_converge_and_restarts_move_nothing() {
    let mut rig = Rig::start(&[group("count = 2\nhosts = ['a', 'b', 'c']", "attempts = 1")]).await;
    assert_eq!(rig.steps().await, ["start/0/v1/a", "start/1/v1/b"]);
    let gate = rig.receiver().hold(|_| true);
    rig.post("deploy", "-", "second", "v2").await;
    rig.receiver().wait_for(3, |_| true).await;
    for (id, by) in [("less", "-1"), ("less", "-1"), ("more", "+5"), ("half", "0.5")] {
        rig.post("scale", "-", id, by).await;
    }
    rig.take_over().await;
    rig.post("deploy", "-", "third", "v3").await;
    rig.expect("less:done more:done half:invalid third:done").await;
    assert!(rig.outcome("more").await.detail.unwrap().contains("1 -> 3 (clamped"));
    gate.open();

    let steps = rig.steps().await;
    let expected = ["stop/0/v1/a", "start/0/v3/a", "start/2/v3/c", "stop/1/v1/b", "start/1/v3/b"];
    assert_eq!(steps[2..], expected);

    for process in rig.processes() {
        process.stop().await;
    }
    rig.start_all().await;
    assert_eq!(rig.steps().await, steps);
}

#[tokio::test]
async fn a_stop_whose_executor_is_lost_succeeds_before_the_start() {
    let mut rig =
        Rig::start(&[group("count = 1\nhosts = ['a']\nparallel = 2", "attempts = 1")]).await;
    rig.steps().await;
    let gate = rig.receiver().hold(|call| call.route == "db:stop" && call.attempt == 1);
    rig.services.executor.stop().await;
    rig.write("brief.toml", format!("lease = '3s'\n{}", rig.read("keylane.toml")));
    let doomed = rig.spawn(&["executor", "--name", "doomed", "--config", "brief.toml"]);
    rig.post("deploy", "-", "second", "v2").await;
    rig.receiver().wait_for(2, |_| true).await;

    doomed.kill().await;
    rig.take_over().await;
    rig.executor("heir").await;

    assert_eq!(rig.steps().await[1..], ["stop/0/v1/a", "stop/0/v1/a", "start/0/v2/a"]);
    gate.open();
}

#[tokio::test]
async fn a_member_moves_off_a_removed_host_by_each_host_s_own_executor() {
    let hosted = |hosts| [group(&format!("count = 2\nhosts = {hosts}"), "pool = '{{ host }}'")];
    let rig = Rig::start(&hosted("['a', 'b']")).await;
    for host in ["a", "b"] {
        rig.spawn(&["executor", "--name", host, "--pool", host]);
    }
    rig.steps().await;

    rig.configure(&config(&hosted("['c', 'b']")));
    rig.receiver().wait_for(1, |call| call.route == "db:stop").await;
    rig.waits_for("db/0", "no_executor").await;
    rig.spawn(&["executor", "--name", "c", "--pool", "c"]);

    assert_eq!(rig.steps().await[2..], ["stop/0/v1/a", "start/0/v1/c"]);
    let members = &rig.json(&["group", "status", "db"]).await["members"];
    assert_eq!(json!([members[0]["host"], members[1]["host"]]), json!(["c", "b"]));
}

#[tokio::test]
async fn a_stop_waits_for_a_route_s_event_on_its_key() {
    let rig =
        Rig::start(&[route("job", ""), group("count = 1\nhosts = ['a']", "attempts = 1")]).await;
    rig.steps().await;
    let gate = rig.receiver().hold(|call| call.route == "job");
    rig.post("job", "db/0", "backup", "").await;
    rig.receiver().call("backup").await;
    rig.run(&["group", "deploy", "db", "v2"]).await.expect(0);
    let member = &rig.json(&["group", "status", "db"]).await["members"][0];
    assert_eq!(member["obstacle"]["kind"], "behind");

    gate.open();
    assert_eq!(rig.steps().await[1..], ["job", "stop/0/v1/a", "start/0/v2/a"]);
}

#[tokio::test]
async fn a_group_that_gains_hosts_and_a_pool_can_be_deployed() {
    let plain = group("count = 1\nmax = 1", "attempts = 1").replace("/{{ host }}", "");
    let rig = Rig::start(&[plain]).await;
    rig.steps().await;
    let hosted = group("count = 1\nhosts = ['a']", "pool = '{{ host }}'");
    rig.configure(&config(&[hosted.replace("/{{ host }}", "/at-{{ host }}")]));
    rig.reloaded(1).await;
    rig.spawn(&["executor", "--name", "a", "--pool", "a"]);

    rig.run(&["group", "deploy", "db", "v2"]).await.expect(0);
    assert_eq!(rig.steps().await, ["start/0/v1", "stop/0/v1/at-", "start/0/v2/at-a"]);
}
