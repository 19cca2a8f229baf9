//! What a later version stored is never skipped, acked or called damaged.

use keylane_tests::{Broker, Pipeline, RECORDED};

/// A first byte that stands for a format, but for none that exists yet.
const NEWER: u8 = 8;
/// A variant or a tag that no type has yet.
const UNKNOWN: u8 = 200;

const JOURNAL: (&str, &str, &str) = ("JOURNAL", "keylane.journal.commit", "coordinator");
const CONTROL: (&str, &str, &str) = ("CONTROL", "keylane.control.results", "coordinator");
const INBOX: (&str, &str, &str) = ("INBOX", "keylane.ingest", "coordinator");
const WORK: (&str, &str, &str) = ("WORK", "keylane.work.default.0", "executor");

async fn is_refused_and_kept((stream, subject, service): (&str, &'static str, &str), bytes: &[u8]) {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    pipeline.coordinator().await.stop().await;
    let stored = pipeline.jetstream().await.publish(subject, bytes.to_vec().into()).await;
    let seq = stored.unwrap().await.unwrap().sequence;

    pipeline.run(&[service]).await.expect(1).says("upgrade keylane");

    let kept = pipeline.stream(stream).await.get_raw_message(seq).await.unwrap();
    assert_eq!(kept.payload[..], *bytes);
}

#[tokio::test]
async fn a_newer_format_is_refused_and_left_as_it_is() {
    for place in [JOURNAL, CONTROL, INBOX, WORK] {
        is_refused_and_kept(place, &[NEWER, 0]).await;
    }
}

#[tokio::test]
async fn so_is_an_unknown_variant_or_field_in_a_known_format() {
    // Format 1, tenure 7, and one order.
    is_refused_and_kept(WORK, &[1, 7, 1, UNKNOWN]).await;
    // Format 2, tenure 7, protocol 3, no orders, and an optional field.
    is_refused_and_kept(WORK, &[2, 7, 3, 0, UNKNOWN, 0]).await;
    is_refused_and_kept(CONTROL, &[2, UNKNOWN]).await;
    // Format 2, writer 7, protocol 3, part 0 and the last, with a commit of one fact.
    is_refused_and_kept(JOURNAL, &[2, 7, 3, 0, 1, 3, 2, 1, UNKNOWN, 0]).await;
}
