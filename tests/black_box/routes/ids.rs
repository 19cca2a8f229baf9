//! Where an id counts, ids that have moved to segments, and finding an id in the history.

use keylane_tests::{Call, OutcomeKind, Reason, eventually};
use serde_json::json;

use super::{Rig, route};

/// With this cap 65 ids make a segment, and 8,142 are held.
const SNAPSHOTS: usize = 1 << 20;

/// The route `ids` ends each element of an array at once, and remembers it as an id.
async fn with_small_segments(more: &str) -> Rig {
    let rig = Rig::start(&[
        route("ids", "split = 'body'\nid = '{{ item }}'\nchanged = 'same'"),
        more.into(),
    ])
    .await;
    rig.set_cap("SNAPSHOTS", SNAPSHOTS as u64).await;
    eventually("the cap on ids to follow", || async {
        let cap = rig.json(&["status"]).await["ids"]["cap"].as_u64().unwrap();
        if cap < 10_000 { Ok(()) } else { Err(cap) }
    })
    .await;
    rig
}

async fn send_ids(rig: &Rig, name: &str, ids: std::ops::Range<u32>) {
    for ids in Vec::from_iter(ids).chunks(50) {
        rig.publish("ids", "k", &format!("{name}{}", ids[0]), json!(ids).to_string()).await;
    }
}

/// Returns the subjects of the segments' blocks.
async fn blocks(rig: &Rig) -> Vec<String> {
    use futures_util::TryStreamExt;
    let stream = rig.stream("SNAPSHOTS").await;
    let subjects = stream.info_with_subjects("keylane.object.snapshots.*.block.*").await.unwrap();
    subjects.map_ok(|(subject, _)| subject).try_collect().await.unwrap()
}

#[tokio::test]
async fn ids_in_segments_are_exact_through_merges_and_a_takeover() {
    let mut rig = with_small_segments("").await;
    send_ids(&rig, "first", 0..3000).await;
    rig.wait_for_outcomes(3000, |_| true).await;
    // Thirty segments of each table were sealed, and most of them are gone again.
    eventually("segments to be merged", || async {
        let count = blocks(&rig).await.iter().filter(|it| it.ends_with(".block.0")).count();
        if (2..30).contains(&count) { Ok(()) } else { Err(count) }
    })
    .await;

    rig.take_over().await;
    send_ids(&rig, "again", 0..3500).await;

    rig.wait_for_outcomes(6500, |_| true).await;
    let outcomes = rig.outcomes().await;
    let duplicates = outcomes.iter().filter(|it| it.reason == Some(Reason::Duplicate));
    assert!(duplicates.map(|it| it.id.parse::<u32>().unwrap()).eq(0..3000));
    assert_eq!(rig.json(&["show", "0"]).await["outcomes"][0]["outcome"], "done");
}

#[tokio::test]
async fn a_follow_up_and_a_waiting_sender_meet_an_id_that_is_in_a_segment() {
    let rig =
        with_small_segments(&(route("job", "on_done = 'next'") + &route("next", "id = 'once'")))
            .await;
    rig.post("job", "web", "a", "").await;
    rig.expect("a:done once:done").await;
    send_ids(&rig, "filler", 0..500).await;
    rig.outcome("499").await;

    rig.post("job", "web", "b", "").await;
    let repeat = rig.request("/in/job/web?wait=60s").header("Keylane-Id", "a").send();

    let answer: serde_json::Value =
        serde_json::from_str(&repeat.await.unwrap().text().await.unwrap()).unwrap();
    assert_eq!(answer[0]["outcome"], "done", "{answer}");
    rig.wait_for_outcomes(2, |it| it.reason == Some(Reason::Duplicate)).await;
    assert_eq!((rig.ran("job"), rig.ran("next").len()), (vec!["a".into(), "b".into()], 1));
}

