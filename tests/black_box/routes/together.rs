//! Where rules meet each other, a reload or a control.

use std::time::Duration;

use keylane_tests::{Answer, Reason, eventually};

use super::{Rig, config, route};

/// Changes the key faster than its actions run, until `route` has run three times.
async fn runs_under_steady_change(rig: &Rig, route: &str) {
    rig.receiver().answer(|_| Answer::ok().after(Duration::from_millis(200)));
    let changes = async {
        for n in 0.. {
            rig.post("build", "web", &format!("e{n}"), "").await;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        () = changes => {}
        _ = rig.receiver().wait_for(3, |call| call.route == route) => {}
    }
    assert!(rig.ran("build").len() >= 2);
}

#[tokio::test]
async fn two_coalescing_routes_of_a_key_both_run_under_steady_change() {
    let second = route("lint", "source = 'build'\ncoalesce = true");
    let rig = Rig::start(&[route("build", "coalesce = true"), second]).await;
    runs_under_steady_change(&rig, "lint").await;
}

#[tokio::test]
async fn a_coalescing_follow_up_runs_under_steady_change() {
    let build = route("build", "coalesce = true\non_done = 'deploy'");
    let rig = Rig::start(&[build, route("deploy", "coalesce = true")]).await;
    runs_under_steady_change(&rig, "deploy").await;
}

#[tokio::test]
async fn a_held_action_keeps_its_share_of_concurrency() {
    let once = route("job", "idempotent = false\nconcurrency = 1");
    let rig = Rig::start(&["lease = '2s'\n".into(), once]).await;
    let gate = rig.receiver().hold(|call| call.id == "a");
    rig.post("job", "a", "a", "").await;
    rig.receiver().call("a").await;
    rig.post("job", "b", "b", "").await;
    rig.services.executor.kill().await;
    rig.executor("heir").await;
    rig.waits_for("a", "held").await;
    rig.waits_for("b", "concurrency").await;

    gate.open();
    rig.run(&["unlock", "a", "--as", "done"]).await.expect(0);
    rig.expect("b:done").await;
}

#[tokio::test]
async fn a_step_whose_template_fails_blocks_the_next() {
    let in_action =
        "[routes.action]\nhttp.url = '$RECEIVER/{{ body.step }}'\non_failure = 'block'\n";
    let in_rule = route("rule", "version = 'body.step'\non_failure = 'block'");
    let rig = Rig::start(&[in_action.into(), in_rule]).await;
    for name in ["action", "rule"] {
        for (n, body) in (1..).zip([r#"{"step":1}"#, r#"{"Step":2}"#, r#"{"step":3}"#]) {
            rig.post(name, name, &format!("{name}{n}"), body).await;
        }
        eventually("step 2 to block", || async {
            let events = &rig.json(&["why", name]).await["events"];
            events[0]["obstacle"]["kind"] == "blocked" && events[1]["obstacle"]["kind"] == "behind"
        })
        .await;
        assert_eq!(rig.ran(name), [format!("{name}1")]);
        rig.run(&["unlock", name, "--as", "failed"]).await.expect(0);
        rig.expect(&format!("{name}3:done")).await;
    }
    assert_eq!(rig.json(&["status"]).await["dead"], 2);
}

#[tokio::test]
async fn cancel_takes_every_element_of_a_split() {
    let named = route("named", "source = 'job'\nsplit = 'body'\nid = 'n{{ item }}'");
    let rig = Rig::start(&[route("job", "split = 'body'"), named]).await;
    rig.run(&["pause", "web"]).await.expect(0);
    rig.post("job", "web", "m", serde_json::to_string(&Vec::from_iter(0..250)).unwrap()).await;
    rig.waits_for("web", "behind").await;

    rig.run(&["cancel", "m"]).await.expect(0).says("cancelled 500 waiting events");
    rig.wait_for_outcomes(500, |outcome| outcome.reason == Some(Reason::Cancelled)).await;
}

#[tokio::test]
async fn a_wait_for_an_id_from_another_key_shows_nothing_of_that_key() {
    let rig = Rig::start(&[route("job", "")]).await;
    rig.receiver().answer(|_| Answer::ok().body("private output"));
    let is_only_a_duplicate = async || {
        let request = rig.request("/in/job/other?wait=20s").header("Keylane-Id", "same");
        let answer = request.send().await.unwrap().text().await.unwrap();
        assert!(answer.contains("duplicate") && !answer.contains("private"), "{answer}");
    };
    let gate = rig.receiver().hold(|_| true);
    rig.post("job", "private-key", "same", "").await;
    rig.receiver().call("same").await;
    is_only_a_duplicate().await;

    gate.open();
    rig.wait_for_outcomes(1, |outcome| outcome.reason.is_none()).await;
    is_only_a_duplicate().await;
}

#[tokio::test]
async fn shared_events_in_backoff_run_one_by_one_once_they_are_exclusive() {
    let backoff = "backoff = { min = '1h', max = '1h' }";
    let rig = Rig::start(&[route("job", &format!("lock = 'shared'\n{backoff}"))]).await;
    rig.receiver().answer(|call| Answer::status(if call.attempt == 1 { 503 } else { 200 }));
    let gate = rig.receiver().hold(|call| call.attempt == 2);
    for id in ["a", "b"] {
        rig.post("job", "web", id, "").await;
        rig.receiver().call(id).await;
        rig.waits_for("web", "backoff").await;
    }
    rig.configure(&config(&[route("job", backoff)]));
    rig.reloaded(1).await;
    rig.run(&["retry", "web"]).await.expect(0);
    rig.receiver().wait_for(1, |call| call.attempt == 2).await;
    rig.waits_for("web", "behind").await;

    gate.open();
    rig.expect("a:done b:done").await;
    assert_eq!(rig.ran("job"), ["a", "b", "a", "b"]);
}
