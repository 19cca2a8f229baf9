//! Only real changes run.

use keylane_tests::Reason;
use serde_json::json;

use super::{Rig, route};

#[tokio::test]
async fn what_intake_remembers_survives_a_takeover() {
    let mut rig = Rig::start(&[
        route("versioned", "version = 'body'"),
        route("watched", "changed = '{{ body }}'"),
        route(
            "opening",
            "first = 'skip'\nsplit = 'body'\nid = '{{ item }}'\ndedupe_window = '365d'",
        ),
    ])
    .await;
    rig.post("versioned", "a", "v5", "5").await;
    rig.post("watched", "b", "on", "on").await;
    rig.post("opening", "c", "state", r#"["old"]"#).await;
    rig.expect("v5:done on:done old:first").await;

    rig.take_over().await;
    for (source, key, id, body) in [
        ("versioned", "a", "v4", "4"),
        ("versioned", "a", "v6", "6"),
        ("watched", "b", "still-on", "on"),
        ("watched", "b", "off", "off"),
        ("opening", "c", "resent", r#"["old", "new"]"#),
    ] {
        rig.post(source, key, id, body).await;
    }

    rig.expect("v4:stale v6:done still-on:unchanged off:done new:done").await;
    assert_eq!(rig.ran("opening"), ["new"]);
}

#[tokio::test]
async fn a_fight_is_stopped_and_reported_while_the_first_sync_is_queued() {
    let rules = "contention = { writer = '{{ body.by }}', value = '{{ body.v }}', limit = 2, window = '1h' }";
    let mut rig = Rig::start(&[route("job", rules)]).await;
    let gate = rig.receiver().hold(|_| true);
    for round in 0..3 {
        for writer in ["a", "b", "c"] {
            let events = (0..20).map(|key| (format!("k{key}"), format!("{round}-{writer}-{key}")));
            rig.publish_all("job", events, json!({"by": writer, "v": writer}).to_string()).await;
        }
        if round == 1 {
            rig.expect("1-c-19:contended").await;
            rig.take_over().await;
        }
    }
    rig.publish("job", "k0", "edit", r#"{"by": "a", "v": "new"}"#).await;
    rig.expect("2-c-19:contended").await;
    assert_eq!(rig.json(&["status"]).await["fights"][0]["writers"], json!(["a", "b", "c"]));

    gate.open();
    rig.expect("edit:done").await;
    rig.history().await;
    assert_eq!(rig.ran("job").len(), 60 + 3 * 2 + 1);
}

#[tokio::test]
async fn the_elements_of_a_large_body_arrive_whole_after_a_takeover() {
    let rules = "split = 'body'\nkey = '{{ item.n % 7 }}'";
    let mut rig = Rig::start(&[route("job", rules)]).await;
    rig.run(&["pause", "--route", "job"]).await.expect(0);
    // The first is too large to travel in a task.
    let element =
        |n: usize| json!({"n": n, "pad": "x".repeat(if n == 0 { 300_000 } else { 4000 })});
    rig.post("job", "-", "big", json!(Vec::from_iter((0..200).map(element))).to_string()).await;
    rig.waits_for("6", "behind").await;

    rig.take_over().await;
    rig.run(&["resume", "--route", "job"]).await.expect(0);

    rig.wait_for_outcomes(200, |outcome| outcome.reason.is_none()).await;
    assert_eq!(rig.ran("job").len(), 200);
    for call in rig.receiver().calls() {
        let n = call.id.strip_prefix("big#").unwrap().parse().unwrap();
        assert!(call.json() == element(n), "{}", call.id);
    }
}

#[tokio::test]
async fn too_many_elements_make_one_dead_letter() {
    let rig = Rig::start(&[route("job", "split = 'body'")]).await;
    rig.post("job", "-", "flood", json!(vec![0; 10_001]).to_string()).await;
    assert_eq!(rig.outcome("flood").await.reason, Some(Reason::Invalid));
    assert_eq!((rig.outcomes().await.len(), rig.ran("job").len()), (1, 0));
}