#[tokio::test]
async fn lost_ids_stop_intake_until_they_are_forgotten() {
    let rig = with_small_segments(&route("job", "")).await;
    rig.post("job", "web", "old", "").await;
    rig.outcome("old").await;
    // Too few segments for a merge, which could replace the one that is damaged.
    send_ids(&rig, "first", 0..100).await;
    rig.outcome("99").await;
    eventually("the ids to be sealed", || async { blocks(&rig).await.len() >= 2 }).await;
    for block in blocks(&rig).await {
        rig.stream("SNAPSHOTS").await.purge().filter(block).await.unwrap();
    }

    // The first few may still be found in memory.
    let next = std::cell::Cell::new(0);
    let cure = eventually("the stall to show", || async {
        let id = next.replace(next.get() + 1);
        send_ids(&rig, "again", id..id + 1).await;
        let status = rig.json(&["status"]).await;
        let stall = &status["stalls"][0];
        if stall["reason"] == "lost_ids" {
            Ok(stall["cure"].to_string())
        } else {
            Err(stall.clone())
        }
    })
    .await;
    rig.post("job", "web", "old", "").await;
    assert!(cure.contains("keylane forget --lost-ids"), "{cure}");
    assert_eq!(rig.ran("job"), ["old"]);
    rig.run(&["forget", "--lost-ids"]).await.expect(0);
    rig.wait_for_outcomes(2, |it| &*it.id == "old" && it.outcome == OutcomeKind::Done).await;
}

#[tokio::test]
async fn past_their_cap_the_oldest_ids_go_and_status_says_what_window_is_held() {
    let rig = with_small_segments("").await;
    send_ids(&rig, "first", 0..11_000).await;
    rig.outcome("10999").await;

    eventually("status to report both", || async {
        let status = rig.json(&["status"]).await;
        let said = format!("{} {}", status["warnings"], status["incidents"]);
        let both = said.contains("and not for 1day") && said.contains("ids were forgotten");
        if both { Ok(()) } else { Err(said) }
    })
    .await;
    rig.publish("ids", "k", "again", "[1, 5000, 10999]").await;
    rig.wait_for_outcomes(11_003, |_| true).await;
    let reasons = Vec::from_iter(rig.outcomes().await[11_000..].iter().map(|it| it.reason));
    assert_eq!(reasons, [Reason::Unchanged, Reason::Duplicate, Reason::Duplicate].map(Some));
}

#[tokio::test]
async fn show_finds_what_the_dedupe_memory_does_not_hold() {
    let routes =
        route("brief", "dedupe_window = '1s'\nsplit = 'body'") + &route("picky", "when = 'false'");
    let mut rig = with_small_segments(&routes).await;
    rig.post("brief", "web", "a", "[1, 2]").await;
    rig.post("picky", "web", "b", "").await;
    rig.expect("a#1:done b:filtered").await;
    eventually("both to be forgotten", || async {
        rig.json(&["status"]).await["remembered_ids"] == 0
    })
    .await;

    for round in 0..2 {
        for (id, expected) in
            [("a", json!(["a#0", "a#1"])), ("a#1", json!(["a#1"])), ("b", json!(["b"]))]
        {
            let life = rig.json(&["show", id]).await;
            let ids =
                Vec::from_iter(life["outcomes"].as_array().unwrap().iter().map(|it| &it["id"]));
            assert_eq!(json!(ids), expected, "in round {round}");
        }
        send_ids(&rig, "filler", 1000 * round..1000 * (round + 1)).await;
        rig.outcome(&(1000 * round + 999).to_string()).await;
        rig.take_over().await;
    }
}

fn idempotency_keys(calls: &[Call]) -> std::collections::BTreeSet<&str> {
    calls.iter().map(|call| call.header("idempotency-key").unwrap()).collect()
}

#[tokio::test]
async fn events_that_share_an_id_and_both_run_get_different_idempotency_keys() {
    let rig = Rig::start(&[
        route("keyed", "dedupe = 'key'"),
        route("off", "dedupe = 'off'"),
        route("hook", ""),
    ])
    .await;
    for key in ["web", "api", "web"] {
        for (source, header) in
            [("keyed", "Keylane-Id"), ("off", "Keylane-Id"), ("hook", "X-GitHub-Delivery")]
        {
            let sent =
                rig.request(&format!("/in/{source}/{key}?wait=60s")).header(header, "d").send();
            let answer = sent.await.unwrap().text().await.unwrap();
            assert!(
                answer.contains(&format!(r#""key":"{key}""#)) && answer.contains("done"),
                "{answer}"
            );
        }
    }

    for (route, count) in [("keyed", 2), ("off", 3), ("hook", 2)] {
        let calls = rig.receiver().calls_where(|call| call.route == route);
        assert_eq!((calls.len(), idempotency_keys(&calls).len()), (count, count), "{route}");
    }
    assert_eq!(rig.json(&["show", "d"]).await["outcomes"].as_array().unwrap().len(), 7);
}
