//! Dead letters' bodies give way to new events, and are replayed from where they are.

use keylane_tests::{Broker, Pipeline, Process, RECORDED, Reason, eventually, released};

use super::{KIB, MIB, capped, filled_beyond, warning};

const SMALL_BODIES: &str = "ingest.max_body = '1MiB'\n";

/// Adds a route for the source `late`, and waits until the coordinator has it.
async fn add_route(pipeline: &Pipeline, config: &str, rules: &str) {
    pipeline.configure(&format!("{config}\n[routes.late]\nhttp.url = '$RECEIVER/late'\n{rules}"));
    eventually("the new route", || async {
        pipeline.json(&["status"]).await["routes"].to_string().contains("\"late\"")
    })
    .await;
}

fn body_of(id: &str, bytes: usize) -> String {
    id.repeat(bytes / id.len())
}

/// Waits until each of `sent` letters is kept or counted as dropped. Returns how many are kept.
async fn kept_of(pipeline: &Pipeline, coordinator: &Process, sent: u64) -> u64 {
    eventually("every drop to be counted", || async {
        let status = pipeline.json(&["status"]).await;
        let kept = status["dead"].as_u64().unwrap();
        let dropped = coordinator.metric("keylane_dead_letters_dropped_total", &[]).await.unwrap();
        let is_told = status["warnings"].to_string().contains(&format!("in all: {dropped}\""));
        if is_told && status["dead_dropped"] == dropped as u64 && kept + dropped as u64 == sent {
            Ok(kept)
        } else {
            Err((kept, dropped))
        }
    })
    .await
}

async fn post_to_a_misspelt_source(pipeline: &Pipeline) {
    for id in (0..20).map(|n| format!("lost-{n:02}")) {
        pipeline.post("late", "web", &id, body_of(&id, 500 * KIB)).await;
    }
    pipeline.post("job", "web", "large", vec![b'x'; MIB]).await;
    pipeline.post("job", "web", "small", "{}").await;
}

#[tokio::test]
async fn large_posts_to_a_misspelt_source_stop_no_later_webhook() {
    let config = format!("{SMALL_BODIES}{RECORDED}");
    let (_broker, pipeline, services) = capped(&config, "BODIES", 4 * MIB).await;
    post_to_a_misspelt_source(&pipeline).await;
    pipeline.receiver().call("small").await;
    assert_eq!(pipeline.receiver().ids(), ["large", "small"]);
    assert!(kept_of(&pipeline, &services.coordinator, 20).await >= 2);
    pipeline.run(&["status"]).await.says("dropped to make room");

    // It is the newest that are kept, and whole.
    add_route(&pipeline, &config, "").await;
    pipeline.run(&["dead", "replay", "--all"]).await.expect(0);
    assert_eq!(pipeline.receiver().call("lost-19").await.text(), body_of("lost-19", 500 * KIB));
    pipeline.emptied("BODIES").await;
}

#[tokio::test]
async fn small_letters_that_fill_aside_and_inbox_give_way_too() {
    let config = format!("nats.inbox_size = '1MiB'\n{RECORDED}");
    let (_broker, pipeline, services) = capped(&config, "ASIDE", MIB).await;
    for n in 0..80 {
        pipeline.post("late", "web", &format!("lost-{n}"), vec![b'x'; 30 * KIB]).await;
    }
    pipeline.post("job", "web", "later", "{}").await;
    pipeline.receiver().call("later").await;
    assert!(kept_of(&pipeline, &services.coordinator, 80).await >= 8);
}

/// Sends more unrouted events than an ASIDE of 1 MiB holds, each a JSON array of one text.
async fn fill_aside(pipeline: &Pipeline) -> Vec<String> {
    let ids = Vec::from_iter((0..50).map(|n| format!("early-{n:02}")));
    for id in &ids {
        pipeline.publish("late", "web", id, format!("[\"{}\"]", body_of(id, 24 * KIB))).await;
    }
    pipeline.wait_for_outcomes(ids.len(), |it| it.reason == Some(Reason::Unrouted)).await;
    filled_beyond(pipeline, "ASIDE", 900 * KIB).await;
    ids
}

