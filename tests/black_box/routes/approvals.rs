//! `approve`, and the report of an event that awaits it.

use keylane_tests::{OutcomeKind, Reason};

use super::{Rig, route};

#[tokio::test]
async fn where_several_await_approval_under_one_id_the_route_says_which() {
    let gated = |name| route(name, &format!("source = 'ci'\nkey = '{name}'\napprove = true"));
    let rig = Rig::start(&[gated("east"), gated("west"), gated("north")]).await;
    rig.post("ci", "any", "build", "").await;
    for key in ["east", "west", "north"] {
        rig.waits_for(key, "approval").await;
    }
    let ending_on = async |route: &str| {
        let outcome = rig.wait_for_outcomes(1, |it| &*it.route == route).await.remove(0);
        (outcome.outcome, outcome.reason)
    };

    rig.run(&["approve", "build"]).await.expect(1).says("--route");
    rig.run(&["reject", "build", "--route", "west", "--reason", "frozen"]).await.expect(0);
    rig.run(&["approve", "build", "--route", "east"]).await.expect(0);

    assert_eq!(ending_on("west").await, (OutcomeKind::Skipped, Some(Reason::Rejected)));
    assert_eq!(ending_on("east").await, (OutcomeKind::Done, None));
    rig.waits_for("north", "approval").await;
    assert_eq!(rig.receiver().calls().len(), 1);
}

#[tokio::test]
async fn an_event_that_nobody_approves_is_sent_to_on_stuck_and_then_expires() {
    let rules = r#"
        approve = { when = "key.startswith('prod/')", expire = "5s" }
        on_stuck = { source = "page", send = "event", key = "pages" }
    "#;
    let rig = Rig::start(&[route("deploy", rules), route("page", "")]).await;
    rig.post("deploy", "prod/shop", "gated", "v2").await;
    rig.post("deploy", "test/shop", "free", "v3").await;

    rig.expect("free:done gated:expired").await;
    let page = rig.receiver().wait_for(1, |call| call.route == "page").await.remove(0);
    assert_eq!((page.header("keylane-key"), page.text()), (Some("pages"), "v2"));
    assert_eq!(rig.ran("deploy"), ["free"]);
}
