//! `interrupt`: a newer event stops the older.

use keylane_tests::{Answer, eventually};

use super::{Rig, route};

/// The old event leaves a child that outlives it, and is slow to stop.
const BUILD: &str = r#"#!/bin/sh
case $KEYLANE_ID in
old) sh -c 'trap "sleep 0.5; echo child stopped >>log; exit" TERM
            echo child started >>log
            while [ -e build.sh ]; do sleep 0.05; done' &
     wait ;;
*) echo "$KEYLANE_ID started" >>log ;;
esac
"#;

#[tokio::test]
async fn the_successor_starts_only_when_the_old_process_tree_has_ended() {
    let config = "[routes.build]\nexec = ['sh', 'build.sh']\ninterrupt = true\n";
    let mut rig = Rig::start(&[config.into()]).await;
    rig.executor("second").await;
    rig.write("build.sh", BUILD);
    rig.publish("build", "web", "old", "").await;
    eventually("the child", || async { !rig.read("log").is_empty() }).await;
    rig.take_over().await;

    rig.publish("build", "web", "new", "").await;

    rig.expect("old:superseded new:done").await;
    assert_eq!(rig.read("log"), "child started\nchild stopped\nnew started\n");
}

#[tokio::test]
async fn an_interrupt_reaches_a_request_and_an_event_in_backoff() {
    let rules = "interrupt = true\nbackoff = { min = '1h', max = '1h' }";
    let rig = Rig::start(&[route("job", rules)]).await;
    rig.receiver().answer(|call| Answer::status(if call.id == "failing" { 500 } else { 200 }));
    let _never = rig.receiver().hold(|call| call.id == "endless");
    rig.publish("job", "web", "failing", "").await;
    rig.waits_for("web", "backoff").await;

    rig.publish("job", "web", "endless", "").await;
    rig.receiver().call("endless").await;
    rig.publish("job", "web", "last", "").await;

    rig.expect("failing:superseded endless:superseded last:done").await;
    assert_eq!(rig.receiver().ids(), ["failing", "endless", "last"]);
}
