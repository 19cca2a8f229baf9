//! What a batch's action gets: its idempotency key, binary bodies, and no more bytes than fit.

use keylane_tests::{Answer, Call, RECORDED, Reason};
use serde_json::json;
use sha2::Digest;

use super::{Rig, expect_done};

fn key_of(call: &Call) -> &str {
    call.header("idempotency-key").unwrap()
}

/// Sends events on one paused key and resumes it, so that they all wait when the batch is made.
async fn send_together(rig: &Rig, bodies: &[&str]) {
    rig.run(&["pause", "key"]).await.expect(0);
    for body in bodies {
        rig.publish("job", "key", "same", body.to_string()).await;
    }
    waiting(rig, bodies.len()).await;
    rig.run(&["resume", "key"]).await.expect(0);
}

async fn waiting(rig: &Rig, count: usize) {
    let has_all = || async { rig.json(&["status"]).await["waiting"] == count };
    keylane_tests::eventually("the events to wait", has_all).await;
}

/// A small body that makes a large array, since each of these characters takes six bytes in JSON.
fn packed_control_characters(count: usize) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut encoder, &vec![1; count]).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn the_idempotency_key_follows_the_members() {
    let rules = "id = '{{ body }}'\nattempts = 2\nbatch = { size = 3 }";
    let (rig, _) = Rig::with_executor(&format!("{RECORDED}{rules}")).await;
    rig.receiver().answer(|_| Answer::status(500));
    let died = async |count| rig.wait_for_outcomes(count, |it| it.reason.is_some()).await;
    let replay = async || rig.run(&["dead", "replay", "--all"]).await.expect(0);
    let replay_together = async |count| {
        rig.run(&["pause", "key"]).await.expect(0);
        replay().await;
        waiting(&rig, count).await;
        rig.run(&["resume", "key"]).await.expect(0);
    };

    send_together(&rig, &["a", "b"]).await;
    died(2).await;
    replay_together(2).await;
    died(4).await;
    send_together(&rig, &["c"]).await;
    died(5).await;
    replay_together(3).await;
    died(8).await;

    let calls = rig.receiver().calls();
    let bodies = [json!(["a", "b"]), json!(["a", "b"]), json!(["c"]), json!(["a", "b", "c"])];
    assert_eq!(Vec::from_iter(calls.iter().step_by(2).map(Call::json)), bodies);
    for (one, other) in calls.iter().flat_map(|one| calls.iter().map(move |other| (one, other))) {
        assert_eq!(key_of(one) == key_of(other), one.json() == other.json());
    }
    // This is what release 0.1 sends for the id `c` on the route `job`.
    assert_eq!(key_of(&calls[4]), "d074fc85c0d0393a9c4e7b10b722de83");
}

