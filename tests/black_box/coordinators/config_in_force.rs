//! Which coordinator's file gives the rules in force.

use keylane_tests::{Broker, Pipeline, Process, eventually};

/// Rules that `status` tells apart by the name of their one route.
fn config(route: &str, revision: u32) -> String {
    format!("revision = {revision}\n[routes.{route}]\nexec = ['true']\n")
}

/// Starts a coordinator with a file of its own, and waits until it is active or stands by.
async fn start(pipeline: &Pipeline, name: &str, config: &str) -> Process {
    let file = format!("{name}.toml");
    pipeline.write(&file, config);
    let coordinator = pipeline.spawn(&["coordinator", "--name", name, "--config", &file]);
    coordinator
        .log_where("its role", |log| ["active", "standing by"].contains(&&*log.message))
        .await;
    coordinator
}

/// The first route in force, once the leader has read all that CONTROL holds.
async fn in_force(pipeline: &Pipeline) -> String {
    pipeline.run(&["pause", "probe"]).await;
    pipeline.json(&["status"]).await["routes"][0]["route"].as_str().unwrap().into()
}

async fn becomes(pipeline: &Pipeline, route: &str) {
    eventually(route, || async { in_force(pipeline).await == route }).await;
}

async fn hand_over(leader: &Process, standby: &Process) {
    leader.stop().await;
    standby.logged("active").await;
}

#[tokio::test]
async fn a_standby_s_file_counts_only_once_it_is_reloaded_or_leads() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &config("none", 0)).await;
    let leader = start(&pipeline, "a", &config("live", 0)).await;
    let standby = start(&pipeline, "b", &format!("history = '1h'\n{}", config("old", 0))).await;
    assert_eq!(in_force(&pipeline).await, "live");
    assert_eq!(pipeline.stream("HISTORY").await.cached_info().config.max_age.as_secs(), 7 * 86400);

    pipeline.write("b.toml", config("reloaded", 0));
    becomes(&pipeline, "reloaded").await;
    standby.stop().await;

    let next = start(&pipeline, "c", &config("next", 0)).await;
    assert_eq!(in_force(&pipeline).await, "reloaded");
    hand_over(&leader, &next).await;
    assert_eq!(in_force(&pipeline).await, "next");
}

#[tokio::test]
async fn a_takeover_does_not_undo_a_reload() {
    for standby_has in ["first", "older"] {
        let broker = Broker::start().await;
        let pipeline = Pipeline::new(&broker.url(), &config("none", 0)).await;
        let leader = start(&pipeline, "a", &config("first", 0)).await;
        let standby = start(&pipeline, "b", &config(standby_has, 0)).await;
        pipeline.write("a.toml", config("second", 0));
        becomes(&pipeline, "second").await;

        hand_over(&leader, &standby).await;
        assert_eq!(in_force(&pipeline).await, "second");
    }
}

#[tokio::test]
async fn a_takeover_does_not_bring_back_rules_that_an_earlier_takeover_replaced() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &config("none", 0)).await;
    let first = start(&pipeline, "a", &config("old", 0)).await;
    becomes(&pipeline, "old").await;
    let stale = start(&pipeline, "b", &config("old", 0)).await;
    let second = start(&pipeline, "c", &config("new", 0)).await;
    stale.freeze();
    hand_over(&first, &second).await;
    becomes(&pipeline, "new").await;

    stale.thaw();
    hand_over(&second, &stale).await;
    assert_eq!(in_force(&pipeline).await, "new");
}

#[tokio::test]
async fn a_lower_revision_never_replaces_a_higher_and_status_says_so() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &config("none", 0)).await;
    let leader = start(&pipeline, "a", &config("live", 42)).await;
    let standby = start(&pipeline, "b", &config("old", 40)).await;
    pipeline.write("b.toml", config("old", 41));
    let held_back = "the file of coordinator b is held back: its revision 41 is below the 42";
    eventually(held_back, || async { pipeline.run(&["status"]).await.stdout.contains(held_back) })
        .await;

    hand_over(&leader, &standby).await;
    assert_eq!(in_force(&pipeline).await, "live");
    assert_eq!(pipeline.json(&["status"]).await["revision"], 42);
    pipeline.write("b.toml", config("undone", 43));
    becomes(&pipeline, "undone").await;
}

#[tokio::test]
async fn rules_that_are_larger_than_a_message_come_into_force() {
    let broker = Broker::down().config("max_payload: 262144").started().await;
    let when = format!("when = \"body.name != '{}'\"", "x".repeat(1000));
    let routes = (0..300).map(|n| format!("[routes.r{n}]\nhttp.url = '$RECEIVER/r'\n{when}\n"));
    let pipeline = Pipeline::new(&broker.url(), &String::from_iter(routes)).await;
    pipeline.start_all().await;
    pipeline.post("r299", "web", "last", r#"{"name": "y"}"#).await;
    pipeline.check_all_done().await;
}
