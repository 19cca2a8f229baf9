//! Follow-ups, and loops by every way that an action can send an event.

use keylane_tests::{Answer, Reason};

use super::{Rig, route};

#[tokio::test]
async fn each_outcome_has_one_follow_up_across_crashes() {
    let mut rig = Rig::start(&[
        route("job", "on_done = 'cheer'\non_dead = 'page'"),
        route("cheer", ""),
        route("page", ""),
    ])
    .await;
    rig.receiver().answer(|call| {
        Answer::status(if call.route == "job" && call.id.ends_with('0') { 400 } else { 200 })
    });
    for round in ["a", "b"] {
        rig.publish_all("job", (0..50).map(|n| (format!("k{}", n % 5), format!("{round}{n}"))), "")
            .await;
        rig.receiver().call(&format!("{round}10")).await;
        rig.take_over().await;
    }

    rig.wait_for_outcomes(200, |_| true).await;
    let mut parents = Vec::new();
    for call in rig.receiver().calls_where(|call| call.route != "job") {
        let outcome = call.json();
        assert_eq!(outcome["key"], call.key);
        assert_eq!(outcome["outcome"], if call.route == "page" { "dead" } else { "done" });
        parents.push(outcome["id"].as_str().unwrap().to_owned());
    }
    let mut jobs = rig.ran("job");
    jobs.sort();
    parents.sort();
    assert_eq!((parents, rig.ran("page").len()), (jobs, 10));
}

#[tokio::test]
async fn a_loop_through_send_publish_on_done_and_the_header_is_stopped() {
    let routes = r#"loop = { depth = 4 }
        [routes.sends]
        exec = ["keylane", "send", "publishes", "--body", "x"]
        [routes.publishes]
        publish = { subject = "keylane.in.follows" }
        [routes.follows]
        exec = ["true"]
        on_done = "posts"
        [routes.posts]
        shell = 'curl -fsS -d x -H "Keylane-Cause: $KEYLANE_CAUSE" "$(cat url)"'
    "#;
    let rig = Rig::start(&[routes.into()]).await;
    rig.write("url", rig.url("/in/sends"));
    rig.post("sends", "web", "root", "").await;

    let dead = rig.wait_for_outcomes(1, |outcome| outcome.reason.is_some()).await.remove(0);
    assert_eq!(dead.reason, Some(Reason::Loop), "{dead:?}");
    let path = "sends -> publishes -> follows -> posts -> sends -> publishes";
    assert!(dead.detail.unwrap().ends_with(path));
}

#[tokio::test]
async fn a_route_that_publishes_to_itself_is_reported_as_a_loop() {
    let routes = "loop = { depth = 3 }\n[routes.echo]\npublish = { subject = 'keylane.in.echo' }";
    let rig = Rig::start(&[routes.into()]).await;

    rig.post("echo", "web", "root", "").await;

    let last = rig.wait_for_outcomes(1, |outcome| outcome.reason.is_some()).await.remove(0);
    assert_eq!(last.reason, Some(Reason::Loop), "{last:?}");
}

#[tokio::test]
async fn an_action_that_signals_its_own_key_and_waits_does_not_deadlock() {
    let outer = r#"
        [routes.outer]
        shell = '''keylane send inner "$KEYLANE_KEY" --id by-send --body x --wait &&
          curl -fsS -d x -H "Keylane-Cause: $KEYLANE_CAUSE" -H 'Keylane-Id: by-http' "$(cat url)"'''
    "#;
    let rig = Rig::start(&[route("inner", ""), outer.into()]).await;
    rig.write("url", rig.url("/in/inner/web?wait=10m"));
    rig.post("outer", "web", "outer", "").await;
    rig.expect("outer:done by-send:done by-http:done").await;
}
