//! A replay never takes a key back, unless it is forced.

use keylane_tests::{Answer, Broker, OutcomeKind, Pipeline, eventually, released};
use serde_json::json;

use super::{Rig, config, route};

fn refuse_first_call(pipeline: &Pipeline) {
    let mut calls = 0;
    pipeline.receiver().answer(move |_| {
        calls += 1;
        if calls == 1 { Answer::status(400) } else { Answer::ok() }
    });
}

#[tokio::test]
async fn an_overtaken_letter_is_left_alone_until_it_is_forced() {
    let mut rig = Rig::start(&[route("job", "version = 'body'\ncoalesce = true")]).await;
    refuse_first_call(&rig);
    rig.post("job", "web", "v1", "1").await;
    rig.expect("v1:failed").await;
    rig.run(&["pause", "web"]).await.expect(0);
    rig.post("job", "web", "v2", "2").await;
    rig.waits_for("web", "paused").await;

    let refused = rig.run(&["dead", "replay", "--all"]).await.expect(1);
    refused.says("left 1 alone, overtaken").says("--force");
    rig.run(&["resume", "web"]).await.expect(0);
    rig.expect("v2:done").await;
    let listed = rig.run(&["dead", "replay", "--all", "--dry-run", "--force"]).await.expect(0);
    listed.says("yes, although overtaken");

    rig.take_over().await;
    let listed = rig.json(&["dead", "replay", "v1", "--dry-run"]).await;
    assert_eq!(
        json!([listed["changed"], listed["letters"][0]["standing"]]),
        json!([0, "overtaken"])
    );
    assert_eq!(rig.ran("job"), ["v1", "v2"]);
    rig.run(&["dead", "replay", "v1", "--force"]).await.expect(0).says("replayed 1 dead letter");
    rig.wait_for_outcomes(2, |outcome| outcome.outcome == OutcomeKind::Done).await;
    assert_eq!(rig.ran("job"), ["v1", "v2", "v1"]);
}

#[tokio::test]
async fn letters_from_before_their_route_are_judged_on_every_page() {
    let other = route("other", "");
    let rig = Rig::start(std::slice::from_ref(&other)).await;
    rig.publish_all("job", (0..1100).map(|n| ("web".into(), format!("old-{n}"))), "").await;
    rig.publish("job", "last", "alone", "").await;
    rig.expect("alone:unrouted").await;
    rig.configure(&config(&[other, route("job", "coalesce = true")]));
    rig.reloaded(1).await;
    rig.post("job", "web", "new", "").await;
    rig.expect("new:done").await;

    let counts = &rig.json(&["dead", "replay", "--all"]).await["replay"];
    let judged = ["replayed", "overtaken", "queued"].map(|name| counts[name].as_u64().unwrap());
    assert_eq!(judged.iter().sum::<u64>(), 1101, "{counts}");
    rig.receiver().call("alone").await;
    eventually("the others to stay", || async { rig.json(&["status"]).await["dead"] == 1100 })
        .await;
    assert_eq!(rig.ran("job"), ["new", "alone"]);
}

#[tokio::test]
async fn a_letter_that_died_under_the_release_is_judged_by_its_version_or_needs_force() {
    let Some(released) = released() else { return };
    let broker = Broker::start().await;
    let routes = [route("newest", "coalesce = true"), route("versioned", "version = 'body'")];
    let pipeline = Pipeline::new(&broker.url(), &config(&routes)).await;
    pipeline.receiver().answer(|call| Answer::status(if call.text() == "1" { 400 } else { 200 }));
    let old =
        pipeline.launch(&mut pipeline.command_of(&released.join("keylane"), &["coordinator"]));
    pipeline.executor("first").await;
    for (source, key, id, version) in [
        ("newest", "a", "unsure", "1"),
        ("versioned", "b", "overtaken", "1"),
        ("versioned", "b", "newer", "2"),
        ("versioned", "c", "current", "1"),
    ] {
        pipeline.publish(source, key, id, version).await;
        pipeline.outcome(id).await;
    }
    // The release would drop the option, and replay the letter.
    pipeline.run(&["dead", "replay", "unsure", "--dry-run"]).await.expect(1);
    old.stop().await;

    pipeline.receiver().answer(|_| Answer::ok());
    pipeline.coordinator().await.logged("active").await;
    pipeline.run(&["dead", "replay", "unsure"]).await.expect(1).says("too old to tell");
    pipeline.run(&["dead", "replay", "--route", "versioned"]).await.expect(0);
    pipeline.receiver().wait_for(5, |_| true).await;
    pipeline.run(&["dead", "replay", "unsure", "--force"]).await.expect(0);
    pipeline.receiver().wait_for(6, |_| true).await;
    assert_eq!(pipeline.receiver().ids()[4..], ["current", "unsure"]);
}
