//! A reload applies the difference, and nothing else.

use keylane_tests::{Reason, eventually};

use super::{Rig, config, route};

impl Rig {
    /// Waits until every service has made its `nth` reload, and those rules are in force.
    pub(super) async fn reloaded(&self, nth: usize) {
        for process in self.processes() {
            process.logged_times("config reloaded", nth).await;
        }
        let rules = keylane_config::Config::load(&self.path("keylane.toml")).unwrap().rules;
        let fingerprint = rules.fingerprint();
        eventually("the new rules", || async {
            self.json(&["status"]).await["config"] == fingerprint
        })
        .await;
    }
}

#[tokio::test]
async fn the_fiftieth_route_runs_nothing_for_the_others_and_interrupts_nothing() {
    let routes: Vec<_> = (1..=50).map(|n| route(&format!("r{n}"), "changed = 'same'")).collect();
    let rig = Rig::start(&routes[..49]).await;
    let gate = rig.receiver().hold(|call| call.route == "r49");
    for n in 1..49 {
        rig.post(&format!("r{n}"), "web", &format!("e{n}"), "").await;
    }
    let waiting = tokio::spawn(rig.request("/in/r49/db?wait=10m").send());
    rig.receiver().wait_for(49, |_| true).await;
    rig.post("r50", "web", "early", "").await;
    rig.expect("early:unrouted").await;

    rig.configure(&config(&routes));
    rig.reloaded(1).await;
    rig.post("r1", "web", "resent", "").await;
    rig.run(&["dead", "replay", "early"]).await.expect(0);
    rig.receiver().call("early").await;
    gate.open();

    assert_eq!(waiting.await.unwrap().unwrap().status(), 200);
    rig.expect("resent:unchanged").await;
    assert_eq!(rig.receiver().calls().len(), 50);
}

#[tokio::test]
async fn events_wait_for_a_removed_route_and_for_an_executor_that_has_it() {
    let routes = [route("stays", ""), route("goes", "")];
    let rig = Rig::start(&routes).await;
    rig.run(&["pause", "web"]).await.expect(0);
    rig.post("goes", "web", "kept", "").await;
    rig.waits_for("web", "paused").await;

    rig.configure(&config(&routes[..1]));
    rig.reloaded(1).await;
    rig.run(&["resume", "web"]).await.expect(0);
    rig.waits_for("web", "removed").await;

    rig.services.executor.stop().await;
    rig.write("own.toml", rig.read("keylane.toml"));
    rig.spawn(&["executor", "--config", "own.toml"]).slot().await;
    rig.configure(&config(&routes));
    rig.waits_for("web", "no_executor").await;

    rig.write("own.toml", rig.read("keylane.toml"));
    rig.expect("kept:done").await;
}

#[tokio::test]
async fn an_action_that_triggers_a_reload_runs_once() {
    let edit = "[routes.edit]\nshell = '''echo ran >>runs; cp next.toml new; mv new keylane.toml
                until [ -e go ]; do sleep 0.1; done'''\n";
    let rig = Rig::start(&[edit.into()]).await;
    rig.write("next.toml", config(&[edit.into(), "[routes.added]\nexec = ['true']".into()]));
    rig.post("edit", "web", "edit", "").await;
    rig.reloaded(1).await;
    rig.write("go", "");

    rig.post("added", "web", "after", "").await;
    rig.expect("edit:done after:done").await;
    assert_eq!(rig.read("runs"), "ran\n");
}

#[tokio::test]
async fn an_invalid_element_is_replayed_alone_once_its_route_is_mended() {
    let keyed = |key: &str| [route("job", &format!("split = 'body'\nkey = '{{{{ {key} }}}}'"))];
    let mut rig = Rig::start(&keyed("item.host")).await;
    rig.post("job", "-", "m", r#"[{"host": "a"}, {"name": "b"}]"#).await;
    rig.expect("m#0:done m#1:invalid").await;

    rig.configure(&config(&keyed("item.host or item.name")));
    rig.reloaded(1).await;
    rig.take_over().await;
    rig.run(&["dead", "replay", "m#1"]).await.expect(0);

    let replayed = rig.receiver().call("m#1").await;
    assert_eq!((&*replayed.key, replayed.text()), ("b", r#"{"name":"b"}"#));
    rig.wait_for_outcomes(2, |outcome| outcome.reason != Some(Reason::Invalid)).await;
    assert_eq!(rig.ran("job"), ["m#0", "m#1"]);
    assert_eq!(rig.json(&["status"]).await["dead"], 0);
}