#[tokio::test]
async fn a_batch_that_is_published_to_a_source_is_no_duplicate_of_one_with_other_members() {
    let route = |size| {
        format!(
            "[routes.of-{size}]\nsource = 'job'\nkey = '{size}'\n\
             batch = {{ size = {size}, wait = '1h' }}\npublish.subject = 'keylane.in.next'\n"
        )
    };
    let next = "routes.next = { key = 'next', http.url = '$RECEIVER' }";
    let config = format!("{next}\n{}{}", route(2), route(3));
    let (rig, _) = Rig::with_executor(&config).await;

    for id in ["a", "b", "c"] {
        rig.publish("job", "key", id, id).await;
    }

    rig.wait_for_outcomes(2, |outcome| &*outcome.route == "next").await;
    let mut bodies =
        Vec::from_iter(rig.receiver().calls().iter().map(|call| call.text().to_owned()));
    bodies.sort();
    assert_eq!(bodies, [r#"["a","b","c"]"#, r#"["a","b"]"#]);
}

#[tokio::test]
async fn binary_stays_binary_in_a_batch_and_for_sha256_and_b64encode() {
    let config = r#"
        [routes.job]
        batch = { size = 3, wait = "1h" }
        http.url = "$RECEIVER"
        [routes.digest]
        source = "job"
        id = "{{ body | sha256 }}"
        key = "{{ id }}-digest"
        http = { url = "$RECEIVER", body = "{{ body | b64encode }}" }
        [routes.field]
        source = "job"
        key = "field"
        when = "body.n == 1"
        http.url = "$RECEIVER"
    "#;
    let (rig, _) = Rig::with_executor(config).await;
    rig.ingest().await;
    let sent: [(&str, &[u8], &str); 3] = [
        ("application/x-protobuf", b" 1", "IDE="),
        ("application/octet-stream", b"1\x000\0", "MQAwAA=="),
        ("text/plain", b"\x08\xff", "CP8="),
    ];

    for (label, body, _) in sent {
        let request = rig.request("/in/job").header("Content-Type", label).body(body);
        assert_eq!(request.send().await.unwrap().status(), 202);
    }

    let batch = rig.receiver().wait_for(1, |call| call.route == "job").await.remove(0);
    assert_eq!(batch.json(), json!(sent.map(|(_, _, base64)| json!({ "base64": base64 }))));
    for (_, body, base64) in sent {
        let call = rig.receiver().call(&hex::encode(sha2::Sha256::digest(body))).await;
        assert_eq!(call.text(), base64);
    }
    let unreadable = rig.wait_for_outcomes(3, |outcome| &*outcome.route == "field").await;
    assert!(unreadable.iter().all(|outcome| outcome.reason == Some(Reason::Invalid)));
    assert!(unreadable[0].detail.as_ref().unwrap().contains("the body is binary"));
}

#[tokio::test]
async fn large_bodies_end_a_batch_and_the_rest_follow_in_order() {
    let config =
        "[routes.job]\nbatch = { size = 60 }\nshell = 'echo $KEYLANE_ID $(wc -c) >>batches'";
    let (rig, _) = Rig::with_executor(config).await;
    rig.ingest().await;
    rig.run(&["pause", "key"]).await.expect(0);
    let body = format!("\"{}\"", "x".repeat(5_999_998));

    for id in ["a", "b", "c", "d", "e"] {
        rig.post("job", "key", id, body.clone()).await;
    }
    waiting(&rig, 5).await;
    rig.run(&["resume", "key"]).await.expect(0);

    expect_done(&rig.outcome("e").await);
    assert_eq!(rig.read("batches"), "a 12000003\nc 12000003\ne 6000002\n");
}

#[tokio::test]
async fn compressed_bodies_cannot_make_a_batch_of_any_size() {
    let config = "[routes.job]\nbatch = { size = 4, wait = '1h' }\nshell = 'wc -c'";
    let (rig, _) = Rig::with_executor(config).await;
    let packed = packed_control_characters(6 << 20);

    for n in 0..4 {
        rig.publish("job", "key", &format!("packed-{n}"), packed.clone()).await;
    }

    let outcome = rig.outcome("packed-0").await;
    assert_eq!(outcome.reason, Some(Reason::Invalid));
    assert!(outcome.detail.unwrap().contains("lower `batch.size`"));
}

#[tokio::test]
async fn a_command_that_has_read_its_body_holds_none_of_the_budget() {
    // The arrays of nine of these routes are more than the budget for bodies.
    let routes = (0..10).map(|n| {
        format!(
            "[routes.r{n}]\nsource = 'job'\nkey = '{n}'\nbatch.size = 2\n\
             shell = 'wc -c; sh hold.sh {n}'\n"
        )
    });
    let (rig, _) = Rig::with_executor(&String::from_iter(routes)).await;

    rig.publish("job", "key", "large", packed_control_characters(5 << 20)).await;

    for n in 0..10 {
        rig.held(&n.to_string()).await;
    }
    rig.let_go("0");
    let array_bytes = 6 * (5 << 20) + r#"[""]"#.len();
    assert_eq!(expect_done(&rig.outcome("large").await).trim(), array_bytes.to_string());
}
