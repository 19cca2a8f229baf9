use keylane_model::{
    Body, Event, codec,
    limits::{INLINE_BODY, KEY_BYTES, PACK_BYTES},
};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

fn read(headers: &[(&str, &str)], body: &'static str) -> Event {
    let mut event = Event {
        source: "hook".into(),
        headers: pairs(headers),
        body: Body::Inline(body.into()),
        ..Event::default()
    };
    interpret(&mut event);
    event
}

#[test]
fn the_first_id_found_wins() {
    let headers = [
        ("keylane-id", "a%20b%2520"),
        ("idempotency-key", "c%20"),
        ("x-github-delivery", "d"),
        ("webhook-id", "e"),
        ("svix-id", "f"),
        ("stripe-signature", "t=1"),
        ("nats-msg-id", "h"),
    ];
    let ids: Vec<_> = (0..=7).map(|skip| read(&headers[skip..], r#"{"id":"g"}"#).id).collect();
    assert_eq!(ids, ["a b%20", "c%20", "d", "e", "f", "g", "h", ""]);
}

#[test]
fn an_id_in_the_body_counts_only_for_senders_that_put_it_there() {
    let body = r#"{"event":{"id":"inner"},"id":"evt_1","event_id":"Ev1"}"#;
    assert_eq!(read(&[("stripe-signature", "x")], body).id, "evt_1");
    assert_eq!(read(&[("x-slack-signature", "x")], body).id, "Ev1");
    assert_eq!(read(&[("content-type", "application/json")], body).id, "");
    assert_eq!(read(&[("x-slack-signature", "x")], "command=%2Fgo").id, "");
    assert_eq!(read(&[("stripe-signature", "x")], r#"["evt_1"]"#).id, "");
    assert_eq!(read(&[("x-gitlab-event-uuid", "shared"), ("keylane-id", "")], body).id, "");
}

#[test]
fn a_cloud_event_has_one_id_in_either_form() {
    let binary = read(&[("ce-source", "/b%C3%BCro"), ("ce-id", "7")], "");
    let media_type = ("content-type", "Application/CloudEvents+JSON; charset=utf-8");
    let structured = read(&[media_type], "\u{feff} {\"id\":\"7\",\"source\":\"/büro\"}");
    assert_eq!([binary.id, structured.id], ["/büro#7", "/büro#7"]);
    assert_ne!(
        read(&[("ce-source", "a#b"), ("ce-id", "c")], "").id,
        read(&[("ce-source", "a"), ("ce-id", "b#c")], "").id
    );
}

#[test]
fn a_cloud_event_by_nats_needs_no_headers() {
    let by_nats = |headers: &[(&str, &str)], body: &'static str| {
        let mut event = Event { subject: Some("shop".into()), ..read(&[], body) };
        event.headers = pairs(headers);
        interpret(&mut event);
        event.id
    };
    let event = r#"{"specversion":"1.0","source":"/shop","id":"7"}"#;
    assert_eq!(by_nats(&[], event), "/shop#7");
    assert_eq!(by_nats(&[("content-type", "application/json")], event), "/shop#7");
    assert_eq!(by_nats(&[("nats-msg-id", "own")], event), "own");
    assert_eq!(by_nats(&[("content-type", "text/plain")], event), "");
    assert_eq!(by_nats(&[], r#"{"source":"/shop","id":"7","data":{"specversion":"1.0"}}"#), "");
    assert_eq!(read(&[], event).id, "");
}

#[test]
fn an_idempotency_key_is_the_same_in_quotes() {
    let id = |key| read(&[("idempotency-key", key), ("webhook-id", "next")], "").id;
    let keys = ["x", r#""x""#, r#""a\"b\\""#, r#""a" "b""#, r#""x"#, r#"""#, r#""""#];
    assert_eq!(keys.map(id), ["x", "x", r#"a"b\"#, r#""a" "b""#, r#""x"#, r#"""#, "next"]);
}

#[test]
fn credentials_and_orders_to_the_broker_are_stripped() {
    let mut event = Event {
        source: "hook".into(),
        headers: pairs(&[
            ("authorization", "Bearer s"),
            ("x-gitlab-token", "s"),
            ("nats-rollup", "all"),
            ("keylane-wait", "00000000000000ff"),
            ("x-kept", "1"),
        ]),
        query: pairs(&[("token", "s"), ("env", "prod"), ("access_token", "s")]),
        ..Event::default()
    };
    interpret(&mut event);
    assert_eq!(event.headers, pairs(&[("x-kept", "1")]));
    assert_eq!(event.query, pairs(&[("env", "prod")]));
    assert_eq!((event.wait, event.flaw), (Some(255), None));
}

#[test]
fn a_key_is_decoded_once_and_refused_past_its_limit() {
    assert_eq!(read(&[("keylane-key", "a%2Fb+%2541")], "").key.unwrap(), "a/b+%41");
    assert_eq!(read(&[("keylane-key", &"k".repeat(KEY_BYTES))], "").flaw, None);
    let flaw = read(&[("keylane-key", &"k".repeat(KEY_BYTES + 1))], "").flaw.unwrap();
    assert!(flaw.contains("the key is 1025 bytes long"), "{flaw}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_event_fits_a_pack_and_is_cut_only_with_a_flaw(
        sizes in vec((0..3usize, 0..40_000usize), 0..8),
        tiny in prop_oneof![Just(0usize), 0..60_000usize],
        long in vec(prop_oneof![1..30usize, 1..100_000usize], 3),
    ) {
        let mut headers = vec![("a".to_owned(), String::new()); tiny];
        headers.extend(sizes.iter().map(|&(name, value)| ("n".repeat(name), "é".repeat(value))));
        let before = Event {
            source: "s".repeat(long[0]),
            key: Some("ключ".repeat(long[1])),
            subject: Some("é".repeat(long[2])),
            query: headers.clone(),
            headers,
            body: Body::Inline(vec![0; INLINE_BODY].into()),
            ..Event::default()
        };
        let mut event = before.clone();
        interpret(&mut event);
        prop_assert!(codec::encode(&[&event][..]).len() <= PACK_BYTES);
        prop_assert!(event == before || event.flaw.is_some());
    }
}
