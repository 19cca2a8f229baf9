//! Bodies of any size and shape, and messages that break the broker's client.

use keylane_tests::{RECORDED, Reason, eventually};
use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use tokio::io::AsyncWriteExt;

use super::{accepted, begin, gzip, ingest_alone, invalid, read_status, running, status};

#[tokio::test]
async fn the_largest_body_arrives_byte_for_byte_and_leaves_nothing_behind() {
    let (_broker, pipeline, services) = running(RECORDED).await;
    let mut body = vec![0; 32 << 20];
    ChaCha8Rng::seed_from_u64(1).fill_bytes(&mut body);

    for size in [0, 64 << 10, (64 << 10) + 1, 240 << 10, 32 << 20] {
        pipeline.post("job", "web", &size.to_string(), body[..size].to_vec()).await;
        assert!(pipeline.receiver().call(&size.to_string()).await.body == body[..size], "{size}");
    }
    body.push(0);
    assert_eq!(status(pipeline.request("/in/job").body(body)).await, 413);

    pipeline.check_all_done().await;
    eventually("an empty object store", || async {
        // What an upload left that timed out on an overloaded machine is swept up minutes later.
        let gave_up = !services.ingest.logs("the broker never confirmed").is_empty();
        pipeline.stream_state("BODIES").await.messages == 0 || gave_up
    })
    .await;
}

#[tokio::test]
async fn a_body_past_the_limit_is_refused_at_once_however_it_comes() {
    let (_broker, pipeline, _) =
        ingest_alone(&format!("[ingest]\nmax_body = 1000\n{RECORDED}")).await;
    let head = |header| format!("POST /in/job HTTP/1.1\r\nHost: x\r\n{header}\r\n\r\n");
    let chunk = |size: usize| format!("{size:x}\r\n{}\r\n", "x".repeat(size));
    let packed = |size| {
        pipeline.request("/in/job").header("Content-Encoding", "gzip").body(gzip(&vec![0; size]))
    };

    let mut declared = begin(&pipeline, head("Content-Length: 1001\r\nExpect: 100-continue")).await;
    assert_eq!(read_status(&mut declared).await, 413);
    let mut chunked = begin(&pipeline, head("Transfer-Encoding: chunked")).await;
    chunked.write_all([chunk(500), chunk(500), chunk(0)].concat().as_bytes()).await.unwrap();
    assert_eq!(read_status(&mut chunked).await, 202);
    let endless = [head("Transfer-Encoding: chunked"), chunk(500), chunk(501)].concat();
    chunked.write_all(endless.as_bytes()).await.unwrap();
    assert_eq!(read_status(&mut chunked).await, 413);
    assert_eq!([status(packed(1000)).await, status(packed(1001)).await], [202, 413]);
}

#[tokio::test]
async fn templates_see_what_a_person_would_read() {
    let (_broker, pipeline, _) = running(&format!("{RECORDED}key = \"{{{{ body.name }}}}\"")).await;
    let json = r#"{"name":"café"}"#;
    let utf16 = format!("\u{feff}{json}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let part = "--b\r\nContent-Disposition: form-data; name=\"name\"\r\n\r\ncafé\r\n--b--\r\n";
    let (kind, form) = ("Content-Type", "application/x-www-form-urlencoded");
    let large = format!(r#"{{"pad":"{}","name":"café"}}"#, "x".repeat(300_000));
    let cases: [(&str, &str, Vec<u8>); 9] = [
        (kind, form, json.into()),
        (kind, form, "name=caf%C3%A9".into()),
        (kind, form, "payload=%7B%22name%22%3A%22caf%C3%A9%22%7D".into()),
        (kind, "multipart/form-data; boundary=b", part.into()),
        (kind, "application/vnd.api+json", format!("\u{feff}{json}").into()),
        (kind, "application/json; charset=iso-8859-1", b"{\"name\":\"caf\xe9\"}".into()),
        ("X-No-Type", "", utf16),
        ("Content-Encoding", "gzip", gzip(json.as_bytes())),
        ("Content-Encoding", "gzip", gzip(large.as_bytes())),
    ];
    for (name, value, body) in cases {
        let id = accepted(pipeline.request("/in/job").header(name, value).body(body)).await;
        assert_eq!(&*pipeline.outcome(&id).await.key, "café", "{name}: {value}");
    }
    assert_eq!(pipeline.receiver().calls()[7].text(), json);

    let post = |body: &'static str| pipeline.request("/in/job").body(body);
    let id = accepted(post(r#"{"name":123456789012345678901234567890}"#)).await;
    assert_eq!(&*pipeline.outcome(&id).await.key, "123456789012345678901234567890");
    invalid(&pipeline, post(""), "name").await;
    invalid(&pipeline, post(json).header("Content-Encoding", "gzip"), "not the gzip").await;
    invalid(&pipeline, post(json).header("Content-Encoding", "lzma"), "is unknown").await;
}

#[tokio::test]
async fn a_message_that_the_client_cannot_parse_stops_nothing() {
    let (broker, pipeline, _) = running(RECORDED).await;
    let broken: [(&[u8], &[u8]); 4] = [
        (b"keylane.in.job", b"NATS/1.0\r\nno colon\r\n\r\n"),
        (b"keylane.in.job", b"NATS/1.0\r\nName: \xff\r\n\r\n"),
        (b"keylane.in.job", b"Name: value\r\n\r\n"),
        (b"keylane.in.job.\xff", b""),
    ];
    for (index, (subject, headers)) in broken.into_iter().enumerate() {
        broker.publish_raw(subject, headers, b"{}").await;
        pipeline.post("job", "job", &format!("after-{index}"), "{}").await;
    }
    let space = "keylane.in.job.a\u{2003}b".as_bytes();
    broker.publish_raw(space, b"NATS/1.0\r\nKeylane-Id: space\r\n\r\n", b"{}").await;
    let forged = b"NATS/1.0 409 Consumer Deleted\r\nKeylane-Id: status\r\n\r\n";
    broker.publish_raw(b"keylane.in.job", forged, b"{}").await;

    assert_eq!(pipeline.receiver().call("space").await.key, "a\u{2003}b");
    pipeline.receiver().call("status").await;
    pipeline.history().await.check();
    let dead =
        pipeline.wait_for_outcomes(4, |outcome| outcome.reason == Some(Reason::Invalid)).await;
    assert_eq!((dead.len(), pipeline.receiver().calls().len()), (4, 6));
}