async fn all_ran_in_order(pipeline: &Pipeline, ids: &[String]) {
    let calls = pipeline.receiver().wait_for(ids.len(), |call| call.route == "late").await;
    assert_eq!(calls.len(), ids.len());
    for (call, id) in calls.iter().zip(ids) {
        assert!(call.id.starts_with(id) && call.text().contains(&body_of(id, 24 * KIB)), "{id}");
    }
    pipeline.emptied("ASIDE").await;
}

#[tokio::test]
async fn letters_that_fill_aside_are_all_replayed() {
    let (_broker, pipeline, _) = capped(RECORDED, "ASIDE", MIB).await;
    let ids = fill_aside(&pipeline).await;
    add_route(&pipeline, RECORDED, "").await;
    pipeline.run(&["dead", "replay", "--all"]).await.expect(0);
    all_ran_in_order(&pipeline, &ids).await;
}

#[tokio::test]
async fn letters_that_fill_aside_are_replayed_on_a_route_that_splits_them() {
    let (_broker, pipeline, _) = capped(RECORDED, "ASIDE", MIB).await;
    let ids = fill_aside(&pipeline).await;
    add_route(&pipeline, RECORDED, "split = 'body'").await;
    pipeline.run(&["dead", "replay", "--all"]).await.expect(0);
    all_ran_in_order(&pipeline, &ids).await;
}

#[tokio::test]
async fn a_letter_whose_replay_waits_for_room_can_be_listed_and_dropped() {
    let (_broker, pipeline, _) = capped(RECORDED, "ASIDE", MIB).await;
    pipeline.run(&["pause", "held"]).await.expect(0);
    for n in 0..20 {
        pipeline.publish("job", "held", &format!("held-{n}"), vec![b'x'; 30 * KIB]).await;
    }
    filled_beyond(&pipeline, "ASIDE", 600 * KIB).await;
    pipeline.post("late", "web", "array", format!("[\"{}\"]", "x".repeat(600 * KIB))).await;
    pipeline.outcome("array").await;
    add_route(&pipeline, RECORDED, "split = 'body'").await;
    pipeline.run(&["dead", "replay", "--all"]).await.expect(0);

    assert!(warning(&pipeline, "ASIDE is short of room").await.contains("keylane resume held"));
    pipeline.run(&["dead", "list"]).await.expect(0).says("array");
    pipeline.run(&["dead", "drop", "--all"]).await.expect(0);
    pipeline.emptied("BODIES").await;
}

/// Starts the last release, and returns its ingest and its coordinator.
async fn start_released(pipeline: &Pipeline) -> Option<[Process; 2]> {
    let program = released()?.join("keylane");
    let start = |args: &[&str]| pipeline.launch(&mut pipeline.command_of(&program, args));
    let [ingest, coordinator] = [start(&["ingest", "--data", "spool"]), start(&["coordinator"])];
    let executor = start(&["executor", "--name", "first"]);
    tokio::join!(pipeline.send_to(&ingest), coordinator.logged("active"), executor.slot());
    Some([ingest, coordinator])
}

#[tokio::test]
async fn a_replay_that_the_last_release_left_stuck_runs() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    let Some([_, coordinator]) = start_released(&pipeline).await else { return };
    pipeline.set_cap("ASIDE", 1 << 20).await;
    let ids = fill_aside(&pipeline).await;
    add_route(&pipeline, RECORDED, "").await;
    pipeline.run(&["dead", "replay", "--all"]).await.expect(0);
    coordinator.logged("cannot write to ASIDE").await;

    coordinator.stop().await;
    pipeline.coordinator().await;
    all_ran_in_order(&pipeline, &ids).await;
}

#[tokio::test]
async fn a_spool_that_the_last_release_left_stuck_drains() {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), &format!("{SMALL_BODIES}{RECORDED}")).await;
    let Some([ingest, coordinator]) = start_released(&pipeline).await else { return };
    pipeline.set_cap("BODIES", 4 << 20).await;
    post_to_a_misspelt_source(&pipeline).await;
    ingest.logged("the broker cannot take events yet").await;

    tokio::join!(ingest.stop(), coordinator.stop());
    let (_, coordinator) = tokio::join!(pipeline.ingest(), pipeline.coordinator());
    pipeline.receiver().call("small").await;
    kept_of(&pipeline, &coordinator, 20).await;
}
